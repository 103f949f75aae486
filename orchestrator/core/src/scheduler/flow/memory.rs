//! Resolves a node's memory scope, and makes its calls to memory.

use super::FlowMachine;
use super::progress::{SlotKey, key_of};
use crate::flow::Template;
use crate::run::{
    Effect, Json, MemoryBinding, MemoryCall, MemoryOp, MemoryTool, RecallRequest, RunError, Scope, Slot,
};
use crate::scheduler::turn::Turn;

impl FlowMachine {
    pub(super) fn memory_binding(&self, turn: &Turn, key: SlotKey) -> Result<MemoryBinding, RunError> {
        let Some(own) = &self.graph.nodes[key.0].memory else { return Ok(turn.state.spec.memory.clone()) };
        let text = |template: &Option<Template>| {
            let render = |template| self.evaluate(turn, Some(key), "memory", template, Template::render_text);
            template.as_ref().map(render).transpose()
        };
        turn.state.spec.memory.narrowed(text(&own.scope)?.as_deref(), text(&own.session)?.as_deref())
    }

    pub fn scope_at(&self, turn: &Turn, slot: &Slot) -> Option<Scope> {
        self.memory_binding(turn, key_of(&self.graph, slot)?).ok()?.scope
    }

    pub(super) fn call_memory(
        &self,
        turn: &mut Turn,
        key: SlotKey,
        tool: MemoryTool,
        args: &Template,
    ) -> Result<(), RunError> {
        let args = Json::new(self.evaluate(turn, Some(key), tool.name(), args, Template::render)?);
        let call =
            self.memory_binding(turn, key)?.call(&turn.state.id, MemoryOp::Tool(tool, args.clone()))?;
        let timeout = self.graph.nodes[key.0].timeout;
        turn.call(self.slot(key), call.op.action(), args, Effect::Memory(call), timeout);
        Ok(())
    }

    /// Returns the request for a memory note, if the model node has `memory`.
    pub(super) fn note_for(
        &self,
        turn: &Turn,
        key: SlotKey,
        prompt: &str,
    ) -> Result<Option<Box<MemoryCall>>, RunError> {
        let Some(own) = &self.graph.nodes[key.0].memory else { return Ok(None) };
        let recall =
            RecallRequest { query: prompt.into(), k: own.k, budget: own.budget, ..Default::default() };
        let call = self
            .memory_binding(turn, key)?
            .call(&turn.state.id, MemoryOp::Note { recall, records: false })?;
        Ok(Some(Box::new(call)))
    }
}
