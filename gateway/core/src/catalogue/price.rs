//! What a call costs, in whole billionths of a dollar.

use std::fmt;
use std::sync::Arc;

use orkas_shared::tokens::Tokens;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::usage::{Usage, UsageKinds};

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

/// Rates for a million tokens. A missing `cached_input` or `cache_write` is the input rate.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: NanoUsd,
    pub output: NanoUsd,
    pub cached_input: Option<NanoUsd>,
    pub cache_write: Option<NanoUsd>,
    /// A write that is kept for Anthropic's hour or OpenAI's 12 hours. Unless given, it is twice the input rate.
    pub cache_write_long: Option<NanoUsd>,
    /// All the output of a call in which the model thought. Unless given, it is the output rate.
    pub thinking_output: Option<NanoUsd>,
    pub audio_input: Option<NanoUsd>,
    pub audio_output: Option<NanoUsd>,
    pub long_context: Option<Arc<LongContextPrice>>,
}

/// The price of the whole call once its input passes `above`. It may have a further tier.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LongContextPrice {
    pub above: Tokens,
    pub price: Price,
}

/// Which of the dearer rates a request can incur.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Surcharges {
    pub audio_input: bool,
    pub audio_output: bool,
    pub long_cache: bool,
}

impl Price {
    /// Returns the cost of a call that used only text.
    pub fn cost(&self, call: Usage) -> NanoUsd {
        self.cost_by_kind(call, UsageKinds::default())
    }

    /// The cost is rounded up, once.
    pub fn cost_by_kind(&self, call: Usage, kinds: UsageKinds) -> NanoUsd {
        if let Some(tier) = self.long_context.as_ref().filter(|tier| call.input > tier.above) {
            return tier.price.cost_by_kind(call, kinds);
        }
        let uncached = call.input - call.cached - call.cache_write;
        let lines = [
            (uncached - kinds.audio_input, self.input),
            (uncached.min(kinds.audio_input), self.audio_input.unwrap_or(self.input)),
            (call.cached, self.cached_input.unwrap_or(self.input)),
            (call.cache_write - call.cache_write_hour, self.cache_write.unwrap_or(self.input)),
            (call.cache_write_hour, self.long_cache_rate()),
            (
                call.output - kinds.audio_output,
                self.thinking_output.filter(|_| kinds.has_thought).unwrap_or(self.output),
            ),
            (call.output.min(kinds.audio_output), self.audio_output.unwrap_or(self.output)),
        ];
        let amounts = lines.iter().map(|(tokens, rate)| u128::from(tokens.0) * u128::from(rate.0));
        let total = amounts.fold(0, u128::saturating_add).div_ceil(TOKENS_PER_RATE);
        NanoUsd(total.try_into().unwrap_or(u64::MAX))
    }

    pub fn is_free(&self) -> bool {
        self.max_rates(Tokens::MAX, Surcharges::default()) == Default::default()
    }

    /// Whether a call's cost can depend on more than its [`Usage`].
    pub fn depends_on_kind(&self) -> bool {
        self.thinking_output.or(self.audio_input).or(self.audio_output).is_some()
    }

    fn long_cache_rate(&self) -> NanoUsd {
        self.cache_write_long.unwrap_or(NanoUsd(self.input.0.saturating_mul(2)))
    }

    /// Returns the most that one token of input and one of output can cost in a call of up to `input` tokens.
    pub fn max_rates(&self, input: Tokens, asked: Surcharges) -> (NanoUsd, NanoUsd) {
        let each =
            |rate: Option<NanoUsd>| NanoUsd(rate.unwrap_or_default().0.div_ceil(TOKENS_PER_RATE as u64));
        let text_input = Some(self.input).max(self.cached_input).max(self.cache_write);
        let long_cache = asked.long_cache.then(|| self.long_cache_rate());
        let own = (
            each(text_input.max(long_cache).max(self.audio_input.filter(|_| asked.audio_input))),
            each(
                Some(self.output)
                    .max(self.thinking_output)
                    .max(self.audio_output.filter(|_| asked.audio_output)),
            ),
        );
        let tier = self.long_context.as_ref().filter(|tier| input > tier.above);
        let (tier_input, tier_output) = tier.map_or(own, |tier| tier.price.max_rates(input, asked));
        (own.0.max(tier_input), own.1.max(tier_output))
    }
}
