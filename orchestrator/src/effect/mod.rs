//! Executes the effects that a core requests: calls to tools, models and memory. Nothing here is durable.

mod memory;

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use orkas_core::run::{
    Effect, EffectRequest, Outcome, RunError, RunErrorKind, RunId, RunSpec, Usage, add_note,
};
use orkas_core::scheduler::RunLimit;
use orkas_shared::headers::RETRY_KEY_PREFIX;

use crate::config::SharedConfig;
use crate::gateway::{ChatOptions, GatewayClient};
use crate::in_flight::InFlight;
use crate::memory::Memory;
use crate::tool::ToolCall;

#[derive(Clone, Copy)]
pub struct EffectCall<'a> {
    pub run: &'a RunId,
    pub spec: &'a RunSpec,
    pub request: &'a EffectRequest,
    pub in_flight: &'a InFlight,
}

/// Makes one call. The crash simulation replaces it with a script.
#[async_trait]
pub trait Executor: Send + Sync {
    async fn execute(&self, call: EffectCall<'_>) -> Outcome;
}

pub struct Effects {
    pub config: SharedConfig,
    pub executor: Box<dyn Executor>,
}

pub struct DefaultExecutor {
    pub config: SharedConfig,
    pub gateway: GatewayClient,
    pub memory: Arc<Memory>,
}

impl Effects {
    /// Returns the tool that a request calls, and its limits if the tool is currently registered.
    #[cfg(feature = "temporal")]
    pub fn tool_of<'a>(&self, request: &'a EffectRequest) -> Option<(&'a str, Option<crate::tool::Limits>)> {
        let Effect::Tool { tool, .. } = &request.effect else { return None };
        Some((tool, self.config.load().tools.limits(tool)))
    }

    pub fn run_limit(&self, is_set_aside: bool) -> RunLimit {
        if is_set_aside { RunLimit::SetAside } else { RunLimit::MaxBytes(self.config.load().max_run_bytes) }
    }

    /// Returns whether the request runs a process on this machine, which could crash the daemon by exhausting memory.
    pub fn is_local(&self, request: &EffectRequest) -> bool {
        matches!(&request.effect, Effect::Tool { tool, .. } if self.config.load().tools.is_local(tool))
    }

    /// Dropping the future cancels the call. A panic fails only this call.
    pub async fn execute(&self, call: EffectCall<'_>) -> Outcome {
        AssertUnwindSafe(self.executor.execute(call)).catch_unwind().await.unwrap_or_else(|_| {
            let may_have_written = matches!(call.request.effect, Effect::Tool { .. });
            let kind = if may_have_written { RunErrorKind::Uncertain } else { RunErrorKind::Failed };
            let error = RunError::new(kind, "the call hit an internal error in orkas; see its log");
            Outcome { result: Err(error), usage: Usage::default() }
        })
    }
}

#[async_trait]
impl Executor for DefaultExecutor {
    async fn execute(&self, EffectCall { run, spec, request, in_flight }: EffectCall<'_>) -> Outcome {
        let traceparent = spec.trace.traceparent(run, &request.slot);
        let memory_effect = memory::MemoryEffect { memory: &self.memory, run, spec, request };
        match &request.effect {
            Effect::Model(call) => {
                let mut call = Cow::Borrowed(call);
                if let Some(note) = call.note.clone() {
                    match Box::pin(memory_effect.perform(&note)).await {
                        Ok(note) => add_note(&mut call.to_mut().messages, note.as_str().unwrap_or_default()),
                        error => return Outcome { result: error, usage: Usage::default() },
                    }
                }
                let key = format!("{RETRY_KEY_PREFIX}{}-{}", run.idempotency_key(&request.slot), call.round);
                let options = ChatOptions {
                    budget: &spec.budget,
                    traceparent: &traceparent,
                    timeout: request.timeout,
                    key: &key,
                    in_flight,
                };
                self.gateway.nested_in(&spec.trace).chat(&call, &options).await
            }
            Effect::Memory(call) => {
                in_flight.set(true);
                Outcome { result: Box::pin(memory_effect.perform(call)).await, usage: Usage::default() }
            }
            Effect::Tool { tool, args, repeats } => {
                let call = ToolCall {
                    tool,
                    args,
                    grant: &spec.grant,
                    key: &run.idempotency_key(repeats.as_ref().unwrap_or(&request.slot)),
                    again: request.again,
                    timeout: request.timeout,
                    traceparent: &traceparent,
                    in_flight,
                };
                let tools = self.config.load().tools.clone();
                Outcome { result: tools.call(call).await, usage: Usage::default() }
            }
        }
    }
}
