//! A circuit breaker for each target. Only targets whose last attempt failed take any memory.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::Deserialize;

/// Clients choose the model names of bare providers, so the number of targets needs a bound.
const MAX_TRACKED: usize = 4096;
/// The wait that callers are told while a probe is running, since its length is unknown.
const WAIT_FOR_PROBE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct BreakerSettings {
    /// Failed attempts in a row that open it.
    pub failures: NonZeroU32,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub cooldown: Duration,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        Self { failures: NonZeroU32::new(5).unwrap(), cooldown: Duration::from_secs(30) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerState {
    Closed { failures: u32 },
    Open,
    Probing,
}

struct Breaker {
    state: BreakerState,
    last_failure: Instant,
}

impl Breaker {
    /// The time until it admits a call, or `None` if it admits one now.
    fn wait(&self, settings: BreakerSettings, now: Instant) -> Option<Duration> {
        match self.state {
            BreakerState::Closed { .. } => None,
            BreakerState::Open => {
                settings.cooldown.checked_sub(now - self.last_failure).filter(|wait| !wait.is_zero())
            }
            BreakerState::Probing => Some(WAIT_FOR_PROBE),
        }
    }
}

#[derive(Default)]
pub struct Breakers(RwLock<HashMap<String, Breaker>>);

impl Breakers {
    /// Returns a permit for one attempt, or the time until the breaker allows a probe.
    pub fn admit<'a>(
        &'a self,
        target: &'a str,
        settings: BreakerSettings,
        now: Instant,
    ) -> Result<Permit<'a>, Duration> {
        let mut is_probe = false;
        if self.0.read().contains_key(target)
            && let Some(breaker) = self.0.write().get_mut(target)
        {
            breaker.wait(settings, now).map_or(Ok(()), Err)?;
            is_probe = breaker.state == BreakerState::Open;
            if is_probe {
                breaker.state = BreakerState::Probing;
            }
        }
        Ok(Permit { breakers: self, target, settings, is_probe })
    }

    pub fn would_admit(&self, target: &str, settings: BreakerSettings, now: Instant) -> bool {
        self.0.read().get(target).is_none_or(|breaker| breaker.wait(settings, now).is_none())
    }

    /// Every target whose last attempt failed.
    pub fn states(&self) -> Vec<(String, BreakerState)> {
        self.0.read().iter().map(|(target, breaker)| (target.clone(), breaker.state)).collect()
    }
}

/// A permit that is dropped, as when the client hangs up, counts for nothing and lets another call probe.
pub struct Permit<'a> {
    breakers: &'a Breakers,
    target: &'a str,
    settings: BreakerSettings,
    is_probe: bool,
}

impl Permit<'_> {
    pub fn succeed(mut self) {
        let is_probe = std::mem::take(&mut self.is_probe);
        // An attempt that began before the breaker opened says nothing about now.
        let closes = |breaker: &Breaker| is_probe || matches!(breaker.state, BreakerState::Closed { .. });
        if self.breakers.0.read().get(self.target).is_some_and(closes) {
            self.breakers.0.write().remove(self.target);
        }
    }

    pub fn fail(mut self, now: Instant) {
        let is_probe = std::mem::take(&mut self.is_probe);
        let mut breakers = self.breakers.0.write();
        if breakers.len() >= MAX_TRACKED
            && let Some((stalest, _)) = breakers.iter().min_by_key(|(_, breaker)| breaker.last_failure)
        {
            let stalest = stalest.clone();
            breakers.remove(&stalest);
        }
        let healthy = Breaker { state: BreakerState::Closed { failures: 0 }, last_failure: now };
        let breaker = breakers.entry(self.target.to_owned()).or_insert(healthy);
        let state = match breaker.state {
            BreakerState::Closed { failures } if failures + 1 < self.settings.failures.get() => {
                BreakerState::Closed { failures: failures + 1 }
            }
            BreakerState::Open | BreakerState::Probing if !is_probe => return,
            _ => BreakerState::Open,
        };
        *breaker = Breaker { state, last_failure: now };
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.is_probe
            && let Some(breaker) = self.breakers.0.write().get_mut(self.target)
        {
            breaker.state = BreakerState::Open;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(now: Instant) -> (Breakers, BreakerSettings) {
        let (breakers, settings) = (Breakers::default(), BreakerSettings::default());
        (0..5).for_each(|_| breakers.admit("p/m", settings, now).unwrap().fail(now));
        (breakers, settings)
    }

    #[test]
    fn only_failures_in_a_row_open_it() {
        let (breakers, settings, now) = (Breakers::default(), BreakerSettings::default(), Instant::now());
        for _ in 0..3 {
            (0..4).for_each(|_| breakers.admit("p/m", settings, now).unwrap().fail(now));
            breakers.admit("p/m", settings, now).unwrap().succeed();
        }
        assert_eq!(breakers.states(), []);
        let (breakers, _) = opened(now);
        assert_eq!(breakers.admit("p/m", settings, now).err(), Some(settings.cooldown));
        assert!(breakers.would_admit("p/other", settings, now));
    }

    #[test]
    fn one_probe_goes_through_and_a_hang_up_hands_it_on() {
        let start = Instant::now();
        let (breakers, settings) = opened(start);
        let later = start + settings.cooldown;
        let probe = breakers.admit("p/m", settings, later).unwrap();
        assert!(breakers.admit("p/m", settings, later).is_err());
        drop(probe);
        breakers.admit("p/m", settings, later).unwrap().fail(later);
        assert_eq!(breakers.admit("p/m", settings, later).err(), Some(settings.cooldown));
        breakers.admit("p/m", settings, later + settings.cooldown).unwrap().succeed();
        assert_eq!(breakers.states(), []);
    }
}
