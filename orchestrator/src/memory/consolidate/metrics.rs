//! Prometheus metrics for consolidation. No label holds a scope.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGauge, Opts};
use serde::Serialize;

use crate::enum_name::enum_name;
use crate::memory::Memory;

/// The store retries through an outage for longer than a scrape lasts, so the query needs its own timeout.
const BACKLOG_QUERY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConsolidationOutcome {
    Model,
    Rules,
    /// The model failed, so rules were used.
    Fallback,
    /// Nothing was stored, and it is tried again.
    Error,
}

pub struct ConsolidationMetrics {
    chunks: IntCounterVec,
    waiting: IntGauge,
}

impl ConsolidationMetrics {
    pub fn new() -> prometheus::Result<Self> {
        let chunks = Opts::new("orkas_memory_consolidations_total", "Chunks of sessions consolidated.");
        let chunks = IntCounterVec::new(chunks, &["outcome"])?;
        // Each series starts at zero, so that `rate()` sees the first failure.
        for outcome in [
            ConsolidationOutcome::Model,
            ConsolidationOutcome::Rules,
            ConsolidationOutcome::Fallback,
            ConsolidationOutcome::Error,
        ] {
            chunks.with_label_values(&[enum_name(&outcome)]).reset();
        }
        let waiting = "Sessions with turns that are not consolidated yet.";
        Ok(Self { chunks, waiting: IntGauge::new("orkas_memory_unconsolidated_sessions", waiting)? })
    }

    pub fn count(&self, outcome: ConsolidationOutcome) {
        self.chunks.with_label_values(&[enum_name(&outcome)]).inc();
    }
}

impl Memory {
    pub fn collectors(&self) -> [Box<dyn Collector>; 2] {
        let ConsolidationMetrics { chunks, waiting } = &self.consolidator.metrics;
        [Box::new(chunks.clone()), Box::new(waiting.clone())]
    }

    /// While the store is down the gauge keeps its last value, so that the other metrics can still be scraped.
    pub async fn measure(&self) {
        if let Ok(Ok(sessions)) = tokio::time::timeout(BACKLOG_QUERY_TIMEOUT, self.store.backlog(None)).await
        {
            self.consolidator.metrics.waiting.set(sessions as i64);
        }
    }
}
