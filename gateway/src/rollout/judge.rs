//! Whether a candidate is worse than its baseline. Errors and latency both come down to two rates of bad calls.

use std::time::Duration;

use super::tally::{Comparison, Latencies};
use orkas_gateway_core::route::CanarySettings;

/// Wider than the usual two, since the same calls are judged again and again.
const STANDARD_ERRORS: f64 = 3.0;
/// Below this the intervals do not hold, and one unlucky call would end a rollout.
const FEWEST_BAD_CALLS: u64 = 5;
const FEWEST_FOR_PERCENTILES: u64 = 20;
/// A call that is slower by less is not slower, whatever the ratio.
const UNNOTICED: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Sound,
    /// Over a limit, but by no more than chance explains.
    Doubtful(String),
    Worse(String),
}

pub fn judge(Comparison { baseline, candidate, .. }: &Comparison, limits: &CanarySettings) -> Verdict {
    let [theirs, ours] = [baseline, candidate].map(|side| Rate { bad: side.errors, all: side.calls });
    let mut verdicts = vec![weigh(ours, theirs, limits.max_error_increase.into(), || {
        format!("{} of {} calls failed, against {} of {}", ours.bad, ours.all, theirs.bad, theirs.all)
    })];
    for (name, theirs, ours) in [
        ("time to first byte", &baseline.first_byte, &candidate.first_byte),
        ("duration", &baseline.duration, &candidate.duration),
    ] {
        let at = |percent| weigh_latency(name, percent, ours, theirs, limits.max_latency_ratio);
        verdicts.extend([50, 95].into_iter().filter_map(at));
    }
    let worse = verdicts.iter().find(|verdict| matches!(verdict, Verdict::Worse(_)));
    worse.or(verdicts.iter().find(|verdict| **verdict != Verdict::Sound)).cloned().unwrap_or(Verdict::Sound)
}

/// A percentile is over a limit when more calls are than the percentile leaves above it.
fn weigh_latency(
    name: &str,
    percent: u64,
    ours: &Latencies,
    theirs: &Latencies,
    ratio: f64,
) -> Option<Verdict> {
    let all = Some(theirs.count()).filter(|all| *all >= FEWEST_FOR_PERCENTILES)?;
    let (usual, own) = (theirs.percentile(percent)?, ours.percentile(percent)?);
    let limit = usual.mul_f64(ratio).max(usual + UNNOTICED);
    let allowed = Rate { bad: (all * (100 - percent)).div_ceil(100), all };
    Some(weigh(Rate { bad: ours.above(limit), all: ours.count() }, allowed, 0.0, || {
        format!("p{percent} {name} is {} ms, against {} ms", own.as_millis(), usual.as_millis())
    }))
}

/// By Newcombe's interval for the difference of two rates.
fn weigh(ours: Rate, theirs: Rate, tolerance: f64, describe: impl FnOnce() -> String) -> Verdict {
    let excess = ours.value() - theirs.value() - tolerance;
    let chance = (ours.value() - ours.interval().0).hypot(theirs.interval().1 - theirs.value());
    match excess {
        ..=0.0 => Verdict::Sound,
        _ if excess > chance && ours.bad >= FEWEST_BAD_CALLS => Verdict::Worse(describe()),
        _ => Verdict::Doubtful(describe()),
    }
}

#[derive(Clone, Copy)]
struct Rate {
    bad: u64,
    all: u64,
}

impl Rate {
    fn value(self) -> f64 {
        self.bad as f64 / self.all.max(1) as f64
    }

    /// Wilson's. With no calls the rate is taken as 0, so a candidate with no baseline can still fail.
    fn interval(self) -> (f64, f64) {
        if self.all == 0 {
            return (0.0, 0.0);
        }
        let (all, rate, squared) = (self.all as f64, self.value(), STANDARD_ERRORS.powi(2));
        let centre = self.bad as f64 + squared / 2.0;
        let reach = STANDARD_ERRORS * (all * rate * (1.0 - rate) + squared / 4.0).sqrt();
        ((centre - reach) / (all + squared), (centre + reach) / (all + squared))
    }
}
