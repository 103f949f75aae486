//! Circuit breakers. A target has one for each caller, and one that all callers share.
//!
//! A caller's own bad requests can look like a failing target, so they open only that caller's breaker. They count
//! once toward the shared one, which opens when several callers fail in a row or the target cannot be reached.
//! Only targets with a recent failure take any memory.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Blame;
use crate::fingerprint::Fingerprint;

/// Clients choose the model names of bare providers, so the number of targets needs a bound.
const MAX_TARGETS: usize = 4096;
const MAX_CALLERS_PER_TARGET: usize = 64;
/// The wait that callers are told while a probe is running, since its length is unknown.
const WAIT_FOR_PROBE: Duration = Duration::from_secs(1);
/// After this long another call may probe, so that one slow call cannot keep a target closed to everyone.
const MAX_PROBE_TIME: Duration = Duration::from_secs(30);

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BreakerState {
    Closed,
    Probing,
    Open,
}

struct Breaker {
    state: BreakerState,
    /// When it last failed or began a probe.
    since: Instant,
    /// Attempts in a row that failed before their first good chunk.
    failures: u32,
    /// Streams that broke off since a reply last ended well.
    broken_streams: u32,
}

impl Breaker {
    fn new(now: Instant) -> Self {
        Self { state: BreakerState::Closed, since: now, failures: 0, broken_streams: 0 }
    }

    /// The time until it admits a call, or `None` if it admits one now.
    fn wait(&self, settings: BreakerSettings, now: Instant) -> Option<Duration> {
        let elapsed = now - self.since;
        match self.state {
            BreakerState::Closed => None,
            BreakerState::Open => settings.cooldown.checked_sub(elapsed).filter(|wait| !wait.is_zero()),
            BreakerState::Probing => (elapsed < MAX_PROBE_TIME).then_some(WAIT_FOR_PROBE),
        }
    }

    /// Returns the time of the last failure if the call that is being admitted is a probe.
    fn start_probe(&mut self, now: Instant) -> Option<Instant> {
        (self.state != BreakerState::Closed).then(|| {
            self.state = BreakerState::Probing;
            std::mem::replace(&mut self.since, now)
        })
    }

    /// An attempt that began before the breaker opened says nothing about now.
    fn heeds(&self, is_probe: bool) -> bool {
        is_probe || self.state == BreakerState::Closed
    }

    fn count_failure(&mut self, is_mid_stream: bool, is_probe: bool, threshold: u32, now: Instant) {
        if self.heeds(is_probe) {
            *if is_mid_stream { &mut self.broken_streams } else { &mut self.failures } += 1;
            self.since = now;
            if is_probe || self.failures + self.broken_streams >= threshold {
                self.state = BreakerState::Open;
            }
        }
    }
}

#[derive(Default)]
struct TargetBreakers {
    shared: Option<Breaker>,
    by_caller: HashMap<Fingerprint, Breaker>,
}

impl TargetBreakers {
    fn wait(&self, key: BreakerKey<'_>, now: Instant) -> Option<Duration> {
        let breakers = self.shared.iter().chain(self.by_caller.get(&key.caller));
        breakers.filter_map(|breaker| breaker.wait(key.settings, now)).max()
    }

    /// The shared breaker and the caller's own.
    fn pair(&mut self, caller: Fingerprint) -> [Option<&mut Breaker>; 2] {
        [self.shared.as_mut(), self.by_caller.get_mut(&caller)]
    }
}

/// Names the breakers that one call meets at one target.
#[derive(Clone, Copy)]
pub struct BreakerKey<'a> {
    pub target: &'a str,
    pub caller: Fingerprint,
    pub settings: BreakerSettings,
}

#[derive(Default)]
pub struct Breakers(RwLock<HashMap<String, TargetBreakers>>);

impl Breakers {
    /// Returns a permit for one attempt, or the time until the breakers allow a probe.
    pub fn admit<'a>(&'a self, key: BreakerKey<'a>, now: Instant) -> Result<Permit<'a>, Duration> {
        let mut permit = self.resume(key);
        if self.concerns(key)
            && let Some(breakers) = self.0.write().get_mut(key.target)
        {
            breakers.wait(key, now).map_or(Ok(()), Err)?;
            permit.probes = breakers.pair(key.caller).map(|breaker| breaker?.start_probe(now));
        }
        Ok(permit)
    }

    /// The permit with which a stream that began earlier reports how it ended.
    pub fn resume<'a>(&'a self, key: BreakerKey<'a>) -> Permit<'a> {
        Permit { breakers: self, key, probes: [None; 2] }
    }

    pub fn would_admit(&self, key: BreakerKey<'_>, now: Instant) -> bool {
        self.0.read().get(key.target).is_none_or(|breakers| breakers.wait(key, now).is_none())
    }

