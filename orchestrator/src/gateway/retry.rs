//! How long one model call keeps trying while the gateway is busy or away.

use std::time::Duration;

const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_secs(3600);
const MAX_OVERLOAD_WAIT: Duration = Duration::from_secs(300);
/// A gateway that has never answered is more likely missing than restarting.
const MAX_WAIT_FOR_FIRST_CONTACT: Duration = Duration::from_secs(10);
/// The provider may charge for each request that broke off.
const MAX_RESENDS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Why a try gave no answer, where a later one may.
#[derive(Clone, Copy, Debug)]
pub enum Setback {
    /// A 429 with this `retry-after`.
    RateLimited(Duration),
    /// A 503 with this `retry-after`.
    Overloaded(Duration),
    /// There was no connection, or a load balancer answered for the gateway.
    Unreachable,
    /// The connection broke after the request had gone out.
    BrokenOff,
}

pub struct Patience {
    for_rate_limits: Duration,
    for_overload: Duration,
    for_outage: Duration,
    /// Added to `for_outage` once a connection shows that there is a gateway.
    for_known_gateway: Duration,
    resends_left: u32,
    pause: Duration,
}

impl Patience {
    pub fn new(timeout: Duration, has_ever_answered: bool) -> Self {
        let for_outage = if has_ever_answered { timeout } else { timeout.min(MAX_WAIT_FOR_FIRST_CONTACT) };
        Self {
            for_rate_limits: MAX_RATE_LIMIT_WAIT,
            for_overload: MAX_OVERLOAD_WAIT,
            for_outage,
            for_known_gateway: timeout - for_outage,
            resends_left: MAX_RESENDS,
            pause: FIRST_PAUSE,
        }
    }

    /// The wait before the next try, or what to add to the error if there is none. `jitter` is from 0 to 1.
    pub fn wait_after(&mut self, setback: Setback, jitter: f64) -> Result<Duration, &'static str> {
        let (wait, left, limit) = match setback {
            Setback::RateLimited(wait) => {
                (wait, &mut self.for_rate_limits, "; a call waits out rate limits for an hour at most")
            }
            Setback::Overloaded(wait) => {
                (wait, &mut self.for_overload, "; a call waits out 503s for 5 minutes at most")
            }
            Setback::Unreachable | Setback::BrokenOff => {
                if let Setback::BrokenOff = setback {
                    self.resends_left = self.resends_left.checked_sub(1).ok_or("")?;
                    self.for_outage += std::mem::take(&mut self.for_known_gateway);
                }
                let pause = self.pause;
                self.pause = (pause * 2).min(LONGEST_PAUSE);
                (pause, &mut self.for_outage, "")
            }
        };
        if wait > *left {
            return Err(limit);
        }
        // Spread out, so that a fan-out does not come back all at once.
        let wait = wait.mul_f64(1.0 + jitter / 4.0);
        *left = left.saturating_sub(wait);
        Ok(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setback_is_waited_out_up_to_its_own_limit() {
        let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
        for (setback, has_ever_answered, seconds) in [
            (Setback::RateLimited(minute), true, 3600),
            (Setback::Overloaded(second), true, 300),
            (Setback::Unreachable, true, 59),
            (Setback::Unreachable, false, 9),
        ] {
            let mut patience = Patience::new(minute, has_ever_answered);
            let waited: Duration = std::iter::from_fn(|| patience.wait_after(setback, 0.0).ok()).sum();
            assert_eq!(waited.as_secs(), seconds, "{setback:?}");
        }
    }

    #[test]
    fn a_gateway_that_dies_in_its_first_call_is_waited_for_like_any_other() {
        let mut patience = Patience::new(Duration::from_secs(60), false);
        patience.wait_after(Setback::BrokenOff, 0.0).unwrap();
        let waited: Duration =
            std::iter::from_fn(|| patience.wait_after(Setback::Unreachable, 0.0).ok()).sum();
        assert_eq!(waited.as_secs(), 59);
    }

    #[test]
    fn a_request_that_breaks_off_is_sent_three_times_in_all() {
        let mut patience = Patience::new(Duration::from_secs(60), true);
        assert_eq!(std::iter::from_fn(|| patience.wait_after(Setback::BrokenOff, 0.0).ok()).count(), 2);
    }
}
