//! Whose memory a node uses, and its calls to it.

use super::FlowMachine;
use super::progress::{Key, key_of};
use crate::flow::Template;
use crate::run::RecallRequest;
use crate::run::Scope;
use crate::run::{Effect, Json, MemoryBinding, MemoryCall, MemoryOp, MemoryTool, RunError, Slot};
use crate::scheduler::turn::Turn;

impl FlowMachine {
    pub(super) fn whose(&self, turn: &Turn, key: Key) -> Result<MemoryBinding, RunError> {
        let Some(own) = &self.plan.nodes[key.0].memory else { return Ok(turn.ledger.spec.memory.clone()) };
        let text = |template: &Option<Template>| {
            let render = |template| self.evaluate(turn, Some(key), "memory", template, Template::render_text);
            template.as_ref().map(render).transpose()
        };
        turn.ledger.spec.memory.narrowed(text(&own.scope)?.as_deref(), text(&own.session)?.as_deref())
    }

    pub fn scope_at(&self, turn: &Turn, slot: &Slot) -> Option<Scope> {
        self.whose(turn, key_of(&self.plan, slot)?).ok()?.scope
    }

    pub(super) fn call_memory(
        &self,
        turn: &mut Turn,
        key: Key,
        tool: MemoryTool,
        args: &Template,
    ) -> Result<(), RunError> {
        let args = Json::new(self.evaluate(turn, Some(key), tool.name(), args, Template::render)?);
        let call = self.whose(turn, key)?.call(&turn.ledger.id, MemoryOp::Tool(tool, args.clone()))?;
        turn.call(
            self.slot(key),
            call.op.action(),
            args,
            Effect::Memory(call),
            self.plan.nodes[key.0].timeout,
        );
        Ok(())
    }

    /// For a model node that has `memory`.
    pub(super) fn note_for(
        &self,
        turn: &Turn,
        key: Key,
        prompt: &str,
    ) -> Result<Option<Box<MemoryCall>>, RunError> {
        let Some(own) = &self.plan.nodes[key.0].memory else { return Ok(None) };
        let recall = RecallRequest {
            query: prompt.to_owned(),
            k: own.k,
            budget: own.budget,
            ..RecallRequest::default()
        };
        let call = self.whose(turn, key)?.call(&turn.ledger.id, MemoryOp::Note { recall, records: false })?;
        Ok(Some(Box::new(call)))
    }
}
