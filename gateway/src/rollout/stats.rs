//! Sums of calls. They add up in any order, so replicas can combine theirs.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::usage::Usage;

/// This records a latency to within 4.5%.
const BUCKETS_PER_DOUBLING: f64 = 16.0;

/// A call that was answered.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallMeasurement {
    pub first_byte: Duration,
    pub duration: Duration,
    pub usage: Usage,
    /// `None` for a target with no price.
    pub cost: Option<NanoUsd>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latencies(BTreeMap<u16, u64>);

impl Latencies {
    fn bucket(time: Duration) -> u16 {
        ((time.as_secs_f64() * 1000.0).max(1.0).log2() * BUCKETS_PER_DOUBLING).round() as u16
    }

    fn add(&mut self, time: Duration) {
        *self.0.entry(Self::bucket(time)).or_default() += 1;
    }

    pub fn count(&self) -> u64 {
        self.0.values().sum()
    }

    pub fn above(&self, time: Duration) -> u64 {
        self.0.range(Self::bucket(time).saturating_add(1)..).map(|(_, count)| count).sum()
    }

    pub fn percentile(&self, percent: u64) -> Option<Duration> {
        let (rank, mut seen) = ((self.count() * percent).div_ceil(100), 0);
        let (bucket, _) = self.0.iter().find(|(_, count)| {
            seen += **count;
            seen >= rank
        })?;
        Duration::try_from_secs_f64((f64::from(*bucket) / BUCKETS_PER_DOUBLING).exp2() / 1000.0).ok()
    }
}

impl AddAssign<&Self> for Latencies {
    fn add_assign(&mut self, other: &Self) {
        other.0.iter().for_each(|(bucket, count)| *self.0.entry(*bucket).or_default() += count);
    }
}

/// One side's calls. Latency, tokens and cost cover those that were measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SideStats {
    pub calls: u64,
    pub errors: u64,
    pub first_byte: Latencies,
    pub duration: Latencies,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub nano_usd: u64,
    pub unpriced: u64,
}

impl SideStats {
    pub fn count(&mut self, is_error: bool) {
        self.calls += 1;
        self.errors += u64::from(is_error);
    }

    pub fn measure(&mut self, served: &CallMeasurement) {
        self.first_byte.add(served.first_byte);
        self.duration.add(served.duration);
        let Usage { input, cached, output, .. } = served.usage;
        self.add_usage([input.0, cached.0, output.0, served.cost.unwrap_or_default().0]);
        self.unpriced += u64::from(served.cost.is_none());
    }

    /// The sums saturate, since a provider may report any number.
    fn add_usage(&mut self, amounts: [u64; 4]) {
        let sums =
            [&mut self.input_tokens, &mut self.cached_tokens, &mut self.output_tokens, &mut self.nano_usd];
        sums.into_iter().zip(amounts).for_each(|(sum, amount)| *sum = sum.saturating_add(amount));
    }
}

impl AddAssign<&Self> for SideStats {
    fn add_assign(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.first_byte += &other.first_byte;
        self.duration += &other.duration;
        self.add_usage([other.input_tokens, other.cached_tokens, other.output_tokens, other.nano_usd]);
        self.unpriced += other.unpriced;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Baseline,
    Candidate,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Candidate => "candidate",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutStats {
    pub baseline: SideStats,
    pub candidate: SideStats,
    /// A shadow's pairs, by how their tool calls agree.
    pub tool_calls: BTreeMap<String, u64>,
    /// The calls in a shadow's share that made no pair, by cause.
    pub skipped: BTreeMap<String, u64>,
}

impl RolloutStats {
    pub fn side(&mut self, side: Side) -> &mut SideStats {
        match side {
            Side::Baseline => &mut self.baseline,
            Side::Candidate => &mut self.candidate,
        }
    }
}

impl AddAssign<&Self> for RolloutStats {
    fn add_assign(&mut self, other: &Self) {
        self.baseline += &other.baseline;
        self.candidate += &other.candidate;
        for (ours, theirs) in [(&mut self.tool_calls, &other.tool_calls), (&mut self.skipped, &other.skipped)]
        {
            theirs.iter().for_each(|(name, count)| *ours.entry(name.clone()).or_default() += count);
        }
    }
}
