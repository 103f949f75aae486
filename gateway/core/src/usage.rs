//! The tokens that a call used.

use std::ops::{AddAssign, Sub};

use orkas_shared::tokens::Tokens;
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// Includes `cached` and `cache_write`.
    #[serde(rename = "input_tokens")]
    pub input: Tokens,
    #[serde(rename = "output_tokens")]
    pub output: Tokens,
    #[serde(rename = "cached_tokens")]
    pub cached: Tokens,
    #[serde(rename = "cache_write_tokens")]
    pub cache_write: Tokens,
    /// The part of `cache_write` that is kept for an hour or more. It changes the price, and is not stored.
    #[serde(skip)]
    pub cache_write_hour: Tokens,
}

/// The parts of a call's usage that some models bill at other rates than text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UsageKinds {
    pub audio_input: Tokens,
    pub audio_output: Tokens,
    pub has_thought: bool,
}

impl Usage {
    pub fn of_input(input: Tokens) -> Self {
        Self { input, ..Self::default() }
    }

    pub fn total(&self) -> Tokens {
        self.input + self.output
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            input: self.input - other.input,
            output: self.output - other.output,
            cached: self.cached - other.cached,
            cache_write: self.cache_write - other.cache_write,
            cache_write_hour: self.cache_write_hour - other.cache_write_hour,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.output += other.output;
        self.cached += other.cached;
        self.cache_write += other.cache_write;
        self.cache_write_hour += other.cache_write_hour;
    }
}
