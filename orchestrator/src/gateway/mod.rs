//! The gateway's client. Every model call goes through it, and the gateway handles providers' retries and failover.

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

use self::retry::{RetryPolicy, RetryReason};
use crate::error::root_cause;
use crate::in_flight::InFlight;

/// This is not an `x-orkas-` name, since the gateway must pass it on to a daemon that acts as a provider.
pub const NESTING_HEADER: &str = "orkas-nesting";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_CAUSE_CHARS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum GatewayClientError {
    #[error("the gateway {0:?} is not a URL such as http://127.0.0.1:6740/v1")]
    InvalidUrl(String),
    #[error("the gateway's key has a character that a header cannot carry")]
    InvalidKey,
    #[error("{}", root_cause(.0))]
    Build(#[from] reqwest::Error),
}

#[derive(Clone)]
pub struct GatewayClient {
    /// The client holds the key. It is shared, so that a reload replaces the key in every clone.
    http: Arc<ArcSwap<Client>>,
    chat: Url,
    /// The number of runs that this client's calls are nested in.
    nesting: u8,
    embeddings: Url,
    has_answered: Arc<AtomicBool>,
}

pub struct ChatOptions<'a> {
    pub budget: &'a RunBudget,
    pub traceparent: &'a str,
    /// The timeout of each attempt.
    pub timeout: Option<Duration>,
    /// The idempotency key. The model may be an agent, whose writes a second run would repeat.
    pub key: &'a str,
    pub in_flight: &'a InFlight,
}

struct GatewayReply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl GatewayClient {
    /// `base` ends in `/v1`. Nothing is sent until a model is called.
    pub fn new(base: &str, key: Option<&str>) -> Result<Self, GatewayClientError> {
        let url = |path| {
            let url = Url::parse(&format!("{}/{path}", base.trim_end_matches('/'))).ok();
            let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| GatewayClientError::InvalidUrl(base.to_owned()))
        };
        let (chat, embeddings) = (url("chat/completions")?, url("embeddings")?);
        let http = Arc::new(ArcSwap::from_pointee(http_client(&chat, key)?));
        Ok(Self { http, nesting: 1, chat, embeddings, has_answered: Arc::default() })
    }

    pub fn use_key_of(&self, newer: &Self) {
        self.http.store(newer.http.load_full());
    }

    pub fn nested_in(&self, trace: &TraceContext) -> Self {
        Self { nesting: trace.nesting.saturating_add(1), ..self.clone() }
    }

    /// Returns the assistant's message. Waits between attempts do not count toward the timeout.
    pub async fn chat(&self, call: &ModelCall, options: &ChatOptions<'_>) -> Outcome {
        let body = Bytes::from(request::body(call).to_string());
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let mut policy = RetryPolicy::new(timeout, self.has_answered.load(Ordering::Relaxed));
        let mut broke_off = false;
        loop {
            options.in_flight.set(true);
            let request = self.chat_request(call, options).body(body.clone());
            let (mut error, reason) = match self.send(request, timeout).await {
                Ok(reply) => {
                    let json = serde_json::from_slice(&reply.body).unwrap_or(Value::Null);
                    let Some(reason) = reply.retry_reason(&json) else { return reply.outcome(json, call) };
                    (reply.error(&json), Some(reason))
                }
                Err(unanswered) => unanswered,
            };
            broke_off |= matches!(reason, Some(RetryReason::Interrupted));
            let Some(wait) = reason.and_then(|reason| policy.next_delay(reason, fastrand::f64())) else {
                error.cause += reason.map_or("", RetryReason::limit_note);
                error.broke_off |= broke_off;
                return Outcome { result: Err(error), usage: Usage::default() };
            };
            options.in_flight.set(false);
            tokio::time::sleep(wait).await;
        }
    }

    fn chat_request(&self, call: &ModelCall, options: &ChatOptions) -> RequestBuilder {
        let mut request = (self.http.load().post(self.chat.clone()))
            .header(headers::TASK, &*options.budget.task.0)
            .header(headers::IDEMPOTENCY_KEY, options.key)
            .header(TRACEPARENT, options.traceparent)
            .header(NESTING_HEADER, u16::from(self.nesting));
        if let Some(tokens) = options.budget.task_tokens {
            request = request.header(headers::TASK_BUDGET, tokens);
        }
        // The gateway lowers this to the model's own maximum, and gives it the name that the provider knows.
        if let Some(tokens) = call.max_output_tokens {
            request = request.header(headers::OUTPUT_BUDGET, tokens);
        }
        request
    }

    /// Returns the vectors in the order of `input`. It does not retry.
    pub async fn embed(
        &self,
        model: &str,
        input: &[String],
        timeout: Duration,
    ) -> Result<Vec<Vec<f32>>, RunError> {
        #[derive(serde::Deserialize)]
        struct EmbeddingList {
            data: Vec<Embedding>,
        }
        #[derive(serde::Deserialize)]
        struct Embedding {
            index: Option<usize>,
            embedding: Vec<f32>,
        }

        let body = serde_json::json!({"model": model, "input": input}).to_string();
        let reply = self.send(self.http.load().post(self.embeddings.clone()).body(body), timeout).await;
        let reply = reply.map_err(|(error, _)| error)?;
        if !reply.status.is_success() {
            return Err(reply.error(&serde_json::from_slice(&reply.body).unwrap_or(Value::Null)));
        }
        let EmbeddingList { mut data } = serde_json::from_slice(&reply.body).map_err(|_| {
            RunError::new(RunErrorKind::Failed, "the gateway's answer is not a list of embeddings")
        })?;
        data.sort_by_key(|entry| entry.index);
        Ok(data.into_iter().map(|entry| entry.embedding).collect())
    }

    async fn send(
        &self,
        request: RequestBuilder,
        timeout: Duration,
    ) -> Result<GatewayReply, (RunError, Option<RetryReason>)> {
        let exchange = async {
            let mut response = request.send().await?;
            self.has_answered.store(true, Ordering::Relaxed);
            let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
            Ok::<_, reqwest::Error>(GatewayReply { status, headers, body: response.bytes().await? })
        };
        let reply = tokio::time::timeout(timeout, exchange).await.map_err(|_| {
            let timeout = humantime::format_duration(timeout);
            let cause = format!("the model did not answer within {timeout}");
            (RunError::new(RunErrorKind::TimedOut, cause), None)
        })?;
        reply.map_err(|error| {
            let (origin, cause) = (self.chat.origin().ascii_serialization(), root_cause(&error));
            let (hint, reason) = match error.is_connect() {
                true => ("; is orkas-gateway running there?", RetryReason::Unreachable),
                false => ("", RetryReason::Interrupted),
            };
            let cause = format!("the gateway at {origin} did not answer: {cause}{hint}");
            (RunError::new(RunErrorKind::Unavailable, cause), Some(reason))
        })
    }
}

