//! Tells the operator that a budget is running out: in the log, in a metric and through a webhook.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{HeaderValue, Method, Request, header};
use orkas_gateway_core::budget::{Cap, Unit, Webhook};
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::failover::Timeouts;
use orkas_shared::telemetry::BoundedLabel;
use serde_json::json;

use super::claim::{BudgetScope, Claim};
use super::metrics::QuotaMetrics;
use crate::state::Background;
use crate::upstream::{self, Clients};

const TIMEOUTS: Timeouts = Timeouts { first_byte: Duration::from_secs(5), idle: Duration::from_secs(5) };
const RETRY_DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(4)];

/// How much of a budget is spent after a call was charged.
#[derive(Clone, Copy, Debug)]
pub struct BudgetLevel {
    pub scope: BudgetScope,
    pub cap: Cap,
    pub spent: u64,
}

pub struct Alerter {
    background: Background,
    metrics: QuotaMetrics,
    names: BoundedLabel,
    clients: Arc<LazyLock<Clients>>,
}

impl Alerter {
    pub fn new(background: Background, metrics: QuotaMetrics) -> Self {
        let clients = Arc::new(LazyLock::<Clients>::new(Clients::from_environment));
        Self { background, metrics, names: BoundedLabel::default(), clients }
    }

    /// `claim` is the call whose charge triggered the alert.
    pub fn alert(&self, claim: &Claim, BudgetLevel { scope, cap, spent }: BudgetLevel) {
        let (scope_name, name) = (scope.name(), claim.owner(scope));
        let (unit, per) = (cap.unit.name(), cap.per.name());
        let budget = claim.budget_name(scope, cap.per);
        let text = format!("{budget} has used {} of {}", cap.unit.show(spent), cap.unit.show(cap.limit));
        tracing::warn!(scope = scope_name, name, unit, per, cause = text, "budget alert");
        self.metrics.alerts.with_label_values(&[scope_name, self.names.admit(name), unit, per]).inc();

        let Some(webhook) = claim.settings.alert_webhook.clone() else { return };
        let [limit, spent] = [cap.limit, spent].map(|count| match cap.unit {
            Unit::Tokens => json!(count),
            Unit::Usd => json!(NanoUsd(count)),
        });
        let body = json!({
            "type": "budget_alert", "text": text, "scope": scope_name, "name": name,
            "unit": unit, "per": per, "limit": limit, "spent": spent,
        });
        let (clients, lost) = (self.clients.clone(), self.metrics.lost_webhooks.clone());
        self.background.spawn(async move {
            if let Err(cause) = post(&webhook, &clients, body.to_string()).await {
                tracing::error!(cause, "the webhook did not take a budget alert");
                lost.inc();
            }
        });
    }
}

async fn post(webhook: &Webhook, clients: &Clients, body: String) -> Result<(), String> {
    let mut failure = String::new();
    for wait in RETRY_DELAYS {
        tokio::time::sleep(wait).await;
        let mut request = Request::new(body.clone().into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = webhook.0.clone();
        request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        failure = match upstream::fetch(clients, request, TIMEOUTS).await {
            Ok(reply) if reply.status().is_success() => return Ok(()),
            Ok(reply) => format!("it answered {}", reply.status()),
            Err(error) => error.message,
        };
    }
    Err(failure)
}
