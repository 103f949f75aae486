//! What a call costs, in whole billionths of a dollar.

use std::fmt;

use orkas_shared::tokens::Tokens;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::usage::Usage;

const NANOS_PER_USD: u64 = 1_000_000_000;
const TOKENS_PER_RATE: u128 = 1_000_000;

/// Read from a number of dollars, and shown as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct NanoUsd(pub u64);

impl TryFrom<f64> for NanoUsd {
    type Error = String;

    fn try_from(dollars: f64) -> Result<Self, String> {
        if !(0.0..=1e9).contains(&dollars) {
            return Err(format!("{dollars} is not an amount of dollars from 0 to 1,000,000,000"));
        }
        Ok(Self((dollars * NANOS_PER_USD as f64).round() as u64))
    }
}

impl From<NanoUsd> for f64 {
    fn from(amount: NanoUsd) -> Self {
        amount.0 as f64 / NANOS_PER_USD as f64
    }
}

impl fmt::Display for NanoUsd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dollars, mut fraction, mut places) = (self.0 / NANOS_PER_USD, self.0 % NANOS_PER_USD, 9);
        if fraction == 0 {
            return write!(f, "{dollars}");
        }
        while fraction % 10 == 0 {
            (fraction, places) = (fraction / 10, places - 1);
        }
        write!(f, "{dollars}.{fraction:0places$}")
    }
}

/// Rates for a million tokens. A missing cache rate is the input rate.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: NanoUsd,
    pub output: NanoUsd,
    pub cached_input: Option<NanoUsd>,
    pub cache_write: Option<NanoUsd>,
    pub long_context: Option<Box<LongContextPrice>>,
}

/// The price of the whole call once its input passes `above`. It may have a further tier.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LongContextPrice {
    pub above: Tokens,
    pub price: Price,
}

impl Price {
    /// Rounded up, once.
    pub fn cost(&self, call: Usage) -> NanoUsd {
        if let Some(tier) = self.long_context.as_ref().filter(|tier| call.input > tier.above) {
            return tier.price.cost(call);
        }
        let lines = [
            (call.input - call.cached - call.cache_write, self.input),
            (call.cached, self.cached_input.unwrap_or(self.input)),
            (call.cache_write - call.cache_write_hour, self.cache_write.unwrap_or(self.input)),
            (call.cache_write_hour, self.cache_write_hour()),
            (call.output, self.output),
        ];
        let amounts = lines.iter().map(|(tokens, rate)| u128::from(tokens.0) * u128::from(rate.0));
        let total = amounts.fold(0, u128::saturating_add).div_ceil(TOKENS_PER_RATE);
        NanoUsd(total.try_into().unwrap_or(u64::MAX))
    }

    pub fn is_free(&self) -> bool {
        self.dearest(Tokens::MAX) == Default::default()
    }

    /// Anthropic's rule for every model: twice the input rate.
    fn cache_write_hour(&self) -> NanoUsd {
        NanoUsd(self.input.0.saturating_mul(2))
    }

    /// The most that one token of input and one of output can cost in a call of up to `input` tokens.
    pub fn dearest(&self, input: Tokens) -> (NanoUsd, NanoUsd) {
        let each = |rate: NanoUsd| NanoUsd(rate.0.div_ceil(TOKENS_PER_RATE as u64));
        let own = (
            each(self.cached_input.max(self.cache_write).unwrap_or_default().max(self.input)),
            each(self.output),
        );
        let tier = self.long_context.as_ref().filter(|tier| input > tier.above);
        let (tier_input, tier_output) = tier.map_or(own, |tier| tier.price.dearest(input));
        (own.0.max(tier_input), own.1.max(tier_output))
    }
}
