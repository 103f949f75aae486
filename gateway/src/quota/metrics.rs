//! The metrics of budgets and their store.

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts};

use super::gauge::BudgetGauge;

#[derive(Clone)]
pub struct QuotaMetrics {
    pub(super) used: BudgetGauge,
    pub(super) alerts: IntCounterVec,
    pub(super) lost_webhooks: IntCounter,
    pub(super) without_redis: IntCounterVec,
    pub(super) unsaved: IntGauge,
}

impl Default for QuotaMetrics {
    fn default() -> Self {
        Self::new().expect("a metric's name and labels are valid")
    }
}

impl QuotaMetrics {
    fn new() -> prometheus::Result<Self> {
        Ok(Self {
            used: BudgetGauge::new()?,
            alerts: IntCounterVec::new(
                Opts::new("orkas_budget_alerts_total", "Budgets whose spend reached `alert_at`."),
                &["scope", "name", "unit", "per"],
            )?,
            lost_webhooks: IntCounter::new(
                "orkas_budget_webhook_failures_total",
                "Alerts that the webhook did not take.",
            )?,
            without_redis: IntCounterVec::new(
                Opts::new("orkas_calls_without_redis_total", "Calls decided while Redis did not answer."),
                &["outcome"],
            )?,
            unsaved: IntGauge::new(
                "orkas_usage_unsaved_requests",
                "Requests whose usage waits for Redis or the data folder to work again.",
            )?,
        })
    }

    pub fn collectors(&self) -> [Box<dyn Collector>; 5] {
        let Self { used, alerts, lost_webhooks, without_redis, unsaved } = self.clone();
        [
            Box::new(used),
            Box::new(alerts),
            Box::new(lost_webhooks),
            Box::new(without_redis),
            Box::new(unsaved),
        ]
    }
}
