//! Decides what one call does after each failed attempt, and which error its client gets in the end.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{AttemptError, CallError, Remedy, Rewrite};
use crate::error::{ErrorKind, GatewayError};

const JITTER: f64 = 0.25;
const MAX_REWRITES_PER_TARGET: u32 = 4;
/// With another target ready, a longer wait is not worth it.
const MAX_WAIT_WITH_A_FALLBACK: Duration = Duration::from_secs(5);
/// A longer wait is the client's to decide on.
const MAX_WAIT: Duration = Duration::from_secs(60);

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
pub enum NextStep {
    /// Try the same target again after this wait.
    Retry(Duration),
    /// Try the same target again at once, with a changed request.
    Rewrite(Rewrite),
    NextTarget,
    Stop,
}

/// Where else a call could go when an attempt has failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Situation {
    /// The target's breaker would admit another attempt.
    pub is_ready: bool,
    /// Another deployment of the same target is ready.
    pub has_sibling: bool,
    /// A later target is ready.
    pub has_fallback: bool,
    /// The client wrote for another API or model, so the target's refusal need not be the client's fault.
    pub is_substitute: bool,
}

pub struct Failover<'a> {
    route: &'a str,
    settings: RetrySettings,
    retries: u32,
    rewrites: u32,
    last_error: Option<CallError>,
    /// The first overflow that compression could not mend. The client gets it rather than a later error.
    overflow: Option<CallError>,
    breaker_wait: Option<Duration>,
}

impl<'a> Failover<'a> {
    pub fn new(route: &'a str, settings: RetrySettings) -> Self {
        Self {
            route,
            settings,
            retries: 0,
            rewrites: 0,
            last_error: None,
            overflow: None,
            breaker_wait: None,
        }
    }

    pub fn start_target(&mut self) {
        (self.retries, self.rewrites) = (0, 0);
    }

    pub fn has_overflowed(&self) -> bool {
        self.overflow.is_some()
    }

    pub fn on_breaker_open(&mut self, wait: Duration) {
        self.breaker_wait = Some(self.breaker_wait.map_or(wait, |shortest| shortest.min(wait)));
    }

    /// `random`, from 0 to 1, sets the jitter.
    pub fn on_error(&mut self, failed: AttemptError, situation: Situation, random: f64) -> NextStep {
        self.last_error = Some(failed.error);
        match failed.remedy {
            Remedy::Retry { after } => self.retry(after, situation, random),
            Remedy::Rewrite(how) if self.rewrites < MAX_REWRITES_PER_TARGET => {
                self.rewrites += 1;
                NextStep::Rewrite(how)
            }
            Remedy::Rewrite(how) => self.on_rewrite_failed(how, situation),
            Remedy::None if !situation.is_substitute => NextStep::Stop,
            Remedy::None | Remedy::OtherTarget => NextStep::NextTarget,
        }
    }

    pub fn on_rewrite_failed(&mut self, how: Rewrite, situation: Situation) -> NextStep {
        match how {
            Rewrite::Compress(_) => self.overflow = self.overflow.take().or(self.last_error.take()),
            _ if !situation.is_substitute => return NextStep::Stop,
            _ => {}
        }
        NextStep::NextTarget
    }

    fn retry(&mut self, asked: Option<Duration>, situation: Situation, random: f64) -> NextStep {
        let max_wait = if situation.has_fallback { MAX_WAIT_WITH_A_FALLBACK } else { MAX_WAIT };
        let may_retry = self.retries < self.settings.max && situation.is_ready && !situation.has_sibling;
        if !may_retry || asked > Some(max_wait) {
            return NextStep::NextTarget;
        }
        let backoff = self.settings.backoff.saturating_mul(2u32.saturating_pow(self.retries)).min(MAX_WAIT);
        self.retries += 1;
        NextStep::Retry(asked.unwrap_or_else(|| backoff.mul_f64(1.0 - JITTER + 2.0 * JITTER * random)))
    }

    /// The error of a call that the gateway itself could not go on with.
    pub fn abort(self, error: GatewayError) -> CallError {
        self.overflow.unwrap_or(error.into())
    }

