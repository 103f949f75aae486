//! A route's `memory:`, and the two calls that the gateway makes to the orchestrator that it names.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Turn;
use crate::upstream::{self, Clients};
use orkas_gateway_core::failover::Timeouts;
use orkas_gateway_core::provider::Address;
use orkas_gateway_core::settings::Secret;

const RECORD_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MemorySettings")]
pub struct Settings {
    /// The orchestrator, such as `http://127.0.0.1:6742`.
    url: String,
    /// One of its tokens, if it has any.
    token: Option<Secret>,
    /// How long a call waits for its memory before it goes on without.
    #[serde(default = "usual_timeout", with = "humantime_serde")]
    #[schemars(with = "orkas_gateway_core::settings::DurationSchema")]
    timeout: Duration,
    /// The most tokens that memory adds to a call. The default is the orchestrator's.
    budget: Option<u32>,
    /// The most items that are recalled. The default is the orchestrator's.
    k: Option<u8>,
    /// `false` only recalls.
    record: Option<bool>,
}

fn usual_timeout() -> Duration {
    Duration::from_millis(500)
}

/// What is added to the user's message.
#[derive(Default, Serialize, Deserialize)]
pub struct Note {
    /// Empty if nothing was recalled.
    pub text: String,
    pub count: usize,
}

#[derive(Debug)]
pub struct Orchestrator {
    address: Address,
    bearer: Option<HeaderValue>,
    settings: Settings,
}

impl Orchestrator {
    /// Fails with the field that is wrong.
    pub fn new(settings: &Settings) -> Result<Self, (&'static str, &'static str)> {
        if !(Duration::from_millis(1)..=Duration::from_mins(1)).contains(&settings.timeout) {
            return Err(("timeout", "must be between 1ms and 1m"));
        }
        if settings.k.is_some_and(|k| !(1..=100).contains(&k)) {
            return Err(("k", "must be from 1 to 100"));
        }
        if settings.budget.is_some_and(|budget| !(1..=100_000).contains(&budget)) {
            return Err(("budget", "must be from 1 to 100000"));
        }
        let bearer = settings.token.as_ref().map(|token| format!("Bearer {}", token.expose()).parse());
        let mut bearer: Option<HeaderValue> =
            bearer.transpose().map_err(|_| ("token", "has a character that a header cannot carry"))?;
        bearer.iter_mut().for_each(|value| value.set_sensitive(true));
        let root = settings.url.trim().trim_end_matches('/').trim_end_matches("/v1");
        Ok(Self {
            address: Address::parse(root).map_err(|cause| ("url", cause))?,
            bearer,
            settings: settings.clone(),
        })
    }

    pub fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    pub fn records(&self) -> bool {
        self.settings.record != Some(false)
    }

    /// It has no deadline of its own.
    pub async fn recall(
        &self,
        clients: &Clients,
        scope: &str,
        session: Option<&str>,
        turn: &Turn,
    ) -> Result<Note, String> {
        let Settings { budget, k, .. } = self.settings;
        let ask =
            json!({"query": turn.words, "known": turn.known, "session": session, "budget": budget, "k": k});
        let reply = self.post(clients, scope, "recall", &ask).await?;
        serde_json::from_slice(&reply).map_err(|_| "the reply is not an orchestrator's".to_owned())
    }

    pub async fn record(&self, clients: &Clients, scope: &str, turns: &Value) -> Result<(), String> {
        let sent = tokio::time::timeout(RECORD_PATIENCE, self.post(clients, scope, "turns", turns)).await;
        sent.map_err(|_| format!("no answer within {RECORD_PATIENCE:?}"))?.map(drop)
    }

    async fn post(&self, clients: &Clients, scope: &str, verb: &str, body: &Value) -> Result<Bytes, String> {
        let path = format!("/v1/memory/{}/{verb}", utf8_percent_encode(scope, NON_ALPHANUMERIC));
        let mut request = Request::new(body.to_string().into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.address.url(None, &path, None).map_err(|refusal| refusal.message)?;
        request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        request.headers_mut().extend(self.bearer.clone().map(|bearer| (header::AUTHORIZATION, bearer)));
        let reply = upstream::fetch(clients, request, Timeouts::default()).await;
        let reply = reply.map_err(|refusal| refusal.message.replace("provider", "orchestrator"))?;
        match reply.status() {
            status if status.is_success() => Ok(reply.into_body()),
            // Its words may quote the prompt.
            status => Err(format!("the orchestrator answered {status}")),
        }
    }
}
