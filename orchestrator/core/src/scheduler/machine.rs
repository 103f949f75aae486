//! Hands each decision to the state machine for the run's kind.

use super::agent::AgentMachine;
use super::flow::FlowMachine;
use super::goal::GoalMachine;
use super::input;
use super::state::{Activity, RunState};
use super::team::TeamMachine;
use super::turn::Turn;
use crate::run::{
    Event, Json, Outcome, RunError, RunId, RunSpec, Scope, SignalError, Slot, Step, Wait, Work,
};

pub enum Machine {
    Goal(Box<GoalMachine>),
    Flow(Box<FlowMachine>),
    Agent(Box<AgentMachine>),
    Team(Box<TeamMachine>),
    /// The spec cannot be run, so the run fails with this error.
    Unreadable(RunError),
}

impl Machine {
    pub fn new(id: &RunId, spec: &RunSpec) -> Result<Self, RunError> {
        Ok(match &spec.work {
            Work::Goal(goal) => Self::Goal(Box::new(GoalMachine::new(goal.clone()))),
            Work::Flow { flow, library } => Self::Flow(Box::new(FlowMachine::new(flow, library)?)),
            Work::Agent { agent, library } => {
                let agent = library.agent(agent)?;
                match TeamMachine::new(agent, library) {
                    Some(team) => Self::Team(Box::new(team)),
                    None => Self::Agent(Box::new(AgentMachine::new(id, spec, agent))),
                }
            }
        })
    }

    /// Makes every decision that is possible now, and ends the turn.
    pub fn advance(&mut self, mut turn: Turn) -> Step {
        loop {
            while let Some((slot, outcome)) = input::next_expired(&mut turn) {
                self.on_attempt_ended(&mut turn, slot, outcome);
            }
            turn.end_if_too_large();
            match self {
                Self::Goal(goal) => goal.advance(&mut turn),
                Self::Flow(flow) => flow.advance(&mut turn),
                Self::Agent(agent) => agent.advance(&mut turn),
                Self::Team(team) => team.advance(&mut turn),
                Self::Unreadable(_) if turn.state.status.has_ended() => {}
                Self::Unreadable(error) => turn.end_run(Err(error.clone())),
            }
            if turn.state.slots.next_timer().is_none_or(|(at, _)| *at > turn.now) {
                return turn.finish();
            }
        }
    }

    pub fn apply(&mut self, event: &Event) {
        match self {
            Self::Goal(goal) => goal.apply(event),
            Self::Flow(flow) => flow.apply(event),
            Self::Agent(agent) => agent.apply(event),
            Self::Team(team) => _ = team.apply(event),
            Self::Unreadable(_) => {}
        }
    }

    /// Returns the memory scope of the call at `slot`, which events do not record.
    pub fn scope_at(&self, turn: &Turn, slot: &Slot) -> Option<Scope> {
        match self {
            Self::Goal(goal) => goal.flow()?.scope_at(turn, slot),
            Self::Flow(flow) => flow.scope_at(turn, slot),
            Self::Agent(agent) => agent.memory_binding(turn.state).ok()?.scope,
            Self::Team(_) | Self::Unreadable(_) => None,
        }
    }

    pub fn find(&self, state: &RunState, slot: &mut Slot) -> Result<(), SignalError> {
        match self {
            Self::Goal(goal) => goal.find(slot),
            Self::Flow(flow) => flow.find(slot),
            Self::Agent(_) | Self::Team(_) => AgentMachine::find(state, slot),
            Self::Unreadable(error) => Err(SignalError::Unknown(error.to_string())),
        }
    }

    /// Applies or refuses the data that comes with an approval. A flow's approval node just outputs it.
    pub fn apply_approval_data(
        &self,
        turn: &mut Turn,
        slot: &Slot,
        by: &str,
        data: &Json,
    ) -> Result<(), SignalError> {
        match (turn.state.activity(slot), self) {
            _ if data.is_null() => Ok(()),
            (Some(Activity::Waiting(Wait::Approval { .. })), Self::Agent(agent)) => {
                agent.correct_call(turn, slot, by, data)
            }
            (Some(Activity::Waiting(Wait::Approval { .. })), Self::Goal(_)) if slot.is_review() => {
                Err(SignalError::Invalid("a plan is approved as it stands, so this takes no `data`".into()))
            }
            (Some(Activity::Waiting(Wait::Decision { .. })), _) => Err(SignalError::Invalid(
                "approving sends the same call again, so it takes no `data`; to give the call's result instead, \
                 post that as the node's callback"
                    .into(),
            )),
            _ => Ok(()),
        }
    }

    pub fn restart(&self, turn: &mut Turn, slot: &Slot) {
        match self {
            Self::Goal(goal) => goal.restart(turn, slot),
            Self::Flow(flow) => _ = flow.restart(turn, slot),
            Self::Agent(agent) => agent.start(turn, slot),
            Self::Team(team) => team.restart(turn, slot),
            Self::Unreadable(_) => {}
        }
    }

    pub fn on_attempt_ended(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        match self {
            Self::Goal(goal) => goal.on_attempt_ended(turn, slot, outcome),
            Self::Flow(flow) => flow.on_attempt_ended(turn, slot, outcome),
            Self::Agent(agent) => agent.on_attempt_ended(turn, slot, outcome),
            Self::Team(team) => team.on_attempt_ended(turn, slot, outcome),
            Self::Unreadable(_) => {}
        }
    }
}
