//! Tells the operator that a budget is running out: in the log, in a metric and through a webhook.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{HeaderValue, Method, Request, header};
use orkas_shared::telemetry::BoundedLabel;
use serde_json::json;

use super::claim::{Claim, Scope};
use super::metrics::Metrics;
use crate::state::Background;
use crate::upstream::{self, Clients};
use orkas_gateway_core::budget::Cap;
use orkas_gateway_core::budget::Unit;
use orkas_gateway_core::budget::Webhook;
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::failover::Timeouts;

const TIMEOUTS: Timeouts = Timeouts { first_byte: Duration::from_secs(5), idle: Duration::from_secs(5) };
const WAITS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(4)];

/// Where a budget stands after a bill.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub scope: Scope,
    pub cap: Cap,
    pub spent: u64,
}

pub struct Announcer {
    background: Background,
    metrics: Metrics,
    names: BoundedLabel,
    clients: Arc<LazyLock<Clients>>,
}

impl Announcer {
    pub fn new(background: Background, metrics: Metrics) -> Self {
        let clients = Arc::new(LazyLock::<Clients>::new(Clients::from_environment));
        Self { background, metrics, names: BoundedLabel::default(), clients }
    }

    /// `claim` is the call whose bill set off the alert.
    pub fn announce(&self, claim: &Claim, Reading { scope, cap, spent }: Reading) {
        let (whose, name) = (scope.name(), claim.owner(scope));
        let (unit, per) = (cap.unit.name(), cap.per.name());
        let budget = claim.name_of(scope, cap.per);
        let text = format!("{budget} has used {} of {}", cap.unit.show(spent), cap.unit.show(cap.limit));
        tracing::warn!(scope = whose, name, unit, per, cause = text, "budget alert");
        self.metrics.alerts.with_label_values(&[whose, self.names.admit(name), unit, per]).inc();

        let Some(webhook) = claim.settings.alert_webhook.clone() else { return };
        let [limit, spent] = [cap.limit, spent].map(|count| match cap.unit {
            Unit::Tokens => json!(count),
            Unit::Usd => json!(NanoUsd(count)),
        });
        let body = json!({
            "type": "budget_alert", "text": text, "scope": whose, "name": name,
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
    for wait in WAITS {
        tokio::time::sleep(wait).await;
        let mut request = Request::new(body.clone().into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = webhook.0.clone();
        request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        failure = match upstream::fetch(clients, request, TIMEOUTS).await {
            Ok(reply) if reply.status().is_success() => return Ok(()),
            Ok(reply) => format!("it answered {}", reply.status()),
            Err(refusal) => refusal.message,
        };
    }
    Err(failure)
}