impl GatewayReply {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.header(name)?.parse().ok()
    }

    /// Returns `None` unless the reply is a temporary error.
    fn retry_reason(&self, json: &Value) -> Option<RetryReason> {
        if is_out_of_budget(json) || self.header("x-should-retry") == Some("false") {
            return None;
        }
        // A gateway's own errors are JSON, and one that it relays names its request.
        let is_from_the_gateway = json.is_object() || self.headers.contains_key(headers::REQUEST_ID);
        match (self.status.as_u16(), self.retry_after()) {
            (429, Some(wait)) => Some(RetryReason::RateLimited(wait)),
            (503, Some(wait)) => Some(RetryReason::Overloaded(wait)),
            (502 | 503, _) if !is_from_the_gateway => Some(RetryReason::Unreachable),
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
        Some(wait.max(MIN_RETRY_DELAY))
    }

    fn outcome(&self, mut json: Value, call: &ModelCall) -> Outcome {
        if !self.status.is_success() {
            return Outcome { result: Err(self.error(&json)), usage: Usage::default() };
        }
        let usage = Usage {
            input_tokens: (json["usage"]["prompt_tokens"].as_u64())
                .or_else(|| self.header(headers::TOKENS_SENT)?.parse().ok())
                .unwrap_or_default(),
            output_tokens: json["usage"]["completion_tokens"].as_u64().unwrap_or_default(),
            nano_usd: self.number(headers::COST_USD).map_or(0, |usd| (usd * 1e9).round() as u64),
        };
        let early_stop_cause = early_stop_cause(&json["choices"][0], call);
        let failed = |cause| Err(RunError::new(RunErrorKind::Failed, cause));
        let message = json.pointer_mut("/choices/0/message").filter(|message| message.is_object());
        let result = match (early_stop_cause, message) {
            (Some(cause), _) => failed(cause),
            (None, Some(message)) => Ok(message.take().into()),
            (None, None) => failed("the gateway's answer is not a chat completion"),
        };
        Outcome { result, usage }
    }

    fn error(&self, json: &Value) -> RunError {
        let kind = match self.status.as_u16() {
            _ if is_out_of_budget(json) => RunErrorKind::BudgetSpent,
            // The model may be an agent, whose writes another call would repeat.
            _ if self.header("x-should-retry") == Some("false") => RunErrorKind::Refused,
            408 | 504 => RunErrorKind::TimedOut,
            409 | 429 | 500.. => RunErrorKind::Unavailable,
            _ => RunErrorKind::Refused,
        };
        let text = String::from_utf8_lossy(&self.body);
        let message = json["error"]["message"].as_str().unwrap_or(text.trim());
        let message: String = message.chars().take(MAX_CAUSE_CHARS).collect();
        let error = RunError::new(kind, format!("the gateway answered {}: {message}", self.status.as_u16()));
        RunError { broke_off: self.header(headers::INTERRUPTED) == Some("true"), ..error }
    }
}

fn is_out_of_budget(json: &Value) -> bool {
    // The gateway sends this as the code. OpenAI sends it as the type, with a code that names the limit.
    ["code", "type"].iter().any(|field| json["error"][field] == "insufficient_quota")
}

/// Returns the reason why an answer that stopped early is unusable, if it is.
fn early_stop_cause(choice: &Value, call: &ModelCall) -> Option<&'static str> {
    let calls_tools = !choice["message"]["tool_calls"][0].is_null();
    match choice["finish_reason"].as_str()? {
        "content_filter" => Some("the provider's content filter stopped the answer"),
        // Tool calls are validated anyway, and a truncated one is sent back to the model.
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

/// Builds a client that sends `key` as a bearer token and follows no redirects.
pub fn http_client(url: &Url, key: Option<&str>) -> Result<Client, GatewayClientError> {
    let mut defaults = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    if let Some(key) = key {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", key.trim()))
            .map_err(|_| GatewayClientError::InvalidKey)?;
        bearer.set_sensitive(true);
        defaults.insert(AUTHORIZATION, bearer);
    }
    let mut http = Client::builder()
        .default_headers(defaults)
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none());
    if url.scheme() == "http" {
        // Reading the system's certificates would be most of the program's start-up.
        http = http.tls_certs_only([]);
    }
    if matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
        http = http.no_proxy();
    }
    Ok(http.build()?)
}
