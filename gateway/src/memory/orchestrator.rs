//! The two calls that the gateway makes to a route's orchestrator.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::route::{MemorySettings, Orchestrator};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::UserTurn;
use crate::upstream::{self, Clients};

const RECORD_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("{}", .0.message.replace("provider", "orchestrator"))]
    Transport(GatewayError),
    /// The reply's message is left out, since it may quote the prompt.
    #[error("the orchestrator answered {0}")]
    Status(StatusCode),
    #[error("the reply is not an orchestrator's")]
    InvalidReply,
    #[error("too many records wait for the orchestrator")]
    QueueFull,
}

/// What is added to the user's message.
#[derive(Default, Serialize, Deserialize)]
pub struct MemoryNote {
    /// Empty if nothing was recalled.
    pub text: String,
    pub count: usize,
}

/// The caller sets the deadline.
pub async fn recall(
    orchestrator: &Orchestrator,
    clients: &Clients,
    scope: &str,
    session: Option<&str>,
    turn: &UserTurn,
) -> Result<MemoryNote, MemoryError> {
    let MemorySettings { budget, k, .. } = orchestrator.settings;
    let request =
        json!({"query": turn.text, "known": turn.known, "session": session, "budget": budget, "k": k});
    let reply = post(orchestrator, clients, scope, "recall", &request).await?;
    serde_json::from_slice(&reply).map_err(|_| MemoryError::InvalidReply)
}

pub async fn record(
    orchestrator: &Orchestrator,
    clients: &Clients,
    scope: &str,
    turns: &Value,
) -> Result<(), MemoryError> {
    let sent = tokio::time::timeout(RECORD_TIMEOUT, post(orchestrator, clients, scope, "turns", turns)).await;
    sent.map_err(|_| MemoryError::Timeout(RECORD_TIMEOUT))?.map(drop)
}

async fn post(
    orchestrator: &Orchestrator,
    clients: &Clients,
    scope: &str,
    verb: &str,
    body: &Value,
) -> Result<Bytes, MemoryError> {
    let path = format!("/v1/memory/{}/{verb}", utf8_percent_encode(scope, NON_ALPHANUMERIC));
    let url = orchestrator.address.url(None, &path, None).map_err(MemoryError::Transport)?;
    let mut headers = HeaderMap::from_iter(orchestrator.bearer.clone().map(|it| (header::AUTHORIZATION, it)));
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let request = upstream::request(Method::POST, url, headers, body.to_string().into());
    let reply =
        upstream::fetch(clients, request, Timeouts::default()).await.map_err(MemoryError::Transport)?;
    if reply.status().is_success() { Ok(reply.into_body()) } else { Err(MemoryError::Status(reply.status())) }
}
