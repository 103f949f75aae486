//! Decides whether a candidate is worse than its baseline. Errors and latency are both compared as rates of bad calls.

use std::time::Duration;

use orkas_gateway_core::route::CanarySettings;

use super::stats::{Latencies, RolloutStats};

/// This is more than the usual two, since the same calls are judged repeatedly.
const STANDARD_ERRORS: f64 = 3.0;
/// Below this the intervals do not hold, and one unlucky call would end a rollout.
const MIN_BAD_CALLS: u64 = 5;
const MIN_CALLS_FOR_PERCENTILES: u64 = 20;
/// A smaller slowdown is ignored, whatever the ratio.
const MIN_SLOWDOWN: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Over a limit, but by no more than chance explains.
    Inconclusive(String),
    Worse(String),
}

pub fn judge(RolloutStats { baseline, candidate, .. }: &RolloutStats, limits: &CanarySettings) -> Health {
    let [before, after] = [baseline, candidate].map(|side| BadRate { bad: side.errors, all: side.calls });
    let mut results = vec![compare_rates(after, before, limits.max_error_increase.into(), || {
        format!("{} of {} calls failed, against {} of {}", after.bad, after.all, before.bad, before.all)
    })];
    for (name, baseline, candidate) in [
        ("time to first byte", &baseline.first_byte, &candidate.first_byte),
        ("duration", &baseline.duration, &candidate.duration),
    ] {
        let at = |percent| compare_latency(name, percent, candidate, baseline, limits.max_latency_ratio);
        results.extend([50, 95].into_iter().filter_map(at));
    }
    let worse = results.iter().find(|health| matches!(health, Health::Worse(_)));
    worse.or(results.iter().find(|health| **health != Health::Healthy)).cloned().unwrap_or(Health::Healthy)
}

/// The p95 is over a limit when more than 5% of the calls are, so this too compares two rates.
fn compare_latency(
    name: &str,
    percent: u64,
    candidate: &Latencies,
    baseline: &Latencies,
    ratio: f64,
) -> Option<Health> {
    let all = Some(baseline.count()).filter(|all| *all >= MIN_CALLS_FOR_PERCENTILES)?;
    let (usual, own) = (baseline.percentile(percent)?, candidate.percentile(percent)?);
    let limit = usual.mul_f64(ratio).max(usual + MIN_SLOWDOWN);
    let allowed = BadRate { bad: (all * (100 - percent)).div_ceil(100), all };
    Some(compare_rates(BadRate { bad: candidate.above(limit), all: candidate.count() }, allowed, 0.0, || {
        format!("p{percent} {name} is {} ms, against {} ms", own.as_millis(), usual.as_millis())
    }))
}

/// Uses Newcombe's interval for the difference of two rates.
fn compare_rates(
    candidate: BadRate,
    baseline: BadRate,
    tolerance: f64,
    describe: impl FnOnce() -> String,
) -> Health {
    let excess = candidate.value() - baseline.value() - tolerance;
    let chance = (candidate.value() - candidate.interval().0).hypot(baseline.interval().1 - baseline.value());
    match excess {
        ..=0.0 => Health::Healthy,
        _ if excess > chance && candidate.bad >= MIN_BAD_CALLS => Health::Worse(describe()),
        _ => Health::Inconclusive(describe()),
    }
}

#[derive(Clone, Copy)]
struct BadRate {
    bad: u64,
    all: u64,
}

impl BadRate {
    fn value(self) -> f64 {
        self.bad as f64 / self.all.max(1) as f64
    }

    /// The Wilson score interval. With no calls the rate is taken as 0, so a candidate with no baseline can still fail.
    fn interval(self) -> (f64, f64) {
        if self.all == 0 {
            return (0.0, 0.0);
        }
        let (all, rate, squared) = (self.all as f64, self.value(), STANDARD_ERRORS.powi(2));
        let centre = self.bad as f64 + squared / 2.0;
        let half_width = STANDARD_ERRORS * (all * rate * (1.0 - rate) + squared / 4.0).sqrt();
        ((centre - half_width) / (all + squared), (centre + half_width) / (all + squared))
    }
}
