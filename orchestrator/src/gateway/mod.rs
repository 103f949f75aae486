//! The one way to a model: a chat completion from the gateway, which retries and fails over by itself.

mod request;
mod retry;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwap;
use bytes::Bytes;
use orkas_core::run::{ModelCall, Outcome, RunBudget, RunError, RunErrorKind, TraceContext, Usage};
use orkas_shared::headers;
use orkas_shared::retry_after::retry_after;
use orkas_shared::telemetry::TRACEPARENT;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, StatusCode, Url, redirect};
use serde_json::Value;

use self::retry::{Patience, Setback};
use crate::error::root_cause;
use crate::in_flight::InFlight;

/// Not an `x-orkas-` name, since the gateway must pass it on to a daemon that stands as a provider.
pub const NESTING_HEADER: &str = "orkas-nesting";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
const MAX_CAUSE_CHARS: usize = 1000;
/// The gateway's code for this also stands for a provider that was never reached, so only its words tell.
const PROVIDER_BROKE_OFF: &str = "the provider's reply broke off";

#[derive(Clone)]
pub struct GatewayClient {
    /// It sends the key, which a reload can replace in every clone.
    http: Arc<ArcSwap<Client>>,
    chat: Url,
    /// How many runs its calls are made within.
    nesting: u8,
    embeddings: Url,
    has_answered: Arc<AtomicBool>,
}

/// How one chat completion is asked for.
pub struct ChatOptions<'a> {
    pub budget: &'a RunBudget,
    pub traceparent: &'a str,
    /// For each try.
    pub timeout: Option<Duration>,
    /// The idempotency key. The model may be an agent, whose writes a second run would repeat.
    pub key: &'a str,
    pub in_flight: &'a InFlight,
}

struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl GatewayClient {
    /// `base` ends in `/v1`. Nothing is sent until a model is called.
    pub fn new(base: &str, key: Option<&str>) -> Result<Self, String> {
        let chat = Url::parse(&format!("{}/chat/completions", base.trim_end_matches('/')))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| format!("the gateway {base:?} is not a URL such as http://127.0.0.1:6740/v1"))?;
        let embeddings = chat.join("../embeddings").map_err(|error| error.to_string())?;
        let http = Arc::new(ArcSwap::from_pointee(http_client(&chat, key)?));
        Ok(Self { http, nesting: 1, chat, embeddings, has_answered: Arc::default() })
    }

    pub fn use_key_of(&self, newer: &Self) {
        self.http.store(newer.http.load_full());
    }

    pub fn within(&self, trace: &TraceContext) -> Self {
        Self { nesting: trace.nesting.saturating_add(1), ..self.clone() }
    }

    /// Gives the assistant's message. The timeout does not run between tries.
    pub async fn chat(&self, call: &ModelCall, sending: &ChatOptions<'_>) -> Outcome {
        let body = Bytes::from(request::body(call).to_string());
        let timeout = sending.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let mut patience = Patience::new(timeout, self.has_answered.load(Ordering::Relaxed));
        let mut broke_off = false;
        loop {
            sending.in_flight.set(true);
            let request = self.chat_request(call, sending).body(body.clone());
            let (mut failure, setback) = match self.send(request, timeout).await {
                Ok(reply) => {
                    let json = serde_json::from_slice(&reply.body).unwrap_or(Value::Null);
                    let Some(setback) = reply.setback(&json) else { return reply.outcome(json, call) };
                    (reply.failure(&json), Some(setback))
                }
                Err(unanswered) => unanswered,
            };
            broke_off |= matches!(setback, Some(Setback::BrokenOff));
            match setback.map_or(Err(""), |setback| patience.wait_after(setback, fastrand::f64())) {
                Ok(wait) => {
                    sending.in_flight.set(false);
                    tokio::time::sleep(wait).await;
                }
                Err(limit) => {
                    failure.cause += limit;
                    failure.broke_off |= broke_off;
                    return Outcome { result: Err(failure), usage: Usage::default() };
                }
            }
        }
    }

    fn chat_request(&self, call: &ModelCall, sending: &ChatOptions) -> RequestBuilder {
        let mut request = (self.http.load().post(self.chat.clone()))
            .header(headers::TASK, &*sending.budget.task.0)
            .header(headers::IDEMPOTENCY_KEY, sending.key)
            .header(TRACEPARENT, sending.traceparent)
            .header(NESTING_HEADER, u16::from(self.nesting));
        if let Some(tokens) = sending.budget.task_tokens {
            request = request.header(headers::TASK_BUDGET, tokens);
        }
        // The gateway lowers this to the model's own maximum, and gives it the name that the provider knows.
        if let Some(tokens) = call.max_output_tokens {
            request = request.header(headers::OUTPUT_BUDGET, tokens);
        }
        request
    }

    /// Vectors in the order of `input`. It asks once.
    pub async fn embed(
        &self,
        model: &str,
        input: &[String],
        timeout: Duration,
    ) -> Result<Vec<Vec<f32>>, RunError> {
        #[derive(serde::Deserialize)]
        struct List {
            data: Vec<Entry>,
        }
        #[derive(serde::Deserialize)]
        struct Entry {
            index: Option<usize>,
            embedding: Vec<f32>,
        }

        let body = serde_json::json!({"model": model, "input": input}).to_string();
        let reply = self.send(self.http.load().post(self.embeddings.clone()).body(body), timeout).await;
        let reply = reply.map_err(|(failure, _)| failure)?;
        if !reply.status.is_success() {
            return Err(reply.failure(&serde_json::from_slice(&reply.body).unwrap_or(Value::Null)));
        }
        let List { mut data } = serde_json::from_slice(&reply.body).map_err(|_| {
            RunError::new(RunErrorKind::Failed, "the gateway's answer is not a list of embeddings")
        })?;
        data.sort_by_key(|entry| entry.index);
        Ok(data.into_iter().map(|entry| entry.embedding).collect())
    }

    async fn send(
        &self,
        request: RequestBuilder,
        timeout: Duration,
    ) -> Result<Reply, (RunError, Option<Setback>)> {
        let exchange = async {
            let mut response = request.send().await?;
            self.has_answered.store(true, Ordering::Relaxed);
            let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
            Ok::<_, reqwest::Error>(Reply { status, headers, body: response.bytes().await? })
        };
        let reply = tokio::time::timeout(timeout, exchange).await.map_err(|_| {
            let timeout = humantime::format_duration(timeout);
            (
                RunError::new(RunErrorKind::TimedOut, format!("the model did not answer within {timeout}")),
                None,
            )
        })?;
        reply.map_err(|error| {
            let (place, cause) = (self.chat.origin().ascii_serialization(), root_cause(&error));
            let (hint, setback) = match error.is_connect() {
                true => ("; is orkas-gateway running there?", Setback::Unreachable),
                false => ("", Setback::BrokenOff),
            };
            let cause = format!("the gateway at {place} did not answer: {cause}{hint}");
            (RunError::new(RunErrorKind::Unavailable, cause), Some(setback))
        })
    }
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.header(name)?.parse().ok()
    }

    /// `None` unless this is a refusal that will pass.
    fn setback(&self, json: &Value) -> Option<Setback> {
        if is_out_of_budget(json) || self.header("x-should-retry") == Some("false") {
            return None;
        }
        // A gateway's own errors are JSON, and one that it relays names its request.
        let is_from_the_gateway = json.is_object() || self.headers.contains_key(headers::REQUEST_ID);
        match (self.status.as_u16(), self.retry_after()) {
            (429, Some(wait)) => Some(Setback::RateLimited(wait)),
            (503, Some(wait)) => Some(Setback::Overloaded(wait)),
            (502 | 503, _) if !is_from_the_gateway => Some(Setback::Unreachable),
            _ => None,
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        let wait = retry_after(&self.headers, SystemTime::now()).or_else(|| {
            // The header is there, but its wait is too long for a `Duration` or has passed already.
            let is_too_long =
                self.header(RETRY_AFTER.as_str())?.parse().is_ok_and(|seconds: f64| seconds > 0.0);
            Some(if is_too_long { Duration::MAX } else { Duration::ZERO })
        })?;
        Some(wait.max(SHORTEST_WAIT))
    }

    fn outcome(&self, mut json: Value, call: &ModelCall) -> Outcome {
        if !self.status.is_success() {
            return Outcome { result: Err(self.failure(&json)), usage: Usage::default() };
        }
        let usage = Usage {
            input_tokens: (json["usage"]["prompt_tokens"].as_u64())
                .or_else(|| self.header(headers::TOKENS_SENT)?.parse().ok())
                .unwrap_or_default(),
            output_tokens: json["usage"]["completion_tokens"].as_u64().unwrap_or_default(),
            nano_usd: self.number(headers::COST_USD).map_or(0, |usd| (usd * 1e9).round() as u64),
        };
        let unfinished = unfinished(&json["choices"][0], call);
        let failed = |cause| Err(RunError::new(RunErrorKind::Failed, cause));
        let message = json.pointer_mut("/choices/0/message").filter(|message| message.is_object());
        let result = match (unfinished, message) {
            (Some(cause), _) => failed(cause),
            (None, Some(message)) => Ok(message.take().into()),
            (None, None) => failed("the gateway's answer is not a chat completion"),
        };
        Outcome { result, usage }
    }

    fn failure(&self, json: &Value) -> RunError {
        let kind = match self.status.as_u16() {
            _ if is_out_of_budget(json) => RunErrorKind::BudgetSpent,
            // The model may be an agent, whose writes another call would repeat.
            _ if self.header("x-should-retry") == Some("false") => RunErrorKind::Refused,
            408 | 504 => RunErrorKind::TimedOut,
            409 | 429 | 500.. => RunErrorKind::Unavailable,
            _ => RunErrorKind::Refused,
        };
        let text = String::from_utf8_lossy(&self.body);
        let said = json["error"]["message"].as_str().unwrap_or(text.trim());
        let said: String = said.chars().take(MAX_CAUSE_CHARS).collect();
        let failure = RunError::new(kind, format!("the gateway answered {}: {said}", self.status.as_u16()));
        RunError { broke_off: said.contains(PROVIDER_BROKE_OFF), ..failure }
    }
}

