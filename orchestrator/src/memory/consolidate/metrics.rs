//! What Prometheus is told of consolidation. No label holds a scope.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGauge, Opts};
use serde::Serialize;

use crate::enum_name::enum_name;
use crate::memory::Memory;

/// A store waits out an outage for longer than a scrape lasts.
const TO_MEASURE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Model,
    Rules,
    /// The model failed, and rules did it.
    Fallback,
    /// Nothing was stored, and it is tried again.
    Error,
}

pub struct Metrics {
    stretches: IntCounterVec,
    waiting: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let stretches = Opts::new("orkas_memory_consolidations_total", "Stretches of sessions consolidated.");
        let stretches = IntCounterVec::new(stretches, &["outcome"])?;
        // From zero, so that a rate sees the first failure.
        for outcome in [Outcome::Model, Outcome::Rules, Outcome::Fallback, Outcome::Error] {
            stretches.with_label_values(&[enum_name(&outcome)]).reset();
        }
        let waiting = "Sessions with turns that are not consolidated yet.";
        Ok(Self { stretches, waiting: IntGauge::new("orkas_memory_unconsolidated_sessions", waiting)? })
    }

    pub fn count(&self, outcome: Outcome) {
        self.stretches.with_label_values(&[enum_name(&outcome)]).inc();
    }
}

impl Memory {
    pub fn collectors(&self) -> [Box<dyn Collector>; 2] {
        let Metrics { stretches, waiting } = &self.consolidator.metrics;
        [Box::new(stretches.clone()), Box::new(waiting.clone())]
    }

    /// While the store is down the last figure stands, so that the other metrics can still be read.
    pub async fn measure(&self) {
        if let Ok(Ok(sessions)) = tokio::time::timeout(TO_MEASURE, self.store.backlog(None)).await {
            self.consolidator.metrics.waiting.set(sessions as i64);
        }
    }
}
