//! The tools that an agent offers its model, and how each call starts. A call that cannot start returns an error to the
//! model.

use std::collections::HashMap;

use orkas_shared::config::did_you_mean;
use serde_json::{Value, json};

use super::builtin::{self, BuiltinContext};
use super::{AgentMachine, add_notice, repeats};
use crate::error::CheckError;
use crate::flow::{InputSchemas, accept_inputs, conforms};
use crate::run::{
    Action, AgentCall, BuiltinTool, Domain, Effect, Event, FrozenFlow, Json, Outcome, RunError, RunErrorKind,
    SignalError, Slot, Wait, Work,
};
use crate::scheduler::budget::BudgetClaim;
use crate::scheduler::child::ChildRun;
use crate::scheduler::state::RunState;
use crate::scheduler::turn::Turn;

/// The calls of one step all run at once.
const MAX_CALLS_PER_STEP: u32 = 64;

#[derive(Default)]
pub struct Toolbox {
    /// The tools in the format of chat completions, in the same order at every step.
    pub definitions: Vec<Json>,
    by_name: HashMap<String, OfferedTool>,
}

enum OfferedTool {
    Tool(Domain),
    Skill(FrozenFlow),
    Builtin(BuiltinTool, Value),
}

impl Toolbox {
    pub fn new(context @ BuiltinContext { agent, library, peers, .. }: &BuiltinContext) -> Self {
        let mut toolbox = Self::default();
        for tool in agent.tools.iter().filter_map(|name| library.tools.get(name)) {
            toolbox.add(&tool.name, &tool.description, &tool.parameters, OfferedTool::Tool(tool.domain));
        }
        for (name, reference) in agent.skills() {
            if let Some(flow) = library.flows.get(reference) {
                let description = flow.description.as_deref().unwrap_or_default();
                toolbox.add(
                    name,
                    description,
                    &InputSchemas::of(flow).parameters(),
                    OfferedTool::Skill(flow.clone()),
                );
            }
        }
        for tool in agent.builtin_tools(!peers.is_empty()) {
            toolbox.add_builtin(tool, builtin::describe(tool, context));
        }
        toolbox
    }

    /// It is added only after a large result, and last, so that the tools before it stay in the provider's cache.
    pub fn offer_read_result(&mut self) {
        if !self.by_name.contains_key(BuiltinTool::ReadResult.name()) {
            self.add_builtin(BuiltinTool::ReadResult, builtin::describe_read_result());
        }
    }

    fn add_builtin(&mut self, tool: BuiltinTool, (description, parameters): (String, Value)) {
        self.add(tool.name(), &description, &parameters, OfferedTool::Builtin(tool, parameters.clone()));
    }

    fn add(&mut self, name: &str, description: &str, parameters: &Value, offer: OfferedTool) {
        let function = json!({"name": name, "description": description, "parameters": parameters});
        self.definitions.push(Json::new(json!({"type": "function", "function": function})));
        self.by_name.insert(name.to_owned(), offer);
    }

    fn find(&self, name: &str) -> Result<&OfferedTool, RunError> {
        self.by_name.get(name).ok_or_else(|| {
            let names = self.definitions.iter().filter_map(|offer| offer["function"]["name"].as_str());
            RunError::refused(format!("you have no tool {name:?}{}", did_you_mean(name, names)))
        })
    }

    fn spends_tokens(&self, name: &str) -> bool {
        matches!(
            self.by_name.get(name),
            Some(OfferedTool::Skill(_) | OfferedTool::Builtin(BuiltinTool::Delegate, _))
        )
    }
}

impl AgentMachine {
    /// Returns the calls that have no result and are not under way.
    pub(super) fn unstarted(&self, run: &RunState) -> Vec<Slot> {
        let unanswered = self.conversation.calls.iter().zip(0..).filter(|(call, _)| call.result.is_none());
        let slots = unanswered.map(|(_, at)| Slot::step(self.conversation.steps, Some(at)));
        slots.filter(|slot| run.activity(slot).is_none()).collect()
    }

    pub(super) fn start_call(&self, turn: &mut Turn, slot: &Slot, call: &AgentCall) {
        if let Err(error) = self.try_call(turn, slot.clone(), call) {
            turn.abort_slot(slot.clone(), error);
        }
    }