fn is_out_of_budget(json: &Value) -> bool {
    // OpenAI's own has this type, and a code that says which limit it was.
    ["code", "type"].iter().any(|field| json["error"][field] == "insufficient_quota")
}

/// Why an answer that stopped early will not do.
fn unfinished(choice: &Value, call: &ModelCall) -> Option<&'static str> {
    let calls_tools = !choice["message"]["tool_calls"][0].is_null();
    match choice["finish_reason"].as_str()? {
        "content_filter" => Some("the provider's content filter stopped the answer"),
        // A call that the model chose is checked anyway, and a broken one goes back to it.
        "length" if calls_tools && call.force.is_none() => None,
        "length" if !calls_tools && choice["message"]["content"].as_str().is_none_or(str::is_empty) => {
            Some("the model reached its output limit before it wrote anything")
        }
        "length" if !call.allow_truncated => Some(
            "the model's answer was cut short by its output limit; raise `max_tokens` or the budget, \
             or give a model node `allow_truncated: true`",
        ),
        _ => None,
    }
}

/// A client that sends `key`, and follows no redirect.
pub fn http_client(url: &Url, key: Option<&str>) -> Result<Client, String> {
    let mut always = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    if let Some(key) = key {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", key.trim()))
            .map_err(|_| "the gateway's key has a character that a header cannot carry")?;
        bearer.set_sensitive(true);
        always.insert(AUTHORIZATION, bearer);
    }
    let mut http = Client::builder()
        .default_headers(always)
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none());
    if url.scheme() == "http" {
        // Reading the system's certificates would be most of the program's start-up.
        http = http.tls_certs_only([]);
    }
    if matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
        http = http.no_proxy();
    }
    http.build().map_err(|error| root_cause(&error))
}
