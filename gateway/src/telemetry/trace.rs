//! A request's span and those of its attempts, named by OpenTelemetry's `gen_ai` conventions.
//!
//! Only the last attempt carries `gen_ai.usage`, so a backend that sums a trace counts each token once.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request};
use orkas_gateway_core::failover::CallError;
use orkas_shared::telemetry::{self, Span, SpanIdentity, SpanKind, TRACEPARENT};
use orkas_shared::tokens::Tokens;

use super::CallRecord;

const MAX_CAPTURED_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Trace {
    /// The attempt that is running, or that answered. Declared first, so that it ends first.
    attempt: Span,
    request: Span,
}

impl Trace {
    /// Leaves its own `traceparent` in the headers, so that whatever is done for the request joins it.
    pub fn of_request<B>(incoming: &mut Request<B>) -> Self {
        let mut request = span_under(SpanKind::Server, incoming.headers());
        if request.is_recording() {
            request.set("http.request.method", incoming.method().to_string());
        }
        propagate(&request, incoming.headers_mut());
        Self { request, ..Self::default() }
    }

    /// For a call that the gateway makes by itself, on behalf of the request with these headers.
    pub fn of_internal_call(headers: &HeaderMap) -> Self {
        Self { request: span_under(SpanKind::Internal, headers), ..Self::default() }
    }

    pub fn id(&self) -> Option<String> {
        self.request.identity().map(SpanIdentity::trace_id)
    }

    pub fn capture(&mut self, body: &[u8]) {
        if self.request.is_recording() && telemetry::captures_content() {
            let start = String::from_utf8_lossy(&body[..body.len().min(MAX_CAPTURED_BYTES)]);
            self.request.set("orkas.request.body", start.into_owned());
        }
    }

    /// Starts the span of the record's last attempt, and names it in the headers that the provider gets.
    pub fn start_attempt(
        &mut self,
        CallRecord { request, delivery, .. }: &CallRecord,
        headers: &mut HeaderMap,
    ) {
        if !self.request.is_recording() {
            return;
        }
        let (provider, model) = delivery.target.split_once('/').unwrap_or((&delivery.target, ""));
        let operation = operation(request.api);
        self.attempt = self.request.child(format_args!("{operation} {model}"), SpanKind::Client);
        self.attempt.set("gen_ai.operation.name", operation);
        self.attempt.set("gen_ai.provider.name", provider.to_owned());
        self.attempt.set("gen_ai.request.model", model.to_owned());
        if !delivery.deployment.is_empty() {
            self.attempt.set("orkas.deployment", delivery.deployment.clone());
        }
        propagate(&self.attempt, headers);
    }

    pub fn set_time_to_first_token(&mut self, waited: Duration) {
        self.request.set("orkas.time_to_first_token", waited.as_secs_f64());
    }

    pub fn fail_attempt(&mut self, error: &CallError) {
        let mut attempt = std::mem::take(&mut self.attempt);
        match error {
            CallError::Provider(reply) => attempt.fail(reply.status().as_str()),
            CallError::Gateway(error) => attempt.fail(error.kind.code()),
        }
    }

    /// Sets the attributes of a call that has ended.
    pub fn describe(&mut self, record: &CallRecord) {
        let Self { request, attempt } = self;
        if !request.is_recording() {
            return;
        }
        let (CallRecord { compression, delivery, outcome, .. }, status) = (record, record.status());
        request.rename(format_args!("orkas {}", record.api_label()));
        request.set("http.response.status_code", i64::from(status.as_u16()));
        request.set("orkas.attempts", i64::from(delivery.attempts));
        let texts = [
            ("orkas.request_id", record.id.as_str()),
            ("orkas.key", record.key_name().unwrap_or_default()),
            ("orkas.task", record.request.task.as_deref().unwrap_or_default()),
            ("orkas.model", &record.request.model),
            ("orkas.route", record.route_name()),
            ("orkas.target", &delivery.target),
            ("orkas.compression", compression.as_ref().map_or("", |it| &it.stages)),
        ];
        for (name, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
            request.set(name, text.to_owned());
        }
        if let Some(compression) = compression {
            request.set("orkas.tokens_in", count(compression.tokens_in));
            request.set("orkas.tokens_sent", count(compression.tokens_sent));
        }
        if let Some(cost) = outcome.cost {
            request.set("orkas.cost_usd", f64::from(cost));
        }

        if let Some(usage) = outcome.usage {
            attempt.set("gen_ai.usage.input_tokens", count(usage.input));
            attempt.set("gen_ai.usage.output_tokens", count(usage.output));
            attempt.set("gen_ai.usage.cache_read.input_tokens", count(usage.cached));
            attempt.set("gen_ai.usage.cache_creation.input_tokens", count(usage.cache_write));
        }
        let code = outcome.error.as_ref().map(|error| error.kind.code());
        // By the conventions, a 4xx is the client's error and not the server's.
        if status.is_server_error() {
            request.fail(code.unwrap_or(status.as_str()));
            attempt.fail(code.unwrap_or(status.as_str()));
        } else if let Some(code) = code {
            request.set("orkas.refusal", code);
        }
    }
}

/// It gets its full name once the API is known.
fn span_under(kind: SpanKind, headers: &HeaderMap) -> Span {
    Span::start("orkas", kind, |header| headers.get(header)?.to_str().ok())
}

fn propagate(span: &Span, headers: &mut HeaderMap) {
    if let Some(Ok(value)) = span.identity().map(|identity| HeaderValue::try_from(identity.traceparent())) {
        // A map that is full goes on without it.
        let _ = headers.try_insert(TRACEPARENT, value);
    }
}

fn operation(api: &'static str) -> &'static str {
    match api {
        "messages" | "responses" => "chat",
        "completions" => "text_completion",
        other => other,
    }
}

fn count(tokens: Tokens) -> i64 {
    tokens.0.try_into().unwrap_or(i64::MAX)
}
