//! What follows a failed attempt. The loop that obeys this holds no policy.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Remedy;
use crate::protocol::provider_error::Overflow;

const JITTER: f64 = 0.25;
/// With another target ready, a longer wait is not worth it.
const PATIENCE_WITH_A_FALLBACK: Duration = Duration::from_secs(5);
/// A longer wait is the client's to decide on.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RetrySettings {
    /// Attempts after the first, on each target.
    pub max: u32,
    /// The first wait. Each later one is twice the last.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub backoff: Duration,
}

impl Default for RetrySettings {
    fn default() -> Self {
        Self { max: 3, backoff: Duration::from_millis(500) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    RetryAfter(Duration),
    Compress(Overflow),
    NextTarget,
    Stop,
}

impl RetrySettings {
    /// `retries` have been made on this target. `chance`, from 0 to 1, sets the jitter.
    pub fn next_step(&self, remedy: Remedy, retries: u32, has_fallback: bool, chance: f64) -> Step {
        let asked = match remedy {
            Remedy::Retry { after } if retries < self.max => after,
            Remedy::Retry { .. } | Remedy::OtherTarget => return Step::NextTarget,
            Remedy::Compress(overflow) => return Step::Compress(overflow),
            Remedy::None => return Step::Stop,
        };
        if asked.is_some_and(|asked| asked > if has_fallback { PATIENCE_WITH_A_FALLBACK } else { PATIENCE }) {
            return Step::NextTarget;
        }
        let backoff = self.backoff.saturating_mul(2u32.saturating_pow(retries)).min(PATIENCE);
        Step::RetryAfter(asked.unwrap_or_else(|| backoff.mul_f64(1.0 - JITTER + 2.0 * JITTER * chance)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_has_its_next_step() {
        let after = |seconds| Remedy::Retry { after: Some(Duration::from_secs(seconds)) };
        let wait = |millis| Step::RetryAfter(Duration::from_millis(millis));
        let plain = Remedy::Retry { after: None };
        for (remedy, retries, has_fallback, chance, expected) in [
            (plain, 0, false, 0.0, wait(375)),
            (plain, 2, true, 1.0, wait(2500)),
            (plain, 3, false, 0.5, Step::NextTarget),
            (after(2), 0, true, 0.0, wait(2000)),
            (after(20), 0, true, 0.0, Step::NextTarget),
            (after(20), 0, false, 0.0, wait(20_000)),
            (after(300), 0, false, 0.0, Step::NextTarget),
            (Remedy::OtherTarget, 0, false, 0.0, Step::NextTarget),
            (Remedy::None, 0, true, 0.0, Step::Stop),
        ] {
            assert_eq!(RetrySettings::default().next_step(remedy, retries, has_fallback, chance), expected);
        }
    }
}
