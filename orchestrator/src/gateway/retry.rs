//! Decides how long a model call keeps retrying while the gateway is busy or unreachable.

use std::time::Duration;

const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_secs(3600);
const MAX_OVERLOAD_WAIT: Duration = Duration::from_secs(300);
/// A gateway that has never answered is more likely missing than restarting.
const MAX_WAIT_FOR_FIRST_CONTACT: Duration = Duration::from_secs(10);
/// The provider may charge for each request that broke off.
const MAX_RESENDS: u32 = 2;
const MIN_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// The reasons for a failed attempt that are worth a retry.
#[derive(Clone, Copy, Debug)]
pub enum RetryReason {
    /// A 429 with this `retry-after`.
    RateLimited(Duration),
    /// A 503 with this `retry-after`.
    Overloaded(Duration),
    /// There was no connection, or a load balancer answered for the gateway.
    Unreachable,
    /// The connection broke after the request had gone out.
    Interrupted,
}

impl RetryReason {
    /// Returns what to add to the error once the call gives up.
    pub fn limit_note(self) -> &'static str {
        match self {
            Self::RateLimited(_) => "; a call waits out rate limits for an hour at most",
            Self::Overloaded(_) => "; a call waits out 503s for 5 minutes at most",
            Self::Unreachable | Self::Interrupted => "",
        }
    }
}

pub struct RetryPolicy {
    rate_limit_left: Duration,
    overload_left: Duration,
    outage_left: Duration,
    /// Moves to `outage_left` once a connection proves that a gateway exists.
    outage_extension: Duration,
    resends_left: u32,
    backoff: Duration,
}

impl RetryPolicy {
    pub fn new(timeout: Duration, has_ever_answered: bool) -> Self {
        let outage_left = if has_ever_answered { timeout } else { timeout.min(MAX_WAIT_FOR_FIRST_CONTACT) };
        Self {
            rate_limit_left: MAX_RATE_LIMIT_WAIT,
            overload_left: MAX_OVERLOAD_WAIT,
            outage_left,
            outage_extension: timeout - outage_left,
            resends_left: MAX_RESENDS,
            backoff: MIN_BACKOFF,
        }
    }

    /// Returns the delay before the next attempt, or `None` to give up. `jitter` is between 0 and 1.
    pub fn next_delay(&mut self, reason: RetryReason, jitter: f64) -> Option<Duration> {
        let (wait, left) = match reason {
            RetryReason::RateLimited(wait) => (wait, &mut self.rate_limit_left),
            RetryReason::Overloaded(wait) => (wait, &mut self.overload_left),
            RetryReason::Unreachable | RetryReason::Interrupted => {
                if let RetryReason::Interrupted = reason {
                    self.resends_left = self.resends_left.checked_sub(1)?;
                    self.outage_left += std::mem::take(&mut self.outage_extension);
                }
                let backoff = self.backoff;
                self.backoff = (backoff * 2).min(MAX_BACKOFF);
                (backoff, &mut self.outage_left)
            }
        };
        if wait > *left {
            return None;
        }
        // Jitter keeps the calls of a fan-out from all retrying at the same moment.
        let wait = wait.mul_f64(1.0 + jitter / 4.0);
        *left = left.saturating_sub(wait);
        Some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_is_retried_up_to_its_own_limit() {
        let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
        for (reason, has_ever_answered, seconds) in [
            (RetryReason::RateLimited(minute), true, 3600),
            (RetryReason::Overloaded(second), true, 300),
            (RetryReason::Unreachable, true, 59),
            (RetryReason::Unreachable, false, 9),
        ] {
            let mut policy = RetryPolicy::new(minute, has_ever_answered);
            let waited: Duration = std::iter::from_fn(|| policy.next_delay(reason, 0.0)).sum();
            assert_eq!(waited.as_secs(), seconds, "{reason:?}");
        }
    }

    #[test]
    fn a_gateway_that_dies_in_its_first_call_is_waited_for_like_any_other() {
        let mut policy = RetryPolicy::new(Duration::from_secs(60), false);
        policy.next_delay(RetryReason::Interrupted, 0.0).unwrap();
        let waited: Duration = std::iter::from_fn(|| policy.next_delay(RetryReason::Unreachable, 0.0)).sum();
        assert_eq!(waited.as_secs(), 59);
    }

    #[test]
    fn a_request_that_breaks_off_is_sent_three_times_in_all() {
        let mut policy = RetryPolicy::new(Duration::from_secs(60), true);
        assert_eq!(std::iter::from_fn(|| policy.next_delay(RetryReason::Interrupted, 0.0)).count(), 2);
    }
}
