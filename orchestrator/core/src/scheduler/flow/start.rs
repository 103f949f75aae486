//! Starts one attempt at each kind of node.

use std::time::Duration;

use serde_json::{Value, json};

use super::progress::SlotKey;
use super::{FlowMachine, model};
use crate::flow::{ModelNode, NodeKind, Template, accept_inputs, timer_due};
use crate::run::{Action, Effect, Event, Json, RunError, Wait, Work};
use crate::scheduler::budget::{BudgetClaim, StartError};
use crate::scheduler::child::ChildRun;
use crate::scheduler::turn::{Turn, free};

const CHILD_TIMEOUT: Duration = Duration::from_secs(300);

impl FlowMachine {
    /// Returns false if the node must wait until other slots release tokens.
    pub(super) fn start(&self, turn: &mut Turn, key: SlotKey) -> bool {
        match self.try_start(turn, key) {
            Ok(()) => {}
            Err(StartError::TokensHeld) => return false,
            Err(StartError::Failed(error)) => turn.abort_slot(self.slot(key), error),
        }
        true
    }

    fn try_start(&self, turn: &mut Turn, key: SlotKey) -> Result<(), StartError> {
        let (node, slot) = (&self.graph.nodes[key.0], self.slot(key));
        let value = |field, template| self.evaluate(turn, Some(key), field, template, Template::render);
        let text = |field, template| self.evaluate(turn, Some(key), field, template, Template::render_text);
        let until = node.timeout.map(|timeout| turn.after(timeout));
        match &node.kind {
            NodeKind::Tool { name, args } | NodeKind::Flow { name, args, .. } => {
                let args = Some(value("args", args)?).filter(Value::is_object);
                let args = args.ok_or_else(|| RunError::refused("args: this is not an object"))?;
                match (&node.kind, self.library.domains.get(name).copied()) {
                    (NodeKind::Tool { .. }, Some(_)) if self.reuse(turn, &slot, name, &args) => {}
                    (NodeKind::Tool { .. }, Some(domain)) => {
                        let (action, args) = (Action::Tool { tool: name.clone(), domain }, Json::new(args));
                        let effect = Effect::Tool { tool: name.clone(), args: args.clone(), repeats: None };
                        turn.call(slot, action, args, effect, node.timeout);
                    }
                    _ => self.start_flow(turn, key, name, args)?,
                }
            }
            NodeKind::Model(model) => self.ask_model(turn, key, model)?,
            NodeKind::Agent { name, prompt } => {
                let child = ChildRun::of_prompt(&self.library, name, &text("prompt", prompt)?)?;
                let child = ChildRun { timeout: node.timeout.unwrap_or(child.timeout), ..child };
                turn.start_child_with(slot, child, self.claim(turn, key), self.memory_binding(turn, key)?)?;
            }
            NodeKind::Memory { tool, args } => self.call_memory(turn, key, *tool, args)?,
            NodeKind::Approval(question) => {
                let question = text("approval", question)?.into();
                turn.emit(Event::Waiting { slot, wait: Wait::Approval { question, until, args: None } });
            }
            NodeKind::Timer(timer) => {
                let until = timer_due(&text("timer", timer)?, turn.now).map_err(RunError::refused)?;
                turn.emit(Event::Waiting { slot, wait: Wait::Timer { until } });
            }
            NodeKind::Callback => turn.emit(Event::Waiting { slot, wait: Wait::Callback { until } }),
            NodeKind::Value(template) => {
                let output = self.evaluate(turn, Some(key), "value", template, Template::render_shared)?;
                turn.end_slot(slot, free(Ok(output)));
            }
        }
        Ok(())
    }

    fn ask_model(&self, turn: &mut Turn, key: SlotKey, node: &ModelNode) -> Result<(), StartError> {
        let text = |field, template| self.evaluate(turn, Some(key), field, template, Template::render_text);
        let system = node.system.as_ref().map(|system| text("system", system)).transpose()?;
        let messages = system.map(|system| ("system", system)).into_iter();
        let prompt = text("prompt", &node.prompt)?;
        let note = self.note_for(turn, key, &prompt)?;
        let messages = messages.chain([("user", prompt)]);
        let messages = messages.map(|(role, content)| Json::new(json!({"role": role, "content": content})));
        let mut call = model::call(node, text("model", &node.model)?, messages.collect());
        call.note = note;
        let claim = self.claim(turn, key);
        turn.reserve_for_call(&self.slot(key), &mut call, claim)?;
        let (action, input) = (Action::Model { model: call.model.clone() }, Json::new(json!(call.messages)));
        turn.call(self.slot(key), action, input, Effect::Model(call), self.graph.nodes[key.0].timeout);
        Ok(())
    }

    fn start_flow(&self, turn: &mut Turn, key: SlotKey, name: &str, args: Value) -> Result<(), StartError> {
        let flow = self.library.flows.get(name);
        let flow = flow.ok_or_else(|| RunError::refused(format!("the run was started without {name:?}")))?;
        let work = Work::Flow { flow: flow.clone(), library: self.library.clone() };
        let inputs = accept_inputs(&work, args).map_err(|error| RunError::refused(error).at("args"))?;
        if self.reuse(turn, &self.slot(key), name, &inputs) {
            return Ok(());
        }
        let timeout = self.graph.nodes[key.0].timeout.unwrap_or(CHILD_TIMEOUT);
        let child = ChildRun { name: flow.name.as_deref().unwrap_or(name).to_owned(), work, inputs, timeout };
        turn.start_child_with(self.slot(key), child, self.claim(turn, key), self.memory_binding(turn, key)?)
    }

    /// Divides the tokens that are left among as many calls as could still run together.
    fn claim(&self, turn: &Turn, key: SlotKey) -> BudgetClaim {
        let (slot, retry) = (self.slot(key), self.graph.nodes[key.0].retry);
        let together = self.progress.max_spending_calls.clamp(1, self.graph.concurrency) as u64;
        BudgetClaim {
            share: turn.state.tokens_left().map(|left| left / together),
            // A call that is restarted after a crash is still open, so nothing would start it later.
            can_wait: !turn.state.slots.is_calling(&slot),
            will_retry: retry.is_some_and(|retry| turn.state.record(&slot).retries < retry.max),
        }
    }
}
