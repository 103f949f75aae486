//! Calls the consolidation model. Any error is logged, and the caller falls back to rules.

use std::time::Duration;

use orkas_core::run::RunErrorKind;
use orkas_core::run::{ModelCall, RunBudget, RunId, Slot, TraceContext};
use orkas_shared::headers::RETRY_KEY_PREFIX;
use serde_json::json;
use tokio::time::Instant;

use super::prompt::Prompt;
use crate::enum_name::enum_name;
use crate::gateway::{ChatOptions, GatewayClient};
use crate::id::new_run_id;
use crate::in_flight::InFlight;

const MAX_OUTPUT_TOKENS: u64 = 4096;

/// No message quotes the reply or a provider's error, because they are logged and may quote the prompt.
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("it did not answer in time")]
    TimedOut,
    #[error("the call ended as {}", enum_name(.0))]
    Call(RunErrorKind),
    #[error("its answer is not the JSON that was asked for")]
    NotJson,
    #[error("its summary is about something else")]
    Ungrounded,
}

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

    pub async fn call<T>(
        &self,
        prompt: Prompt,
        read: impl FnOnce(&str) -> Result<T, ModelError>,
    ) -> Option<T> {
        let result = self.complete(prompt).await.and_then(|reply| read(&reply));
        result
            .inspect_err(|cause| tracing::warn!(model = self.name, %cause, "rules consolidate instead"))
            .ok()
    }

    async fn complete(&self, Prompt { instructions, data, schema }: Prompt) -> Result<String, ModelError> {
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
        let message = outcome.map_err(|_| ModelError::TimedOut)?.result;
        let message = message.map_err(|error| ModelError::Call(error.kind))?;
        Ok(message["content"].as_str().unwrap_or_default().to_owned())
    }
}
