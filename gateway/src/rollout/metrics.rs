//! The metrics of rollouts. Every label's values come from the configuration or the code.

use orkas_gateway_core::budget::Share;
use prometheus::core::Collector;
use prometheus::{GaugeVec, IntCounterVec, IntGaugeVec, Opts};

use super::progress::Phase;
use super::stats::Side;

#[derive(Clone)]
pub struct RolloutMetrics {
    calls: IntCounterVec,
    share: GaugeVec,
    state: IntGaugeVec,
    pub(super) tool_calls: IntCounterVec,
    pub(super) skipped: IntCounterVec,
}

impl Default for RolloutMetrics {
    fn default() -> Self {
        Self::new().expect("a metric's name and labels are valid")
    }
}

impl RolloutMetrics {
    fn new() -> prometheus::Result<Self> {
        let counter = |name, help, labels: &[&str]| IntCounterVec::new(Opts::new(name, help), labels);
        let share = Opts::new("orkas_canary_share", "The share of tasks that a canary serves.");
        let state = Opts::new("orkas_canary_state", "1 for the state that a canary is in.");
        Ok(Self {
            calls: counter(
                "orkas_rollout_calls_total",
                "Calls that a shadow or a canary compared.",
                &["route", "kind", "side", "outcome"],
            )?,
            share: GaugeVec::new(share, &["route"])?,
            state: IntGaugeVec::new(state, &["route", "state"])?,
            tool_calls: counter(
                "orkas_shadow_tool_calls_total",
                "A shadow's pairs, by how their tool calls agree.",
                &["route", "agreement"],
            )?,
            skipped: counter(
                "orkas_shadow_skipped_total",
                "Calls in a shadow's share that made no pair.",
                &["route", "cause"],
            )?,
        })
    }

    pub fn collectors(&self) -> [Box<dyn Collector>; 5] {
        let Self { calls, share, state, tool_calls, skipped } = self.clone();
        [Box::new(calls), Box::new(share), Box::new(state), Box::new(tool_calls), Box::new(skipped)]
    }

    pub(super) fn count_call(&self, route: &str, kind: &str, side: Side, is_error: bool) {
        self.calls
            .with_label_values(&[route, kind, side.name(), if is_error { "error" } else { "ok" }])
            .inc();
    }

    pub(super) fn set_canary(&self, route: &str, phase: &Phase, share: Share) {
        self.share.with_label_values(&[route]).set(share.into());
        for state in Phase::NAMES {
            self.state.with_label_values(&[route, state]).set((state == phase.name()).into());
        }
    }

    /// Removes the series, so that an alert ends when its canary leaves the configuration.
    pub(super) fn reset_canaries(&self) {
        self.share.reset();
        self.state.reset();
    }
}
