//! Carries out a core's orders. Every engine uses this, and nothing here is durable.

mod memory;

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use orkas_core::run::{
    Effect, EffectRequest, Outcome, RunError, RunErrorKind, RunId, RunSpec, Usage, add_note,
};
use orkas_shared::headers::RETRY_KEY_PREFIX;

use crate::config::SharedConfig;
use crate::gateway::{ChatOptions, GatewayClient};
use crate::in_flight::InFlight;
use crate::memory::Memory;
use crate::tool::ToolCall;

pub struct Effects {
    config: SharedConfig,
    gateway: GatewayClient,
    memory: Arc<Memory>,
}

impl Effects {
    pub fn new(config: SharedConfig, gateway: GatewayClient, memory: Arc<Memory>) -> Self {
        Self { config, gateway, memory }
    }

    /// The tool that an order calls, and its limits if it is known just now.
    #[cfg(feature = "temporal")]
    pub fn tool_of<'a>(&self, order: &'a EffectRequest) -> Option<(&'a str, Option<crate::tool::Limits>)> {
        let Effect::Tool { tool, .. } = &order.effect else { return None };
        Some((tool, self.config.load().tools.limits(tool)))
    }

    pub fn max_run_bytes(&self) -> usize {
        self.config.load().max_run_bytes
    }

    /// Whether the order makes a process on this machine work, which can take the daemon down with it.
    pub fn is_local(&self, order: &EffectRequest) -> bool {
        matches!(&order.effect, Effect::Tool { tool, .. } if self.config.load().tools.is_local(tool))
    }

    /// Dropping the future cancels the call. A panic fails it alone.
    pub async fn perform_or_fail(
        &self,
        run: &RunId,
        spec: &RunSpec,
        order: &EffectRequest,
        in_flight: &InFlight,
    ) -> Outcome {
        let performed = AssertUnwindSafe(self.perform(run, spec, order, in_flight)).catch_unwind().await;
        performed.unwrap_or_else(|_| {
            let may_have_written = matches!(order.effect, Effect::Tool { .. });
            let kind = if may_have_written { RunErrorKind::Uncertain } else { RunErrorKind::Failed };
            let failure = RunError::new(kind, "the call met a fault in orkas; its log has more");
            Outcome { result: Err(failure), usage: Usage::default() }
        })
    }

    async fn perform(
        &self,
        run: &RunId,
        spec: &RunSpec,
        order: &EffectRequest,
        in_flight: &InFlight,
    ) -> Outcome {
        let traceparent = spec.trace.traceparent(run, &order.slot);
        let errand = memory::MemoryEffect { memory: &self.memory, run, spec, order };
        match &order.effect {
            Effect::Model(call) => {
                let mut call = Cow::Borrowed(call);
                if let Some(note) = call.note.clone() {
                    match Box::pin(errand.perform(&note)).await {
                        Ok(note) => add_note(&mut call.to_mut().messages, note.as_str().unwrap_or_default()),
                        failure => return Outcome { result: failure, usage: Usage::default() },
                    }
                }
                let key = format!("{RETRY_KEY_PREFIX}{}-{}", run.idempotency_key(&order.slot), call.round);
                let sending = ChatOptions {
                    budget: &spec.budget,
                    traceparent: &traceparent,
                    timeout: order.timeout,
                    key: &key,
                    in_flight,
                };
                self.gateway.within(&spec.trace).chat(&call, &sending).await
            }
            Effect::Memory(call) => {
                in_flight.set(true);
                Outcome { result: Box::pin(errand.perform(call)).await, usage: Usage::default() }
            }
            Effect::Tool { tool, args, repeats } => {
                let call = ToolCall {
                    tool,
                    args,
                    grant: &spec.grant,
                    key: &run.idempotency_key(repeats.as_ref().unwrap_or(&order.slot)),
                    again: order.again,
                    timeout: order.timeout,
                    traceparent: &traceparent,
                    in_flight,
                };
                let tools = self.config.load().tools.clone();
                Outcome { result: tools.call(call).await, usage: Usage::default() }
            }
        }
    }
}
