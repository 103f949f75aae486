//! The state machine of an agent: ask the model, make its tool calls, add their results, and ask again.

mod builtin;
mod calls;
mod escalation;
mod limits;
mod memory;
mod model;
mod repeats;
mod watchdog;

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::state::{Activity, RunState};
use super::turn::Turn;
use crate::run::{
    Agent, AgentState, Conversation, Event, Frozen, FrozenLibrary, Json, Membership, Outcome, RunError,
    RunId, RunSpec, SignalError, Slot, Wait,
};
use calls::Toolbox;
use escalation::LoopDetector;
use limits::LimitState;
use repeats::RepeatGuard;

pub struct AgentMachine {
    agent: Frozen<Agent>,
    library: Arc<FrozenLibrary>,
    /// It is set only in the run of a team's member.
    membership: Option<Membership>,
    toolbox: Toolbox,
    conversation: Conversation,
    limits: LimitState,
    loops: LoopDetector,
    repeats: RepeatGuard,
    /// The last step whose results were processed.
    observed: u32,
    /// How often the watchdog has restarted calls since any slot last ended.
    stalls: u32,
}

impl AgentMachine {
    pub fn new(id: &RunId, spec: &RunSpec, agent: &Frozen<Agent>) -> Self {
        let (library, membership) = (spec.work.library(), Membership::deserialize(&spec.inputs["seat"]).ok());
        let peers = membership.as_ref().map_or(&[][..], |membership| &membership.peers);
        Self {
            toolbox: Toolbox::new(&builtin::BuiltinContext { id, agent, library, peers }),
            agent: agent.clone(),
            library: library.clone(),
            membership,
            conversation: Conversation::of(spec).unwrap_or_default(),
            limits: LimitState::default(),
            loops: LoopDetector::default(),
            repeats: RepeatGuard::default(),
            observed: 0,
            stalls: 0,
        }
    }

    pub fn apply(&mut self, event: &Event) {
        self.conversation.apply(event);
        if !self.conversation.large_results.is_empty() {
            self.toolbox.offer_read_result();
        }
        self.limits.apply(event, self.conversation.steps);
        self.loops.apply(event, &self.conversation.calls);
        self.repeats.apply(event, &self.conversation);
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
            self.apply_new_events(turn);
            if turn.state.status.has_ended() {
                return;
            }
            match self.decide(turn) {
                Ok(AgentDecision::Acted) => {}
                Ok(AgentDecision::Idle) => return self.apply_new_events(turn),
                Err(error) => turn.end_run(Err(error)),
            }
        }
    }

    fn apply_new_events(&mut self, turn: &mut Turn) {
        for event in turn.take_new_events() {
            self.apply(event);
        }
    }

    fn decide(&mut self, turn: &mut Turn) -> Result<AgentDecision, RunError> {
        let unstarted = self.unstarted(turn.state);
        if self.wake_at(turn.state).is_some_and(|at| at <= turn.now) {
            self.on_deadline(turn)?;
        } else if let Some(slot) = turn.state.slots.next_due().cloned() {
            self.start(turn, &slot);
        } else if !unstarted.is_empty() {
            self.enter(turn, AgentState::ToolCalling);
            unstarted.iter().for_each(|slot| self.start(turn, slot));
        } else if let Some(state) = state_of_open_slots(turn.state) {
            self.enter(turn, state);
            return Ok(AgentDecision::Idle);
        } else if !self.conversation.calls.is_empty() && self.observed < self.conversation.steps {
            self.enter(turn, AgentState::Observing);
            self.apply_new_events(turn);
            self.check_for_loops(turn)?;
        } else if let Some((slot, state)) = self.memory_due(turn.state) {
            self.enter(turn, state);
            self.start_memory(turn, slot);
        } else if let Some(answer) = self.conversation.answer() {
            self.enter(turn, AgentState::Responding);
            match self.membership {
                Some(_) => self.reply_to_team(turn),
                None => turn.end_run(Ok(Json::new(answer.clone()))),
            }
        } else {
            self.next_step(turn)?;
        }
        Ok(AgentDecision::Acted)
    }

    fn enter(&self, turn: &mut Turn, state: AgentState) {
        if self.conversation.state != state {
            turn.emit(Event::AgentChanged { state });
        }
    }

    /// Starts an attempt at `slot`, or repeats one that a crash interrupted.
    pub fn start(&self, turn: &mut Turn, slot: &Slot) {
        match self.conversation.call(slot) {
            Some(call) => self.start_call(turn, slot, call),
            None if memory::is_slot(slot) => self.start_memory(turn, slot.clone()),
            None if builtin::is_inbox(slot) => self.reply_to_team(turn),
            None => self.ask_model(turn, slot.clone()),
        }
    }

    /// Ends the slot, or schedules its next attempt.
    pub fn on_attempt_ended(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        match self.conversation.call(&slot) {
            Some(call) => self.on_call_ended(turn, slot, call, outcome),
            None if slot.step_number().is_some() => self.on_model_ended(turn, slot, outcome),
            None if memory::is_slot(&slot) => self.on_memory_ended(turn, slot, outcome),
            None if builtin::is_inbox(&slot) => self.on_team_message(turn, slot, outcome),
            None if escalation::is_slot(&slot) => escalation::on_ended(turn, slot, outcome),
            None => turn.end_slot(slot, outcome),
        }
    }

    /// Checks that `slot` exists, after resolving [`builtin::CALLBACK_ALIAS`].
    pub fn find(run: &RunState, slot: &mut Slot) -> Result<(), SignalError> {
        let awaits =
            |open: &Slot| matches!(run.activity(open), Some(Activity::Waiting(Wait::Callback { .. })));
        if &*slot.node == builtin::CALLBACK_ALIAS {
            *slot = run.slots.all().into_iter().rfind(awaits).unwrap_or(slot.clone());
        } else if run.activity(slot).is_none() && run.record(slot).ended.is_none() {
            return Err(SignalError::Unknown(format!("the run has no node {:?}", slot.to_string())));
        }
        Ok(())
    }
}

enum AgentDecision {
    Acted,
    Idle,
}

fn state_of_open_slots(run: &RunState) -> Option<AgentState> {
    let open = run.slots.all();
    if let Some(state) = builtin::state_of_member(run, &open) {
        return Some(state);
    }
    let is_paused = |slot: &Slot| {
        let asks = matches!(run.activity(slot), Some(Activity::Waiting(Wait::Approval { .. })));
        asks || escalation::is_slot(slot)
    };
    Some(match open.first()? {
        slot if memory::is_record(slot) => AgentState::Responding,
        slot if run.is_busy() && slot.item.is_none() => AgentState::Planning,
        _ if run.is_busy() => AgentState::ToolCalling,
        _ if open.iter().any(is_paused) => AgentState::Paused,
        _ => AgentState::Waiting,
    })
}

/// Adds a user message, because many models accept a system message only at the start.
fn add_notice(turn: &mut Turn, text: impl std::fmt::Display) {
    turn.emit(Event::MessageAdded { message: notice(text), is_limit_warning: false });
}

fn notice(text: impl std::fmt::Display) -> Json {
    Json::new(json!({"role": "user", "content": format!("[orkas] {text}")}))
}

pub mod testing;
#[cfg(test)]
mod tests;
