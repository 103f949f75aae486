//! How full each key's and team's budget was when this replica last billed a call to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;
use orkas_gateway_core::budget::Period;
use orkas_shared::telemetry::BoundedLabel;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts};

use super::alert::BudgetLevel;
use super::claim::Claim;

#[derive(Clone)]
pub struct BudgetGauge {
    used: GaugeVec,
    names: Arc<BoundedLabel>,
    /// When ended periods were last removed, in Unix seconds.
    rolled_at: Arc<AtomicI64>,
}

impl BudgetGauge {
    pub fn new() -> prometheus::Result<Self> {
        let opts = Opts::new("orkas_budget_used_ratio", "The share of a budget that is spent.");
        let used = GaugeVec::new(opts, &["scope", "name", "unit", "per"])?;
        Ok(Self { used, names: Arc::default(), rolled_at: Arc::default() })
    }

    pub fn show(&self, claim: &Claim, BudgetLevel { scope, cap, spent }: BudgetLevel) {
        self.roll(Timestamp::now());
        let labels = [scope.name(), self.names.admit(claim.owner(scope)), cap.unit.name(), cap.per.name()];
        self.used.with_label_values(&labels).set(spent as f64 / cap.limit.max(1) as f64);
    }

    /// Forgets the periods that have ended, or an idle key would look spent for ever.
    fn roll(&self, now: Timestamp) {
        let then = Timestamp::from_second(self.rolled_at.load(Ordering::Relaxed)).unwrap_or_default();
        let has_ended = |per: Period| per.containing(then) < per.containing(now);
        if !has_ended(Period::Hour) {
            return;
        }
        self.rolled_at.store(now.as_second(), Ordering::Relaxed);
        for series in self.used.collect().iter().flat_map(MetricFamily::get_metric) {
            let labels: std::collections::HashMap<_, _> =
                series.get_label().iter().map(|label| (label.name(), label.value())).collect();
            if Period::ALL.into_iter().any(|per| labels.get("per") == Some(&per.name()) && has_ended(per)) {
                // Another thread may have removed it.
                let _ = self.used.remove(&labels);
            }
        }
    }
}

impl Collector for BudgetGauge {
    fn desc(&self) -> Vec<&Desc> {
        self.used.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.roll(Timestamp::now());
        self.used.collect()
    }
}

#[test]
fn only_the_periods_that_ended_are_forgotten() {
    let gauge = BudgetGauge::new().unwrap();
    gauge.roll("2030-01-15T23:59:00Z".parse().unwrap());
    for per in Period::ALL {
        gauge.used.with_label_values(&["key", "ann", "usd", per.name()]).set(1.0);
    }

    gauge.roll("2030-01-16T00:01:00Z".parse().unwrap());

    let left = Period::ALL.map(|per| gauge.used.with_label_values(&["key", "ann", "usd", per.name()]).get());
    assert_eq!(left, [0.0, 0.0, 1.0, 1.0]);
}
