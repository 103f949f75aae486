//! The metrics of budgets and their store.

use std::sync::Arc;

use orkas_shared::telemetry::BoundedLabel;
use prometheus::core::Collector;
use prometheus::{CounterVec, IntCounter, IntCounterVec, IntGauge, Opts};

use super::gauge::BudgetGauge;
use crate::usage::Totals;

#[derive(Clone)]
pub struct QuotaMetrics {
    pub(super) used: BudgetGauge,
    pub(super) alerts: IntCounterVec,
    pub(super) lost_webhooks: IntCounter,
    pub(super) without_redis: IntCounterVec,
    pub(super) unsaved: IntGauge,
    pub(super) redis_restores: IntCounter,
    unconfirmed_tokens: IntCounterVec,
    unconfirmed_cost: CounterVec,
    keys: Arc<BoundedLabel>,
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
            redis_restores: IntCounter::new(
                "orkas_redis_restores_total",
                "Times that spend was written back to a Redis that had lost data.",
            )?,
            unconfirmed_tokens: IntCounterVec::new(
                Opts::new(
                    "orkas_unconfirmed_tokens_total",
                    "Tokens charged for attempts with an unknown outcome.",
                ),
                &["key"],
            )?,
            unconfirmed_cost: CounterVec::new(
                Opts::new("orkas_unconfirmed_cost_usd_total", "What those tokens may cost."),
                &["key"],
            )?,
            keys: Arc::default(),
        })
    }

    pub(super) fn count_unconfirmed(&self, key: &str, totals: Totals) {
        if totals.unconfirmed_tokens.0 > 0 {
            let labels = [self.keys.admit(key)];
            self.unconfirmed_tokens.with_label_values(&labels).inc_by(totals.unconfirmed_tokens.0);
            self.unconfirmed_cost.with_label_values(&labels).inc_by(totals.unconfirmed_cost.into());
        }
    }

    pub fn collectors(&self) -> [Box<dyn Collector>; 8] {
        let all = self.clone();
        [
            Box::new(all.used),
            Box::new(all.alerts),
            Box::new(all.lost_webhooks),
            Box::new(all.without_redis),
            Box::new(all.unsaved),
            Box::new(all.redis_restores),
            Box::new(all.unconfirmed_tokens),
            Box::new(all.unconfirmed_cost),
        ]
    }
}
