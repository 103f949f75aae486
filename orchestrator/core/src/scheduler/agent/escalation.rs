//! Detects a tool that keeps failing or a call that keeps being repeated, and escalates to a person.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use super::{AgentMachine, add_notice};
use crate::run::{
    AgentCall, AgentState, Digest, EscalationTarget, Event, Outcome, RunError, RunErrorKind, Slot, Wait,
    digest,
};
use crate::scheduler::turn::Turn;

/// The number of steps in which one call may return the same result before the model is told, and before it is
/// escalated.
const REPEATS_BEFORE_NOTICE: u32 = 3;
const REPEATS_BEFORE_ESCALATION: u32 = 5;

const SLOT_PREFIX: &str = "help";

#[derive(Default)]
pub struct LoopDetector {
    /// For each tool, the number of steps in which it has failed since its last success, and its last error.
    failing: BTreeMap<String, (u32, RunError)>,
    /// How often each digest of tool, arguments and result has been seen.
    repeats: HashMap<Digest, u32>,
    /// The count and the tool of the last step's most repeated call.
    most_repeated: Option<(u32, String)>,
}

impl LoopDetector {
    pub fn apply(&mut self, event: &Event, calls: &[AgentCall]) {
        match event {
            Event::AgentChanged { state: AgentState::Observing } => self.observe(calls),
            Event::RunReopened { .. } => *self = Self::default(),
            Event::Ended { slot, .. } if is_slot(slot) => *self = Self::default(),
            // Looking again after a wait is polling, not a loop.
            Event::Waiting { wait: Wait::Timer { .. } | Wait::Callback { .. }, .. }
            | Event::Waiting { wait: Wait::Question { .. }, .. } => self.repeats.clear(),
            _ => {}
        }
    }

    fn observe(&mut self, calls: &[AgentCall]) {
        let (mut seen, mut failed) = (HashSet::new(), BTreeMap::new());
        self.most_repeated = None;
        for call in calls {
            let digest = digest(json!([call.tool, call.args, call.result]));
            if seen.insert(digest) {
                let count = self.repeats.entry(digest).or_default();
                *count += 1;
                self.most_repeated = self.most_repeated.take().max(Some((*count, call.tool.clone())));
            }
            // A refusal comes from the model's own mistake or a person's decision, not from a failing tool.
            if let Some(Err(error)) = &call.result
                && error.kind != RunErrorKind::Refused
            {
                failed.insert(&call.tool, error);
            }
        }
        for (tool, error) in failed {
            let steps = self.failing.get(tool).map_or(0, |(steps, _)| *steps);
            self.failing.insert(tool.clone(), (steps + 1, error.clone()));
        }
        for call in calls.iter().filter(|call| matches!(call.result, Some(Ok(_)))) {
            self.failing.remove(&call.tool);
        }
    }
}

impl AgentMachine {
    /// This runs after each step's results.
    pub(super) fn check_for_loops(&self, turn: &mut Turn) -> Result<(), RunError> {
        let LoopDetector { failing, most_repeated, .. } = &self.loops;
        if self.steps_left() == 0 {
            return Ok(());
        }
        let mut failing = failing.iter().filter(|(_, (steps, _))| *steps >= self.agent.escalate.after.get());
        if let Some((tool, (steps, error))) = failing.next() {
            return self.escalate(turn, format!("{tool:?} has failed in {steps} steps in a row: {error}"));
        }
        match most_repeated {
            Some((times @ REPEATS_BEFORE_ESCALATION.., tool)) => {
                let cause = format!("the agent has made the same call to {tool:?} {times} times");
                return self.escalate(turn, cause);
            }
            Some((times @ REPEATS_BEFORE_NOTICE, tool)) => add_notice(
                turn,
                format!(
                    "You have called {tool:?} {times} times with the same arguments and the same result. \
                     Try something else, or give your answer."
                ),
            ),
            _ => {}
        }
        Ok(())
    }

    fn escalate(&self, turn: &mut Turn, cause: String) -> Result<(), RunError> {
        if self.agent.escalate.to == EscalationTarget::Caller {
            return Err(RunError::failed(cause));
        }
        let slot = Slot::node(format!("{SLOT_PREFIX}{}", self.conversation.steps));
        let until = self.agent.escalate.timeout.map(|timeout| turn.after(timeout));
        let question = format!("{cause}. How should it go on?").into();
        turn.emit(Event::Waiting { slot, wait: Wait::Question { question, until } });
        Ok(())
    }
}

pub fn is_slot(slot: &Slot) -> bool {
    slot.node.starts_with(SLOT_PREFIX)
}

pub fn on_ended(turn: &mut Turn, slot: Slot, outcome: Outcome) {
    let result = outcome.result.clone();
    turn.end_slot(slot, outcome);
    match result.as_ref().map(|answer| &answer["data"]) {
        Ok(Value::Null) => add_notice(turn, "A person has looked into the trouble, and says to go on."),
        Ok(Value::String(advice)) => {
            add_notice(turn, format!("A person has looked into the trouble, and says: {advice}"))
        }
        Ok(advice) => add_notice(turn, format!("A person has looked into the trouble, and says: {advice}")),
        Err(error) => turn.end_run(Err(error.at("the agent asked for help"))),
    }
}
