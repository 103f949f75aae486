//! Formats a finished run as a chat completion, a stream of chunks, or an error.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use orkas_core::run::{RunError, RunErrorKind, RunId, RunView, Usage};
use serde_json::{Value, json};

use super::RunResultFuture;
use crate::api::ApiError;

const KEEP_ALIVE: Duration = Duration::from_secs(10);

pub struct Completion {
    id: String,
    model: String,
    created: i64,
}

impl Completion {
    pub fn new(run: &RunId, model: String) -> Self {
        Self { id: format!("chatcmpl-{run}"), model, created: jiff::Timestamp::now().as_second() }
    }

    pub fn response(&self, run: &RunView) -> Json<Value> {
        let message = json!({"role": "assistant", "content": content(&run.output), "refusal": null});
        let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"});
        let mut response = self.object("chat.completion", vec![choice]);
        response["usage"] = usage(run.usage);
        Json(response)
    }

    /// A stream that fails ends in an error event, never in `[DONE]`.
    pub fn stream(self, result: RunResultFuture, wants_usage: bool) -> impl IntoResponse {
        let opening = self.chunk(json!({"role": "assistant", "content": ""}), None);
        let rest = stream::once(async move {
            stream::iter(match result.await {
                Ok(run) => self.closing(&run, wants_usage),
                Err(error) => vec![json!(error).to_string()],
            })
        });
        let events = stream::iter([opening]).chain(rest.flatten());
        let events = events.map(|data| Ok::<_, std::convert::Infallible>(Event::default().data(data)));
        ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)))
    }

    fn closing(&self, run: &RunView, wants_usage: bool) -> Vec<String> {
        let text = self.chunk(json!({"content": content(&run.output)}), None);
        let mut chunks = vec![text, self.chunk(json!({}), Some("stop"))];
        if wants_usage {
            let mut last = self.object("chat.completion.chunk", Vec::new());
            last["usage"] = usage(run.usage);
            chunks.push(last.to_string());
        }
        chunks.push("[DONE]".into());
        chunks
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> String {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        self.object("chat.completion.chunk", vec![choice]).to_string()
    }

    fn object(&self, kind: &str, choices: Vec<Value>) -> Value {
        json!({"id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices})
    }
}

fn content(output: &Value) -> String {
    match output {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn usage(used: Usage) -> Value {
    json!({"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens, "total_tokens": used.tokens()})
}

pub fn api_error(run: &RunView, failure: &RunError) -> ApiError {
    let (status, code) = match failure.kind {
        RunErrorKind::BudgetSpent => (StatusCode::TOO_MANY_REQUESTS, "insufficient_quota"),
        RunErrorKind::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "run_timed_out"),
        RunErrorKind::Cancelled => (StatusCode::CONFLICT, "run_cancelled"),
        _ => (StatusCode::BAD_GATEWAY, "run_failed"),
    };
    ApiError::new(status, code, format!("run {}: {failure}", run.id))
}