    /// The error of a call that no target answered. `skipped` says why some targets could not express it.
    pub fn into_error(self, skipped: &str) -> CallError {
        if let Some(error) = self.overflow.or(self.last_error) {
            return error;
        }
        let Some(wait) = self.breaker_wait else {
            return ErrorKind::Inexpressible
                .error(format!("no target can take this request. {skipped}"))
                .into();
        };
        let (route, seconds) = (self.route, wait.as_secs_f64().ceil());
        let message =
            format!("the circuit breaker is open for every target of route {route:?}; retry in {seconds} s");
        ErrorKind::BreakersOpen.error(message).retry_after(wait).into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ALONE: Situation =
        Situation { is_ready: true, has_sibling: false, has_fallback: false, is_substitute: false };
    const WITH_FALLBACK: Situation = Situation { has_fallback: true, ..ALONE };
    const RETRY: Remedy = Remedy::Retry { after: None };

    fn failed(remedy: Remedy, message: &str) -> AttemptError {
        AttemptError { remedy, ..AttemptError::without_reply(ErrorKind::UpstreamFailed.error(message)) }
    }

    fn message(error: CallError) -> String {
        let CallError::Gateway(error) = error else { panic!("{error:?}") };
        error.message
    }

    #[test]
    fn each_error_has_its_next_step() {
        let after = |seconds| Remedy::Retry { after: Some(Duration::from_secs(seconds)) };
        let wait = |millis| NextStep::Retry(Duration::from_millis(millis));
        for (remedy, retries, situation, random, expected) in [
            (RETRY, 0, ALONE, 0.0, wait(375)),
            (RETRY, 2, WITH_FALLBACK, 1.0, wait(2500)),
            (RETRY, 3, ALONE, 0.5, NextStep::NextTarget),
            (RETRY, 0, Situation { has_sibling: true, ..WITH_FALLBACK }, 0.5, NextStep::NextTarget),
            (RETRY, 0, Situation { is_ready: false, ..ALONE }, 0.5, NextStep::NextTarget),
            (after(2), 0, WITH_FALLBACK, 0.0, wait(2000)),
            (after(20), 0, WITH_FALLBACK, 0.0, NextStep::NextTarget),
            (after(20), 0, ALONE, 0.0, wait(20_000)),
            (after(300), 0, ALONE, 0.0, NextStep::NextTarget),
            (Remedy::OtherTarget, 0, ALONE, 0.0, NextStep::NextTarget),
            (Remedy::None, 0, WITH_FALLBACK, 0.0, NextStep::Stop),
            (Remedy::None, 0, Situation { is_substitute: true, ..ALONE }, 0.0, NextStep::NextTarget),
        ] {
            let mut failover = Failover { retries, ..Failover::new("r", RetrySettings::default()) };
            assert_eq!(
                failover.on_error(failed(remedy, ""), situation, random),
                expected,
                "{remedy:?} {situation:?}"
            );
        }
    }

    #[test]
    fn the_client_gets_the_first_overflow_then_the_last_error_then_the_breakers_wait() {
        let compress = Rewrite::Compress(Default::default());
        let [mut overflowed, mut failing, mut resting] =
            [(); 3].map(|()| Failover::new("r", RetrySettings::default()));
        overflowed.on_error(failed(Remedy::Rewrite(compress), "too long"), ALONE, 0.0);
        overflowed.on_rewrite_failed(compress, ALONE);
        for failover in [&mut overflowed, &mut failing] {
            failover.on_error(failed(Remedy::OtherTarget, "first"), ALONE, 0.0);
            failover.on_error(failed(Remedy::OtherTarget, "last"), ALONE, 0.0);
            failover.on_breaker_open(Duration::from_secs(9));
        }
        [12, 30].map(Duration::from_secs).into_iter().for_each(|wait| resting.on_breaker_open(wait));
        assert_eq!(message(overflowed.into_error("")), "too long");
        assert_eq!(message(failing.into_error("")), "last");
        assert!(message(resting.into_error("")).ends_with("every target of route \"r\"; retry in 12 s"));
    }

    proptest! {
        #[test]
        fn one_target_gets_a_bounded_number_of_attempts_and_waits(
            max in 0..40u32,
            errors in prop::collection::vec((any::<bool>(), prop::option::of(0..100u64), 0.0..1.0), 50),
        ) {
            let mut failover = Failover::new("r", RetrySettings { max, ..RetrySettings::default() });
            let mut attempts = 1;
            for (is_rewrite, after, random) in errors {
                let retry = Remedy::Retry { after: after.map(Duration::from_secs) };
                let remedy = if is_rewrite { Remedy::Rewrite(Rewrite::DropThinking) } else { retry };
                match failover.on_error(failed(remedy, ""), ALONE, random) {
                    NextStep::Retry(wait) => prop_assert!(wait <= MAX_WAIT.mul_f64(1.0 + JITTER)),
                    NextStep::Rewrite(_) => {}
                    NextStep::NextTarget | NextStep::Stop => break,
                }
                attempts += 1;
            }
            prop_assert!(attempts <= 1 + max + MAX_REWRITES_PER_TARGET);
        }
    }
}
