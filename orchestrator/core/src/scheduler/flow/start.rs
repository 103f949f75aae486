//! Starts one attempt at each kind of node.

use std::time::Duration;

use serde_json::{Value, json};

use super::progress::Key;
use super::{FlowMachine, model, refused};
use crate::flow::{FrozenLibrary, Inputs, Kind, ModelNode, Template};
use crate::run::{Action, Effect, Event, Json, Wait, Work};
use crate::scheduler::agent::child_run;
use crate::scheduler::budget::{Claim, NotStarted};
use crate::scheduler::ledger::Activity;
use crate::scheduler::turn::{Child, Turn, free};

const CHILD_TIMEOUT: Duration = Duration::from_secs(300);

impl FlowMachine {
    /// False if the node must wait until others give tokens back.
    pub(super) fn start(&self, turn: &mut Turn, key: Key) -> bool {
        match self.try_start(turn, key) {
            Ok(()) => {}
            Err(NotStarted::Crowded) => return false,
            Err(NotStarted::Failed(failure)) => {
                let slot = self.slot(key);
                turn.interrupt(&slot);
                turn.end_slot(slot, free(Err(failure)));
            }
        }
        true
    }

    fn try_start(&self, turn: &mut Turn, key: Key) -> Result<(), NotStarted> {
        let (node, slot) = (&self.plan.nodes[key.0], self.slot(key));
        let value = |field, template| self.evaluate(turn, Some(key), field, template, Template::render);
        let text = |field, template| self.evaluate(turn, Some(key), field, template, Template::render_text);
        let until = node.timeout.map(|timeout| turn.after(timeout));
        match &node.kind {
            Kind::Tool { name, args } | Kind::Flow { name, args, .. } => {
                let args = Some(value("args", args)?).filter(Value::is_object);
                let args = args.ok_or_else(|| refused("args: this is not an object"))?;
                match (&node.kind, FrozenLibrary(&self.library).domain(name)) {
                    (Kind::Tool { .. }, Some(_)) if self.reuse(turn, &slot, name, &args) => {}
                    (Kind::Tool { .. }, Some(domain)) => {
                        let (action, args) = (Action::Tool { tool: name.clone(), domain }, Json::new(args));
                        let effect = Effect::Tool { tool: name.clone(), args: args.clone(), repeats: None };
                        turn.call(slot, action, args, effect, node.timeout);
                    }
                    _ => self.start_flow(turn, key, name, args)?,
                }
            }
            Kind::Model(model) => self.ask_model(turn, key, model)?,
            Kind::Agent { name, prompt } => {
                let inputs = json!({"prompt": text("prompt", prompt)?});
                let child = child_run(&self.library, name, inputs, self.claim(turn, key))?;
                let child = Child { timeout: node.timeout.unwrap_or(child.timeout), ..child };
                turn.start_child_with(slot, child, self.whose(turn, key)?)?;
            }
            Kind::Memory { tool, args } => self.call_memory(turn, key, *tool, args)?,
            Kind::Approval(question) => {
                let question = text("approval", question)?.into();
                turn.emit(Event::Waiting { slot, wait: Wait::Approval { question, until, args: None } });
            }
            Kind::Timer(timer) => {
                let until = Kind::timer_due(&text("timer", timer)?, turn.now).map_err(refused)?;
                turn.emit(Event::Waiting { slot, wait: Wait::Timer { until } });
            }
            Kind::Callback => turn.emit(Event::Waiting { slot, wait: Wait::Callback { until } }),
            Kind::Value(template) => {
                let output = self.evaluate(turn, Some(key), "value", template, Template::render_shared)?;
                turn.end_slot(slot, free(Ok(output)));
            }
        }
        Ok(())
    }

    fn ask_model(&self, turn: &mut Turn, key: Key, node: &ModelNode) -> Result<(), NotStarted> {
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
        turn.call(self.slot(key), action, input, Effect::Model(call), self.plan.nodes[key.0].timeout);
        Ok(())
    }

    fn start_flow(&self, turn: &mut Turn, key: Key, name: &str, args: Value) -> Result<(), NotStarted> {
        let flow = FrozenLibrary(&self.library).flow(name);
        let flow = flow.ok_or_else(|| refused(format!("the run was started without {name:?}")))?;
        let inputs = Inputs::of(flow).accept(args).map_err(|cause| refused(format!("args: {cause}")))?;
        if self.reuse(turn, &self.slot(key), name, &inputs) {
            return Ok(());
        }
        let child = Child {
            name: flow["name"].as_str().unwrap_or(name).to_owned(),
            work: Work::Flow { flow: Json::new(flow.clone()), library: self.library.clone() },
            inputs: Json::new(inputs),
            own_limit: flow["budget"]["tokens"].as_u64(),
            claim: self.claim(turn, key),
            timeout: self.plan.nodes[key.0].timeout.unwrap_or(CHILD_TIMEOUT),
        };
        turn.start_child_with(self.slot(key), child, self.whose(turn, key)?)
    }

    /// What is left is divided among as many calls as could still run together.
    fn claim(&self, turn: &Turn, key: Key) -> Claim {
        let (slot, retry) = (self.slot(key), self.plan.nodes[key.0].retry);
        let together = self.progress.spenders.clamp(1, self.plan.concurrency) as u64;
        Claim {
            share: turn.ledger.tokens_left().map(|left| left / together),
            // Nothing would come back to a call that a restart found open.
            can_wait: !matches!(turn.ledger.activity(&slot), Some(Activity::Calling)),
            will_retry: retry.is_some_and(|retry| turn.ledger.record(&slot).retries < retry.max),
        }
    }
}