    /// Every target whose last attempt failed, with the worst state of its breakers.
    pub fn states(&self) -> Vec<(String, BreakerState)> {
        let worst = |(target, breakers): (&String, &TargetBreakers)| {
            let own = breakers.by_caller.values().map(|breaker| breaker.state);
            Some((target.clone(), own.fold(breakers.shared.as_ref()?.state, Ord::max)))
        };
        self.0.read().iter().filter_map(worst).collect()
    }

    fn concerns(&self, key: BreakerKey<'_>) -> bool {
        let concerns = |it: &TargetBreakers| it.shared.is_some() || it.by_caller.contains_key(&key.caller);
        self.0.read().get(key.target).is_some_and(concerns)
    }
}

/// A permit that is dropped, as when the client hangs up, counts for nothing and lets another call probe.
pub struct Permit<'a> {
    breakers: &'a Breakers,
    key: BreakerKey<'a>,
    /// For the shared breaker and the caller's own: if this call probes it, when it last failed.
    probes: [Option<Instant>; 2],
}

impl Permit<'_> {
    /// The reply has ended well.
    pub fn on_success(self) {
        self.close(0);
    }

    /// A stream has had its first good chunk. Streams that broke off still count until one ends well.
    pub fn on_stream_start(self) {
        let max_broken_streams = self.key.settings.failures.get() - 1;
        self.close(max_broken_streams);
    }

    pub fn on_failure(self, blame: Blame, now: Instant) {
        if blame != Blame::Client {
            self.count_failure(blame, false, now);
        }
    }

    pub fn on_broken_stream(self, now: Instant) {
        self.count_failure(Blame::Unclear, true, now);
    }

    fn close(mut self, max_broken_streams: u32) {
        let BreakerKey { target, caller, .. } = self.key;
        if !self.breakers.concerns(self.key) {
            return;
        }
        let mut targets = self.breakers.0.write();
        let Some(breakers) = targets.get_mut(target) else { return };
        for (breaker, probe) in breakers.pair(caller).into_iter().zip(std::mem::take(&mut self.probes)) {
            if let Some(breaker) = breaker.filter(|breaker| breaker.heeds(probe.is_some())) {
                let broken_streams = breaker.broken_streams.min(max_broken_streams);
                *breaker = Breaker { broken_streams, ..Breaker::new(breaker.since) };
            }
        }
        let is_healthy =
            |it: &Breaker| it.state == BreakerState::Closed && it.failures + it.broken_streams == 0;
        breakers.shared.take_if(|breaker| is_healthy(breaker));
        breakers.by_caller.retain(|_, breaker| !is_healthy(breaker));
        if breakers.shared.is_none() && breakers.by_caller.is_empty() {
            targets.remove(target);
        }
    }

    fn count_failure(mut self, blame: Blame, is_mid_stream: bool, now: Instant) {
        let BreakerKey { target, caller, settings } = self.key;
        let mut targets = self.breakers.0.write();
        if targets.len() >= MAX_TARGETS && !targets.contains_key(target) {
            // Targets that this caller alone has met go first, so that its made-up names push out no other's.
            let rank = |it: &TargetBreakers| {
                let others = it.by_caller.len() - usize::from(it.by_caller.contains_key(&caller));
                (others, it.shared.as_ref().map(|it| it.since))
            };
            let least =
                targets.iter().min_by_key(|(_, breakers)| rank(breakers)).map(|(name, _)| name.clone());
            targets.remove(&least.unwrap_or_default());
        }
        let TargetBreakers { shared, by_caller } = targets.entry(target.to_owned()).or_default();
        let is_first_of_caller = !by_caller.contains_key(&caller);
        if is_first_of_caller && by_caller.len() >= MAX_CALLERS_PER_TARGET {
            let oldest = by_caller.iter().min_by_key(|(_, breaker)| breaker.since).map(|(caller, _)| *caller);
            by_caller.remove(&oldest.unwrap_or_default());
        }

        let threshold = settings.failures.get();
        let own = by_caller.entry(caller).or_insert(Breaker::new(now));
        own.count_failure(is_mid_stream, self.probes[1].take().is_some(), threshold, now);
        let shared = shared.get_or_insert(Breaker::new(now));
        if blame == Blame::Target || is_first_of_caller {
            let threshold = if blame == Blame::Target { threshold } else { threshold.max(2) };
            shared.count_failure(is_mid_stream, self.probes[0].take().is_some(), threshold, now);
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.probes != [None; 2]
            && let Some(breakers) = self.breakers.0.write().get_mut(self.key.target)
        {
            for (breaker, probe) in breakers.pair(self.key.caller).into_iter().zip(self.probes) {
                if let Some((breaker, last_failure)) = breaker.zip(probe)
                    && breaker.state == BreakerState::Probing
                {
                    (breaker.state, breaker.since) = (BreakerState::Open, last_failure);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
