//! The agent machine: ask the model, make the calls that it asks for, take in their results, and ask again.

mod builtin;
mod calls;
mod limits;
mod memory;
mod planning;
mod trouble;
mod watchdog;
mod writes;

use serde_json::json;

pub use builtin::names as builtin_names;
pub use calls::child_run;

use super::ledger::{Activity, Ledger};
use super::turn::Turn;
use crate::agent::Agent;
use crate::flow::FrozenLibrary;
use crate::run::{
    AgentState, Conversation, Event, Json, Outcome, RunError, RunErrorKind, RunId, RunSpec, Slot, Wait,
};
use calls::Toolbox;
use limits::Allowance;
use trouble::Trouble;
use writes::Writes;

pub struct AgentMachine {
    agent: Agent,
    library: Json,
    toolbox: Toolbox,
    conversation: Conversation,
    allowance: Allowance,
    trouble: Trouble,
    writes: Writes,
    /// The last step whose results were taken in.
    observed: u32,
    /// The watchdog's restarts since anything last ended.
    stalls: u32,
}

impl AgentMachine {
    pub fn new(id: &RunId, spec: &RunSpec, name: &str, library: &Json) -> Result<Self, String> {
        let mut agent = FrozenLibrary(library).agent(name)?;
        agent.seat = serde_json::from_value(spec.inputs["seat"].clone()).ok();
        Ok(Self {
            toolbox: Toolbox::new(&builtin::Setting { id, agent: &agent, library }),
            agent,
            library: library.clone(),
            conversation: Conversation::of(spec).unwrap_or_default(),
            allowance: Allowance::default(),
            trouble: Trouble::default(),
            writes: Writes::default(),
            observed: 0,
            stalls: 0,
        })
    }

    pub fn apply(&mut self, event: &Event) {
        self.conversation.apply(event);
        if !self.conversation.large_results.is_empty() {
            self.toolbox.offer_read_result();
        }
        self.allowance.apply(event, self.conversation.steps);
        self.trouble.apply(event, &self.conversation.calls);
        self.writes.apply(event, &self.conversation);
        match event {
            Event::AgentChanged { state: AgentState::Observing } => self.observed = self.conversation.steps,
            Event::Stalled { .. } => self.stalls += 1,
            Event::Ended { .. } => self.stalls = 0,
            _ => {}
        }
    }

    /// Makes one decision at a time, each on the state that the last one left.
    pub fn advance(&mut self, turn: &mut Turn) {
        loop {
            self.catch_up(turn);
            if turn.ledger.status.has_ended() {
                return;
            }
            match self.decide(turn) {
                Ok(Next::Decide) => {}
                Ok(Next::Rest) => return self.catch_up(turn),
                Err(failure) => turn.end_run(Err(failure)),
            }
        }
    }

    fn catch_up(&mut self, turn: &mut Turn) {
        for event in turn.news() {
            self.apply(event);
        }
    }

    fn decide(&mut self, turn: &mut Turn) -> Result<Next, RunError> {
        let unstarted = self.unstarted(turn.ledger);
        if self.wake_at(turn.ledger).is_some_and(|at| at <= turn.now) {
            self.rescue(turn)?;
        } else if let Some(slot) = turn.ledger.next_due().cloned() {
            self.start(turn, &slot);
        } else if !unstarted.is_empty() {
            self.enter(turn, AgentState::ToolCalling);
            unstarted.iter().for_each(|slot| self.start(turn, slot));
        } else if let Some(state) = occupation(turn.ledger) {
            self.enter(turn, state);
            return Ok(Next::Rest);
        } else if !self.conversation.calls.is_empty() && self.observed < self.conversation.steps {
            self.enter(turn, AgentState::Observing);
            self.catch_up(turn);
            self.review(turn)?;
        } else if let Some((slot, state)) = self.memory_due(turn.ledger) {
            self.enter(turn, state);
            self.start_memory(turn, slot);
        } else if let Some(answer) = self.conversation.answer() {
            self.enter(turn, AgentState::Responding);
            match self.agent.seat {
                Some(_) => self.reply_to_team(turn),
                None => turn.end_run(Ok(Json::new(answer.clone()))),
            }
        } else {
            self.plan(turn)?;
        }
        Ok(Next::Decide)
    }

    fn enter(&self, turn: &mut Turn, state: AgentState) {
        if self.conversation.state != state {
            turn.emit(Event::AgentChanged { state });
        }
    }

    /// Starts an attempt at a model's call or a tool's, also one that a crash cut short.
    pub fn start(&self, turn: &mut Turn, slot: &Slot) {
        match self.conversation.call(slot) {
            Some(call) => self.start_call(turn, slot, call),
            None if memory::is_slot(slot) => self.start_memory(turn, slot.clone()),
            None if builtin::is_inbox(slot) => self.reply_to_team(turn),
            None => self.ask_model(turn, slot.clone()),
        }
    }

    /// Ends the slot, or sets its next attempt.
    pub fn attempt_ended(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        match self.conversation.call(&slot) {
            Some(call) => self.call_ended(turn, slot, call, outcome),
            None if slot.step_number().is_some() => self.model_answered(turn, slot, outcome),
            None if memory::is_slot(&slot) => self.memory_answered(turn, slot, outcome),
            None if builtin::is_inbox(&slot) => self.hear_from_team(turn, slot, outcome),
            None if trouble::is_plea(&slot) => trouble::plea_ended(turn, slot, outcome),
            None => turn.end_slot(slot, outcome),
        }
    }

    /// A callback's sender cannot know the step, so the node `callback` stands for the first that awaits one.
    pub fn find(ledger: &Ledger, slot: &mut Slot) -> Result<(), String> {
        let awaits =
            |open: &Slot| matches!(ledger.activity(open), Some(Activity::Waiting(Wait::Callback { .. })));
        if builtin::is_callback_alias(slot) {
            *slot = ledger.open_slots().into_iter().rfind(awaits).unwrap_or(slot.clone());
        } else if ledger.activity(slot).is_none() && ledger.record(slot).ended.is_none() {
            return Err(format!("the run has no node {:?}", slot.to_string()));
        }
        Ok(())
    }
}

enum Next {
    Decide,
    Rest,
}

/// The state that the open slots amount to, if there are any.
fn occupation(ledger: &Ledger) -> Option<AgentState> {
    let open = ledger.open_slots();
    if let Some(state) = builtin::state_of_member(ledger, &open) {
        return Some(state);
    }
    let is_held = |slot: &Slot| {
        let asks = matches!(ledger.activity(slot), Some(Activity::Waiting(Wait::Approval { .. })));
        asks || trouble::is_plea(slot)
    };
    Some(match open.first()? {
        slot if memory::is_record(slot) => AgentState::Responding,
        slot if ledger.is_busy() && slot.item.is_none() => AgentState::Planning,
        _ if ledger.is_busy() => AgentState::ToolCalling,
        _ if open.iter().any(is_held) => AgentState::Paused,
        _ => AgentState::Waiting,
    })
}

/// Not a system message: many models take one only at the start.
fn tell(turn: &mut Turn, note: impl std::fmt::Display) {
    turn.emit(Event::MessageAdded {
        message: Json::new(json!({"role": "user", "content": format!("[orkas] {note}")})),
    });
}

fn refused(cause: impl ToString) -> RunError {
    RunError::new(RunErrorKind::Refused, cause)
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
