//! Calls the consolidation model. Any error is logged, and the caller falls back to rules.

use std::time::Duration;

use orkas_core::run::{ModelCall, RunBudget, RunId, Slot, TraceContext};
use orkas_shared::headers::RETRY_KEY_PREFIX;
use serde_json::json;
use tokio::time::Instant;

use super::prompt::Prompt;
use crate::gateway::{ChatOptions, GatewayClient};
use crate::id::new_run_id;
use crate::in_flight::InFlight;

const MAX_OUTPUT_TOKENS: u64 = 4096;

/// Makes the calls for one chunk of a session. They share one gateway task and one deadline.
pub struct ConsolidationModel<'a> {
    gateway: &'a GatewayClient,
    name: &'a str,
    task: RunId,
    deadline: Instant,
}

impl<'a> ConsolidationModel<'a> {
    pub fn new(gateway: &'a GatewayClient, name: &'a str, timeout: Duration) -> Self {
        Self { gateway, name, task: new_run_id(), deadline: Instant::now() + timeout }
    }

    pub async fn ask<T>(
        &self,
        prompt: Prompt,
        read: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Option<T> {
        let answer = self.answer(prompt).await.and_then(|answer| Ok(read(&answer)?));
        answer.inspect_err(|cause| tracing::warn!(model = self.name, cause, "rules consolidate instead")).ok()
    }

    async fn answer(&self, Prompt { instructions, data, schema }: Prompt) -> Result<String, String> {
        let format = json!({"type": "json_schema", "json_schema": {"name": "memory", "strict": true, "schema": schema}});
        let call = ModelCall {
            model: self.name.to_owned(),
            messages: vec![
                json!({"role": "system", "content": instructions}).into(),
                json!({"role": "user", "content": data.to_string()}).into(),
            ],
            max_output_tokens: Some(MAX_OUTPUT_TOKENS),
            settings: [("response_format".to_owned(), format)].into_iter().collect(),
            ..ModelCall::default()
        };
        let budget = RunBudget::new(self.task.clone(), None);
        let trace = TraceContext::rooted_at(&self.task).traceparent(&self.task, &Slot::named("consolidate"));
        let left = self.deadline.saturating_duration_since(Instant::now());
        let key = format!("{RETRY_KEY_PREFIX}{}", new_run_id());
        let in_flight = &InFlight::default();
        let sending =
            ChatOptions { budget: &budget, traceparent: &trace, timeout: Some(left), key: &key, in_flight };
        // The client's own timeout does not cover the waits between its retries.
        let outcome = tokio::time::timeout(left, self.gateway.chat(&call, &sending)).await;
        let message = outcome.map_err(|_| "it did not answer in time")?.result;
        // Only the kind is kept, because a provider's message may quote the prompt.
        let message = message
            .map_err(|failure| format!("the call ended as {}", crate::enum_name::enum_name(&failure.kind)))?;
        Ok(message["content"].as_str().unwrap_or_default().to_owned())
    }
}
