//! A request's span and those of its attempts, named by OpenTelemetry's `gen_ai` conventions.
//!
//! Only the last attempt carries `gen_ai.usage`, so a backend that sums a trace counts each token once.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request};
use orkas_shared::telemetry::{self, Span, SpanIdentity, SpanKind, TRACEPARENT};
use orkas_shared::tokens::Tokens;

use super::Report;
use orkas_gateway_core::failover::{AttemptError, CallError};
use orkas_gateway_core::provider::Target;
use orkas_gateway_core::usage::Usage;

const MAX_CAPTURED_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct Trace {
    /// The attempt that is running, or that answered. Declared first, so that it ends first.
    attempt: Span,
    request: Span,
    /// The API that an errand calls, since its report is named for its purpose.
    errand_api: Option<&'static str>,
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
    pub fn of_errand(headers: &HeaderMap, api: &'static str) -> Self {
        Self { request: span_under(SpanKind::Internal, headers), errand_api: Some(api), ..Self::default() }
    }

    pub fn propagate(&self, to_provider: &mut HeaderMap) {
        propagate(&self.attempt, to_provider);
    }

    pub(super) fn id(&self) -> Option<String> {
        self.request.identity().map(SpanIdentity::trace_id)
    }

    pub(super) fn capture(&mut self, body: &[u8]) {
        if self.request.is_recording() && telemetry::captures_content() {
            let start = String::from_utf8_lossy(&body[..body.len().min(MAX_CAPTURED_BYTES)]);
            self.request.set("orkas.request.body", start.into_owned());
        }
    }

    pub(super) fn attempt_began(&mut self, api: &'static str, label: &str, target: &Target) {
        if !self.request.is_recording() {
            return;
        }
        let (provider, model) = label.split_once('/').unwrap_or((label, ""));
        let operation = operation(self.errand_api.unwrap_or(api));
        self.attempt = self.request.child(format_args!("{operation} {model}"), SpanKind::Client);
        self.attempt.set("gen_ai.operation.name", operation);
        self.attempt.set("gen_ai.provider.name", provider.to_owned());
        self.attempt.set("gen_ai.request.model", model.to_owned());
        if let Some(deployment) = target.provider.deployment() {
            self.attempt.set("orkas.deployment", deployment.to_owned());
        }
    }

    pub(super) fn stream_began(&mut self, waited: Duration) {
        self.request.set("orkas.time_to_first_token", waited.as_secs_f64());
    }

    pub(super) fn attempt_failed(&mut self, failure: &AttemptError) {
        let mut attempt = std::mem::take(&mut self.attempt);
        match &failure.error {
            CallError::Provider(reply) => attempt.fail(reply.status().as_str()),
            CallError::Gateway(refusal) => attempt.fail(refusal.kind.code()),
        }
    }
}

impl Report {
    pub(super) fn describe_spans(&mut self, usage: Option<Usage>) {
        let Trace { request, attempt, .. } = &mut self.trace;
        if !request.is_recording() {
            return;
        }
        request.rename(format_args!("orkas {}", self.api));
        request.set("http.response.status_code", i64::from(self.status.as_u16()));
        request.set("orkas.attempts", i64::from(self.attempts));
        let texts = [
            ("orkas.request_id", Some(&self.id)),
            ("orkas.key", self.key.as_ref().map(|key| &key.name)),
            ("orkas.task", self.task.as_ref()),
            ("orkas.model", Some(&self.model)),
            ("orkas.route", self.route.as_ref().map(|route| &route.name)),
            ("orkas.target", Some(&self.target)),
            ("orkas.compression", Some(&self.stages)),
        ];
        for (name, text) in texts {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                request.set(name, text.clone());
            }
        }
        if let Some((tokens_in, sent)) = self.tokens {
            request.set("orkas.tokens_in", count(tokens_in));
            request.set("orkas.tokens_sent", count(sent));
        }
        if let Some(cost) = self.cost {
            request.set("orkas.cost_usd", f64::from(cost));
        }

        if let Some(usage) = usage {
            attempt.set("gen_ai.usage.input_tokens", count(usage.input));
            attempt.set("gen_ai.usage.output_tokens", count(usage.output));
            attempt.set("gen_ai.usage.cache_read.input_tokens", count(usage.cached));
            attempt.set("gen_ai.usage.cache_creation.input_tokens", count(usage.cache_write));
        }
        let code = self.refusal.as_ref().map(|refusal| refusal.kind.code());
        // By the conventions, a 4xx is the client's error and not the server's.
        if self.status.is_server_error() {
            request.fail(code.unwrap_or(self.status.as_str()));
            attempt.fail(code.unwrap_or(self.status.as_str()));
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
