//! What an agent offers its model, and how each call is made. One that cannot be goes back as an error.

use std::collections::HashMap;

use orkas_shared::config::did_you_mean;
use serde_json::{Value, json};

use super::builtin::{self, Builtin, Request, Setting};
use super::{AgentMachine, refused, tell, writes};
use crate::agent;
use crate::flow::{FrozenLibrary, Inputs, conforms};
use crate::run::{
    Action, Call, Domain, Effect, Event, Json, Outcome, RunError, RunErrorKind, Slot, Wait, Work,
};
use crate::scheduler::budget::Claim;
use crate::scheduler::ledger::{Activity, Ledger};
use crate::scheduler::turn::{Child, Turn, free};

/// All of them run at once.
const MOST_CALLS_IN_A_STEP: u32 = 64;

#[derive(Default)]
pub struct Toolbox {
    /// As chat completions spell them, in the same order at every step.
    pub definitions: Vec<Json>,
    by_name: HashMap<String, Offer>,
}

enum Offer {
    Tool(Domain),
    Skill(String),
    Builtin(&'static Builtin, Value),
}

impl Toolbox {
    pub fn new(setting: &Setting) -> Self {
        let (mut toolbox, library) = (Self::default(), FrozenLibrary(setting.library));
        for name in &setting.agent.tools {
            if let Some(tool) = library.tool(name) {
                toolbox.add(name, &tool.description, &tool.parameters, Offer::Tool(tool.domain));
            }
        }
        for (name, reference) in setting.agent.skills() {
            if let Some(flow) = library.flow(reference) {
                let description = flow["description"].as_str().unwrap_or_default();
                toolbox.add(
                    name,
                    description,
                    &Inputs::of(flow).parameters(),
                    Offer::Skill(reference.into()),
                );
            }
        }
        for builtin in builtin::offered_to(setting.agent) {
            let (description, parameters) = (builtin.describe)(setting);
            toolbox.add(builtin.name, &description, &parameters, Offer::Builtin(builtin, parameters.clone()));
        }
        toolbox
    }

    /// Last, so that the tools before it stay in the provider's cache.
    pub fn offer_read_result(&mut self) {
        let builtin = &builtin::READ_RESULT;
        if !self.by_name.contains_key(builtin.name) {
            let (description, parameters) = builtin::describe_read_result();
            self.add(builtin.name, &description, &parameters, Offer::Builtin(builtin, parameters.clone()));
        }
    }

    fn add(&mut self, name: &str, description: &str, parameters: &Value, offer: Offer) {
        let function = json!({"name": name, "description": description, "parameters": parameters});
        self.definitions.push(Json::new(json!({"type": "function", "function": function})));
        self.by_name.insert(name.to_owned(), offer);
    }

    fn find(&self, name: &str) -> Result<&Offer, RunError> {
        self.by_name.get(name).ok_or_else(|| {
            let names = self.definitions.iter().filter_map(|offer| offer["function"]["name"].as_str());
            refused(format!("you have no tool {name:?}{}", did_you_mean(name, names)))
        })
    }

    fn spends_tokens(&self, name: &str) -> bool {
        match self.by_name.get(name) {
            Some(Offer::Builtin(builtin, _)) => builtin.spends_tokens,
            offer => matches!(offer, Some(Offer::Skill(_))),
        }
    }
}

impl AgentMachine {
    /// The calls that have no result and are not under way.
    pub(super) fn unstarted(&self, ledger: &Ledger) -> Vec<Slot> {
        let unanswered = self.conversation.calls.iter().zip(0..).filter(|(call, _)| call.result.is_none());
        let slots = unanswered.map(|(_, at)| Slot::step(self.conversation.steps, Some(at)));
        slots.filter(|slot| ledger.activity(slot).is_none()).collect()
    }

    pub(super) fn start_call(&self, turn: &mut Turn, slot: &Slot, call: &Call) {
        if let Err(failure) = self.try_call(turn, slot.clone(), call) {
            turn.interrupt(slot);
            turn.end_slot(slot.clone(), free(Err(failure)));
        }
    }

