//! A call's log lines. They hold no credential and no text of the request.

use std::time::Duration;

use orkas_gateway_core::failover::CallError;

use super::CallRecord;

pub fn attempt_failed(record: &CallRecord, error: &CallError) {
    let (status, cause) = match error {
        CallError::Provider(reply) => (
            Some(reply.status().as_u16()),
            record.delivery.provider_error.as_ref().map(|it| it.message.as_str()),
        ),
        CallError::Gateway(error) => (None, Some(error.message.as_str())),
    };
    tracing::debug!(request_id = record.id, target = record.delivery.target, status, cause, "attempt failed");
}

pub fn call_ended(record: &CallRecord, trace_id: Option<String>, elapsed: Duration) {
    let CallRecord { request, compression, delivery, outcome, .. } = record;
    let (compression, usage) = (compression.as_ref(), outcome.usage.as_ref());
    tracing::info!(
        request_id = record.id,
        trace_id,
        api = record.api_label(),
        status = record.status().as_u16(),
        key = record.key_name(),
        task = request.task,
        model = non_empty(&request.model),
        target = non_empty(&delivery.target),
        deployment = non_empty(&delivery.deployment),
        canary = request.is_canary.then_some(true),
        holdout = request.is_held_out,
        attempts = delivery.attempts,
        skipped = non_empty(&delivery.skipped),
        omitted = non_empty(&delivery.omitted),
        tokens_in = compression.map(|it| it.tokens_in.0),
        tokens_sent = compression.map(|it| it.tokens_sent.0),
        compression = compression.and_then(|it| non_empty(&it.stages)),
        memory = request.memory,
        input_tokens = usage.map(|usage| usage.input.0),
        output_tokens = usage.map(|usage| usage.output.0),
        cached_tokens = usage.map(|usage| usage.cached.0),
        cost_usd = outcome.cost.map(f64::from),
        unconfirmed_tokens = Some(outcome.unconfirmed_tokens.0).filter(|tokens| *tokens > 0),
        unconfirmed_usd = Some(f64::from(outcome.unconfirmed_cost)).filter(|usd| *usd > 0.0),
        duration_ms = elapsed.as_micros() as f64 / 1000.0,
        error = outcome.error.as_ref().map(|error| error.kind.code()),
        cause = outcome.error.as_ref().map(|error| error.message.as_str()),
        provider_error = delivery.provider_error.as_ref().and_then(|error| non_empty(&error.code)),
        provider_message = delivery.provider_error.as_ref().and_then(|error| non_empty(&error.message)),
        "request"
    );
}

fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
