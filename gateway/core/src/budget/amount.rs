//! An amount of both tokens and money, since a budget works the same way in either unit.

use std::ops::{Add, AddAssign, Index, Mul, Sub};

use orkas_shared::tokens::Tokens;
use serde::{Deserialize, Serialize};

use crate::catalogue::NanoUsd;

/// Every count saturates here, at the largest integer that Lua and JSON readers keep exactly.
pub const MAX_COUNT: u64 = (1 << 53) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Tokens,
    Usd,
}

impl Unit {
    pub const ALL: [Self; 2] = [Self::Tokens, Self::Usd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tokens => "tokens",
            Self::Usd => "usd",
        }
    }

    pub fn show(self, count: u64) -> String {
        match self {
            Self::Tokens => format!("{count} tokens"),
            Self::Usd => format!("${}", NanoUsd(count)),
        }
    }
}

/// Tokens, and billionths of a dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount([u64; 2]);

impl Amount {
    pub fn new(tokens: Tokens, cost: NanoUsd) -> Self {
        Self([tokens.0.min(MAX_COUNT), cost.0.min(MAX_COUNT)])
    }

    pub fn from_fn(count: impl Fn(Unit) -> u64) -> Self {
        Self(Unit::ALL.map(|unit| count(unit).min(MAX_COUNT)))
    }
}

impl Index<Unit> for Amount {
    type Output = u64;
    fn index(&self, unit: Unit) -> &u64 {
        &self.0[unit as usize]
    }
}

impl Add for Amount {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::from_fn(|unit| self[unit].saturating_add(other[unit]))
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Amount {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::from_fn(|unit| self[unit].saturating_sub(other[unit]))
    }
}

impl Mul<u64> for Amount {
    type Output = Self;
    fn mul(self, factor: u64) -> Self {
        Self::from_fn(|unit| self[unit].saturating_mul(factor))
    }
}