    fn try_call(&self, turn: &mut Turn, slot: Slot, call: &Call) -> Result<(), RunError> {
        if slot.item >= Some(MOST_CALLS_IN_A_STEP) {
            return Err(refused(format!("only {MOST_CALLS_IN_A_STEP} calls are made at a time; ask again")));
        }
        let (offer, args) = (self.toolbox.find(&call.tool)?, call.args.clone().map_err(refused)?);
        let bad_arguments = |cause| refused(format!("bad arguments: {cause}"));
        if self.needs_approval(turn, &slot, call) && turn.ledger.activity(&slot).is_none() {
            let doubt =
                if self.writes.is_doubtful(call) { " The same call may have acted before." } else { "" };
            let question = format!("Call {} with {args}?{doubt}", call.tool).into();
            let until = self.agent.escalate.timeout.map(|timeout| turn.after(timeout));
            turn.emit(Event::Waiting { slot, wait: Wait::Approval { question, until, args: Some(args) } });
            return Ok(());
        }
        match offer {
            Offer::Tool(domain) => {
                let action = Action::Tool { tool: call.tool.clone(), domain: *domain };
                let repeats = self
                    .writes
                    .repeated_by(&slot, &self.conversation)
                    .filter(|_| *domain != Domain::ReadOnly);
                turn.call(
                    slot,
                    action,
                    args.clone(),
                    Effect::Tool { tool: call.tool.clone(), args, repeats },
                    None,
                );
                Ok(())
            }
            Offer::Skill(reference) => {
                let inputs = |flow| Inputs::of(flow).accept(Value::clone(&args)).map_err(bad_arguments);
                let flow = FrozenLibrary(&self.library).flow(reference).unwrap_or(&Value::Null);
                let child = Child {
                    name: call.tool.clone(),
                    work: Work::Flow { flow: Json::new(flow.clone()), library: self.library.clone() },
                    inputs: Json::new(inputs(flow)?),
                    own_limit: flow["budget"]["tokens"].as_u64(),
                    claim: self.claim(turn),
                    timeout: self.agent.timeout,
                };
                turn.start_child(slot, child)
            }
            Offer::Builtin(builtin, parameters) => {
                conforms(parameters, &args).map_err(bad_arguments)?;
                (builtin.start)(turn, Request { machine: self, slot, args })
            }
        }
    }

    /// Makes an approver's `args` those of the call that waits at `slot`, if the tool takes them.
    pub fn correct_call(&self, turn: &mut Turn, slot: &Slot, by: &str, args: &Json) -> Result<(), String> {
        let call = self.conversation.call(slot).ok_or("this approval takes no `data`")?;
        let asked = call.args.as_ref()?;
        if asked == args {
            return Ok(());
        }
        let mut offers = self.toolbox.definitions.iter().map(|definition| &definition["function"]);
        let offer = offers.find(|offer| offer["name"] == call.tool).unwrap_or(&Value::Null);
        check_correction(&offer["parameters"], asked, args)
            .map_err(|cause| format!("`data` replaces the arguments of {:?}, and {cause}", call.tool))?;
        turn.emit(Event::Corrected { slot: slot.clone(), args: args.clone() });
        tell(turn, format!("{by} approved your call to {} only with other arguments: {args}", call.tool));
        Ok(())
    }

    fn needs_approval(&self, turn: &Turn, slot: &Slot, call: &Call) -> bool {
        (self.agent.approve.contains(&call.tool) || self.writes.is_doubtful(call))
            && turn.ledger.record(slot).attempt == 0
    }

    /// Each child of this step gets one share. The agent keeps another, to read their answers.
    pub(super) fn claim(&self, turn: &Turn) -> Claim {
        let open = self.conversation.calls.iter().filter(|call| call.result.is_none());
        let children = open.filter(|call| self.toolbox.spends_tokens(&call.tool)).count() as u64;
        let share = turn.ledger.tokens_left().map(|left| left / (children + 1));
        Claim { share, can_wait: false, will_retry: false }
    }

    pub(super) fn call_ended(&self, turn: &mut Turn, slot: Slot, call: &Call, outcome: Outcome) {
        let was_made = matches!(turn.ledger.activity(&slot), Some(Activity::Calling));
        if let Some(warning) = writes::warning(turn.ledger.writes.at(&slot), outcome.result.is_err())
            && turn.ledger.record(&slot).child.is_some()
        {
            let (id, tool) = (&call.id, &call.tool);
            let advice =
                "Do not ask for that work again in other words. The same call needs a person's approval.";
            tell(turn, format!("Your call {id} to {tool} {warning}. {advice}"));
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

    /// A failure has one of these kinds only where another try is safe.
    pub(super) fn may_retry(&self, turn: &Turn, slot: &Slot, error: &RunError) -> bool {
        matches!(error.kind, RunErrorKind::Unavailable | RunErrorKind::TimedOut)
            && turn.ledger.record(slot).retries < self.agent.retry.max
    }
}

fn check_correction(parameters: &Value, asked: &Value, corrected: &Value) -> Result<(), String> {
    let mut names = corrected.as_object().ok_or("must be an object")?.keys();
    conforms(parameters, corrected).map_err(|cause| format!("does not fit its schema: {cause}"))?;
    // Without this, a tool that has no schema would be called with an approver's comment.
    let is_argument = |name: &String| asked.get(name).or(parameters["properties"].get(name)).is_some();
    if *asked == json!({}) || names.any(is_argument) { Ok(()) } else { Err("names none of them".into()) }
}

/// A run of one of the library's agents.
pub fn child_run(library: &Json, name: &str, inputs: Value, claim: Claim) -> Result<Child, RunError> {
    let agent = FrozenLibrary(library).agent(name).map_err(refused)?;
    Ok(Child {
        name: name.to_owned(),
        work: Work::Agent { agent: name.to_owned(), library: library.clone() },
        inputs: Json::new(agent::accept(inputs).map_err(refused)?),
        own_limit: agent.tokens(),
        claim,
        // The child keeps its own limit, and says more when it reaches it.
        timeout: agent.timeout.saturating_mul(2),
    })
}