    fn try_call(&self, turn: &mut Turn, slot: Slot, call: &AgentCall) -> Result<(), RunError> {
        if slot.item >= Some(MAX_CALLS_PER_STEP) {
            return Err(RunError::refused(format!(
                "only {MAX_CALLS_PER_STEP} calls are made at a time; ask again"
            )));
        }
        let (offer, args) = (self.toolbox.find(&call.tool)?, call.args.clone()?);
        if self.needs_approval(turn, &slot, call) && turn.state.activity(&slot).is_none() {
            let doubt =
                if self.repeats.is_in_doubt(call) { " The same call may have acted before." } else { "" };
            let question = format!("Call {} with {args}?{doubt}", call.tool).into();
            let until = self.agent.escalate.timeout.map(|timeout| turn.after(timeout));
            turn.emit(Event::Waiting { slot, wait: Wait::Approval { question, until, args: Some(args) } });
            return Ok(());
        }
        match offer {
            OfferedTool::Tool(domain) => {
                let action = Action::Tool { tool: call.tool.clone(), domain: *domain };
                let repeats = self.repeats.repeated_by(&slot, &self.conversation);
                let repeats = repeats.filter(|_| *domain != Domain::ReadOnly);
                let effect = Effect::Tool { tool: call.tool.clone(), args: args.clone(), repeats };
                turn.call(slot, action, args, effect, None);
                Ok(())
            }
            OfferedTool::Skill(flow) => {
                let work = Work::Flow { flow: flow.clone(), library: self.library.clone() };
                let inputs = accept_inputs(&work, args.to_value()).map_err(bad_arguments)?;
                let child = ChildRun { name: call.tool.clone(), work, inputs, timeout: self.agent.timeout };
                turn.start_child(slot, child, self.claim(turn))
            }
            OfferedTool::Builtin(tool, parameters) => {
                conforms(parameters, &args).map_err(bad_arguments)?;
                self.start_builtin(turn, slot, *tool, args)
            }
        }
    }

    /// Replaces the arguments of the call that waits at `slot` with an approver's, if they fit the tool's schema.
    pub fn correct_call(
        &self,
        turn: &mut Turn,
        slot: &Slot,
        by: &str,
        args: &Json,
    ) -> Result<(), SignalError> {
        let Some(call @ AgentCall { args: Ok(asked), .. }) = self.conversation.call(slot) else {
            return Err(SignalError::Invalid("this approval takes no `data`".into()));
        };
        if asked == args {
            return Ok(());
        }
        let mut offers = self.toolbox.definitions.iter().map(|definition| &definition["function"]);
        let offer = offers.find(|offer| offer["name"] == call.tool).unwrap_or(&Value::Null);
        check_correction(&offer["parameters"], asked, args).map_err(|error| {
            SignalError::Invalid(format!("`data` replaces the arguments of {:?}, and {error}", call.tool))
        })?;
        turn.emit(Event::Corrected { slot: slot.clone(), args: args.clone() });
        add_notice(
            turn,
            format!("{by} approved your call to {} only with other arguments: {args}", call.tool),
        );
        Ok(())
    }

    fn needs_approval(&self, turn: &Turn, slot: &Slot, call: &AgentCall) -> bool {
        (self.agent.approve.contains(&call.tool) || self.repeats.is_in_doubt(call))
            && turn.state.record(slot).attempt == 0
    }

    /// Each child of this step gets one share. The agent keeps another, to read their answers.
    pub(super) fn claim(&self, turn: &Turn) -> BudgetClaim {
        let open = self.conversation.calls.iter().filter(|call| call.result.is_none());
        let children = open.filter(|call| self.toolbox.spends_tokens(&call.tool)).count() as u64;
        let share = turn.state.tokens_left().map(|left| left / (children + 1));
        BudgetClaim { share, can_wait: false, will_retry: false }
    }

    pub(super) fn on_call_ended(&self, turn: &mut Turn, slot: Slot, call: &AgentCall, outcome: Outcome) {
        let was_made = turn.state.slots.is_calling(&slot);
        if let Some(warning) = repeats::warning(turn.state.writes.at(&slot), outcome.result.is_err())
            && turn.state.record(&slot).child.is_some()
        {
            let (id, tool) = (&call.id, &call.tool);
            let advice =
                "Do not ask for that work again in other words. The same call needs a person's approval.";
            add_notice(turn, format!("Your call {id} to {tool} {warning}. {advice}"));
        }
        match outcome.result {
            // The approval has made the call itself due.
            Ok(_) if self.needs_approval(turn, &slot, call) => {}
            Err(error) if was_made && self.may_retry(turn, &slot, &error) => {
                turn.retry(slot, self.agent.retry, error, outcome.usage);
            }
            _ => turn.end_slot(slot, outcome),
        }
    }

    /// An error has one of these kinds only if another try is safe.
    pub(super) fn may_retry(&self, turn: &Turn, slot: &Slot, error: &RunError) -> bool {
        matches!(error.kind, RunErrorKind::Unavailable | RunErrorKind::TimedOut)
            && turn.state.record(slot).retries < self.agent.retry.max
    }
}

fn bad_arguments(error: impl ToString) -> RunError {
    RunError::refused(error).at("bad arguments")
}

fn check_correction(parameters: &Value, asked: &Value, corrected: &Value) -> Result<(), CheckError> {
    let mut names = corrected.as_object().ok_or_else(|| CheckError("must be an object".into()))?.keys();
    conforms(parameters, corrected)
        .map_err(|error| CheckError(format!("does not fit its schema: {error}")))?;
    // Without this, a tool that has no schema would be called with an approver's comment.
    let is_argument = |name: &String| asked.get(name).or(parameters["properties"].get(name)).is_some();
    if *asked == json!({}) || names.any(is_argument) {
        Ok(())
    } else {
        Err(CheckError("names none of them".into()))
    }
}
