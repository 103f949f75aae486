//! The one way to a model: a chat completion from the gateway, which retries and fails over by itself.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use orkas_shared::headers;
use orkas_shared::telemetry::TRACEPARENT;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, StatusCode, Url, redirect};
use serde_json::Value;

use super::request;
use crate::run::{Budget, Failure, FailureKind, ModelCall, Outcome, TraceContext, Usage};
use crate::tool::root_cause;

/// Not an `x-orkas-` name, since the gateway must pass it on to a daemon that stands as a provider.
pub const NESTING_HEADER: &str = "orkas-nesting";

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
/// For all the 429s of one call.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const MAX_CAUSE_CHARS: usize = 1000;

#[derive(Clone)]
pub struct GatewayClient {
    /// It sends the key, which a reload can replace in every clone.
    http: Arc<ArcSwap<Client>>,
    chat: Url,
    /// How many runs its calls are made within.
    nesting: u8,
    embeddings: Url,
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
        let http = Arc::new(ArcSwap::from_pointee(client_for(&chat, key)?));
        Ok(Self { http, nesting: 1, chat, embeddings })
    }

    pub fn take_key_of(&self, newer: &Self) {
        self.http.store(newer.http.load_full());
    }

    pub fn within(&self, trace: &TraceContext) -> Self {
        Self { nesting: trace.nesting.saturating_add(1), ..self.clone() }
    }

    /// Gives the assistant's message. The timeout does not run while a 429 is waited out.
    pub async fn chat(
        &self,
        call: &ModelCall,
        budget: &Budget,
        traceparent: &str,
        timeout: Option<Duration>,
    ) -> Outcome {
        let body = Bytes::from(request::body(call).to_string());
        let limits = [
            (headers::TASK_BUDGET, budget.task_tokens),
            (headers::OUTPUT_BUDGET, request::output_budget(call)),
        ];
        let mut patience = LONGEST_WAIT;
        loop {
            let mut request = self.http.load().post(self.chat.clone()).body(body.clone());
            request = request.header(headers::TASK, &*budget.task.0).header(TRACEPARENT, traceparent);
            request = request.header(NESTING_HEADER, u16::from(self.nesting));
            for (name, tokens) in limits.iter().filter_map(|(name, tokens)| Some((*name, (*tokens)?))) {
                request = request.header(name, tokens);
            }
            let reply = match self.send(request, timeout.unwrap_or(DEFAULT_TIMEOUT)).await {
                Ok(reply) => reply,
                Err(failure) => return Outcome { result: Err(failure), usage: Usage::default() },
            };
            let json = serde_json::from_slice(&reply.body).unwrap_or(Value::Null);
            match reply.wait(&json) {
                Some(wait) if wait <= patience => {
                    // Spread out, so that a fan-out does not come back all at once.
                    let wait = wait.mul_f64(1.0 + fastrand::f64() / 4.0);
                    patience = patience.saturating_sub(wait);
                    tokio::time::sleep(wait).await;
                }
                Some(_) => {
                    let mut failure = reply.failure(&json);
                    failure.cause += "; a call waits out rate limits for an hour at most";
                    return Outcome { result: Err(failure), usage: Usage::default() };
                }
                None => return reply.outcome(json, call),
            }
        }
    }

    /// Vectors in the order of `input`. It asks once.
    pub async fn embed(
        &self,
        model: &str,
        input: &[String],
        timeout: Duration,
    ) -> Result<Vec<Vec<f32>>, Failure> {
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
        let reply = self.send(self.http.load().post(self.embeddings.clone()).body(body), timeout).await?;
        if !reply.status.is_success() {
            return Err(reply.failure(&serde_json::from_slice(&reply.body).unwrap_or(Value::Null)));
        }
        let List { mut data } = serde_json::from_slice(&reply.body).map_err(|_| {
            Failure::new(FailureKind::Failed, "the gateway's answer is not a list of embeddings")
        })?;
        data.sort_by_key(|entry| entry.index);
        Ok(data.into_iter().map(|entry| entry.embedding).collect())
    }

    async fn send(&self, request: RequestBuilder, timeout: Duration) -> Result<Reply, Failure> {
        let exchange = async {
            let mut response = request.send().await?;
            let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
            Ok::<_, reqwest::Error>(Reply { status, headers, body: response.bytes().await? })
        };
        let reply = tokio::time::timeout(timeout, exchange).await.map_err(|_| {
            let timeout = humantime::format_duration(timeout);
            Failure::new(FailureKind::TimedOut, format!("the model did not answer within {timeout}"))
        })?;
        reply.map_err(|error| {
            let (place, cause) = (self.chat.origin().ascii_serialization(), root_cause(&error));
            let hint = if error.is_connect() { "; is orkas-gateway running there?" } else { "" };
            let cause = format!("the gateway at {place} did not answer: {cause}{hint}");
            Failure::new(FailureKind::Unavailable, cause)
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

    /// How long to wait before asking again, for a refusal that will pass.
    fn wait(&self, json: &Value) -> Option<Duration> {
        let is_final = is_out_of_budget(json) || self.header("x-should-retry") == Some("false");
        if self.status != StatusCode::TOO_MANY_REQUESTS || is_final {
            return None;
        }
        let until_date = || {
            let date = jiff::fmt::rfc2822::parse(self.header(RETRY_AFTER.as_str())?).ok()?;
            Some(date.timestamp().duration_since(jiff::Timestamp::now()).as_secs_f64())
        };
        let seconds = (self.number("retry-after-ms").map(|millis| millis / 1e3))
            .or_else(|| self.number(RETRY_AFTER.as_str()))
            .or_else(until_date)?;
        Some(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX).max(SHORTEST_WAIT))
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
        let failed = |cause| Err(Failure::new(FailureKind::Failed, cause));
        let message = json.pointer_mut("/choices/0/message").filter(|message| message.is_object());
        let result = match (unfinished, message) {
            (Some(cause), _) => failed(cause),
            (None, Some(message)) => Ok(message.take().into()),
            (None, None) => failed("the gateway's answer is not a chat completion"),
        };
        Outcome { result, usage }
    }

    fn failure(&self, json: &Value) -> Failure {
        let kind = match self.status.as_u16() {
            _ if is_out_of_budget(json) => FailureKind::BudgetSpent,
            // The model may be an agent, whose writes another call would repeat.
            _ if self.header("x-should-retry") == Some("false") => FailureKind::Refused,
            408 | 504 => FailureKind::TimedOut,
            409 | 429 | 500.. => FailureKind::Unavailable,
            _ => FailureKind::Refused,
        };
        let text = String::from_utf8_lossy(&self.body);
        let said = json["error"]["message"].as_str().unwrap_or(text.trim());
        let said: String = said.chars().take(MAX_CAUSE_CHARS).collect();
        Failure::new(kind, format!("the gateway answered {}: {said}", self.status.as_u16()))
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
pub fn client_for(url: &Url, key: Option<&str>) -> Result<Client, String> {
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
