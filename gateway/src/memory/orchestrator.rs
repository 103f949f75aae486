//! The two calls that the gateway makes to a route's orchestrator.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Turn;
use crate::upstream::{self, Clients};
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::route::{MemorySettings, Orchestrator};

const RECORD_PATIENCE: Duration = Duration::from_secs(5);

/// What is added to the user's message.
#[derive(Default, Serialize, Deserialize)]
pub struct Note {
    /// Empty if nothing was recalled.
    pub text: String,
    pub count: usize,
}

/// It has no deadline of its own.
pub async fn recall(
    orchestrator: &Orchestrator,
    clients: &Clients,
    scope: &str,
    session: Option<&str>,
    turn: &Turn,
) -> Result<Note, String> {
    let MemorySettings { budget, k, .. } = orchestrator.settings;
    let ask = json!({"query": turn.words, "known": turn.known, "session": session, "budget": budget, "k": k});
    let reply = post(orchestrator, clients, scope, "recall", &ask).await?;
    serde_json::from_slice(&reply).map_err(|_| "the reply is not an orchestrator's".to_owned())
}

pub async fn record(
    orchestrator: &Orchestrator,
    clients: &Clients,
    scope: &str,
    turns: &Value,
) -> Result<(), String> {
    let sent =
        tokio::time::timeout(RECORD_PATIENCE, post(orchestrator, clients, scope, "turns", turns)).await;
    sent.map_err(|_| format!("no answer within {RECORD_PATIENCE:?}"))?.map(drop)
}

async fn post(
    orchestrator: &Orchestrator,
    clients: &Clients,
    scope: &str,
    verb: &str,
    body: &Value,
) -> Result<Bytes, String> {
    let path = format!("/v1/memory/{}/{verb}", utf8_percent_encode(scope, NON_ALPHANUMERIC));
    let mut request = Request::new(body.to_string().into());
    *request.method_mut() = Method::POST;
    *request.uri_mut() = orchestrator.address.url(None, &path, None).map_err(|refusal| refusal.message)?;
    request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request.headers_mut().extend(orchestrator.bearer.clone().map(|bearer| (header::AUTHORIZATION, bearer)));
    let reply = upstream::fetch(clients, request, Timeouts::default()).await;
    let reply = reply.map_err(|refusal| refusal.message.replace("provider", "orchestrator"))?;
    match reply.status() {
        status if status.is_success() => Ok(reply.into_body()),
        // Its words may quote the prompt.
        status => Err(format!("the orchestrator answered {status}")),
    }
}
