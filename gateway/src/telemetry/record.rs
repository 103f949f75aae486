//! What happened to one call. Steps only write to it, and it does nothing by itself.

use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::key::Key;
use orkas_gateway_core::protocol::error_summary::ErrorSummary;
use orkas_gateway_core::provider::{Target, TargetRole};
use orkas_gateway_core::route::Route;
use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;

use crate::overload::Tenant;

/// The status that nginx logs for a client that hung up.
const CLIENT_CLOSED_REQUEST: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Client,
    Summary,
    /// No client waits for it, so it neither fills the gateway nor delays its stop.
    Shadow,
    /// What is left of a background response after its client has had the reply.
    Background,
}

pub struct CallRecord {
    pub id: String,
    pub kind: CallKind,
    pub began: Instant,
    pub request: RequestRecord,
    /// `None` for a call that was not counted.
    pub compression: Option<CompressionRecord>,
    pub delivery: DeliveryRecord,
    pub outcome: Outcome,
}

#[derive(Clone, Default)]
pub struct RequestRecord {
    pub api: &'static str,
    pub key: Option<Arc<Key>>,
    pub tenant: Tenant,
    pub task: Option<String>,
    pub model: String,
    pub route: Option<Arc<Route>>,
    pub is_canary: bool,
    /// `None` unless the route has a holdout.
    pub is_held_out: Option<bool>,
    /// What the reply's `x-orkas-memory` says.
    pub memory: Option<String>,
}

pub struct CompressionRecord {
    pub tokens_in: Tokens,
    pub tokens_sent: Tokens,
    pub stages: String,
}

#[derive(Default)]
pub struct DeliveryRecord {
    /// The target of the last attempt.
    pub target: String,
    pub deployment: String,
    pub attempts: u32,
    pub fell_back: bool,
    /// Whether a canary's call had to go to one of the route's own targets.
    pub used_standby: bool,
    /// The targets that could not express the request, each with its reason.
    pub skipped: String,
    /// The hints that the last attempt's translation left out.
    pub omitted: String,
    /// What the provider said about the last attempt that it failed.
    pub provider_error: Option<Box<ErrorSummary>>,
    /// Attempts that the provider may bill although it reported no usage.
    pub interrupted_attempts: u32,
}

#[derive(Default)]
pub struct Outcome {
    /// `None` if the client hung up.
    pub status: Option<StatusCode>,
    pub error: Option<GatewayError>,
    /// `None` for a call that ended before it had a reservation.
    pub usage: Option<Usage>,
    /// Known once the reply is whole, which for a stream is after its headers.
    pub cost: Option<NanoUsd>,
    /// What budgets were charged beyond `usage`, for attempts with an unknown outcome.
    pub unconfirmed_tokens: Tokens,
    pub unconfirmed_cost: NanoUsd,
}

/// Returns what `{:016x}` writes, without the cost of formatting.
pub fn hex_digits(number: u64) -> [u8; 16] {
    std::array::from_fn(|at| b"0123456789abcdef"[(number >> (60 - 4 * at)) as usize & 15])
}

impl CallRecord {
    pub fn new(kind: CallKind, api: &'static str) -> Self {
        Self {
            id: hex_digits(fastrand::u64(..)).map(char::from).iter().collect(),
            kind,
            began: Instant::now(),
            request: RequestRecord { api, ..RequestRecord::default() },
            compression: None,
            delivery: DeliveryRecord::default(),
            outcome: Outcome::default(),
        }
    }

    pub fn for_background(&self) -> Self {
        let (target, deployment) = (self.delivery.target.clone(), self.delivery.deployment.clone());
        Self {
            id: self.id.clone(),
            request: self.request.clone(),
            delivery: DeliveryRecord { target, deployment, ..DeliveryRecord::default() },
            outcome: Outcome { status: Some(StatusCode::OK), ..Outcome::default() },
            ..Self::new(CallKind::Background, self.request.api)
        }
    }

    /// The `api` of logs and metrics, which for the gateway's own calls is their purpose.
    pub fn api_label(&self) -> &'static str {
        match self.kind {
            CallKind::Client => self.request.api,
            CallKind::Summary => "summary",
            CallKind::Shadow => "shadow",
            CallKind::Background => "background",
        }
    }

    pub fn key_name(&self) -> Option<&str> {
        self.request.key.as_ref().map(|key| key.name.as_str())
    }

    pub fn route_name(&self) -> &str {
        self.request.route.as_ref().map_or("", |route| &route.name)
    }

    pub fn status(&self) -> StatusCode {
        self.outcome.status.unwrap_or(CLIENT_CLOSED_REQUEST)
    }
}

impl DeliveryRecord {
    pub fn add_attempt(&mut self, label: &str, target: &Target) {
        label.clone_into(&mut self.target);
        target.provider.deployment().unwrap_or_default().clone_into(&mut self.deployment);
        self.attempts += 1;
        self.fell_back = target.position > 0;
        self.used_standby |= target.role == TargetRole::Standby;
    }

    pub fn add_skip(&mut self, label: &str, reason: &str) {
        let note = format!("{label}: {reason}");
        // All the deployments of a target give the same reason.
        if !self.skipped.ends_with(&note) {
            self.skipped.extend([if self.skipped.is_empty() { "" } else { "; " }, &note]);
        }
    }
}

impl Outcome {
    pub fn set_error(&mut self, error: GatewayError) {
        self.status = Some(error.kind.status());
        self.error = Some(error);
    }
}
