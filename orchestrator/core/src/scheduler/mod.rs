//! Decides what a run does next. No I/O, clock or randomness.
//!
//! A decision only emits events, and state changes only by applying them, so a journal rebuilds a core.
//! [`ledger`], [`turn`] and [`hear`] serve any run; a [`Machine`] holds what is particular to one kind.

mod agent;
mod budget;
mod flow;
mod footprint;
mod goal;
mod handover;
mod hear;
mod ledger;
mod stopwatch;
mod team;
mod turn;
mod written;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::flow::{FrozenLibrary, named_scopes};
use crate::run::Scope;
use crate::run::{
    Action, Entry, Event, Input, Json, Millis, Outcome, RunError, RunErrorKind, RunId, RunSpec, RunStatus,
    Signal, SignalError, Slot, Step, Wait, Work,
};
use agent::AgentMachine;
pub use agent::builtin_names;
use flow::FlowMachine;
pub use footprint::DEFAULT_MAX_BYTES;
use goal::GoalMachine;
use ledger::{Activity, Ledger};
use team::TeamMachine;
use turn::Turn;

pub struct Core {
    ledger: Ledger,
    machine: Machine,
}

enum Machine {
    Goal(Box<GoalMachine>),
    Flow(Box<FlowMachine>),
    Agent(Box<AgentMachine>),
    Team(Box<TeamMachine>),
    /// The spec cannot be run, for this reason.
    Unreadable(RunError),
}

/// How far a core may go. It is not frozen with the run, so a retry can go further.
#[derive(Clone, Copy)]
pub enum RunLimit {
    /// The run fails once its values take more memory than this.
    MaxBytes(usize),
    /// Running it kills the process, so the core only ends it. It then needs no node's input or output.
    SetAside,
}

impl Default for RunLimit {
    fn default() -> Self {
        Self::MaxBytes(DEFAULT_MAX_BYTES)
    }
}

impl Core {
    pub fn begin(id: RunId, spec: Arc<RunSpec>, now: Millis, bound: RunLimit) -> (Self, Step) {
        let mut core = Self::new(id, spec.clone(), bound);
        let mut turn = Turn::new(&mut core.ledger, now);
        turn.emit(Event::RunStarted { spec });
        let step = core.machine.conclude(turn);
        (core, step)
    }

    pub fn restore(id: RunId, entries: impl IntoIterator<Item = Entry>) -> Result<Self, String> {
        Self::restore_within(id, entries, RunLimit::default())
    }

    pub fn restore_within(
        id: RunId,
        entries: impl IntoIterator<Item = Entry>,
        bound: RunLimit,
    ) -> Result<Self, String> {
        let mut entries = entries.into_iter();
        let Some(Event::RunStarted { spec }) = entries.next().map(|entry| entry.event) else {
            return Err(format!("the journal of run {id} does not begin with its start"));
        };
        let mut core = Self::new(id, spec, bound);
        for entry in entries {
            core.ledger.apply(&entry.event, entry.at);
            core.machine.apply(&entry.event);
            if let Event::Started { slot, action: Action::Tool { .. } | Action::Model { .. }, .. } =
                &entry.event
            {
                let mut turn = Turn::new(&mut core.ledger, entry.at);
                turn.use_scope(core.machine.scope_at(&turn, slot));
            }
        }
        match &core.machine {
            Machine::Unreadable(RunError { kind: RunErrorKind::Refused, cause, .. })
                if !core.status().has_ended() =>
            {
                Err(cause.clone())
            }
            _ => Ok(core),
        }
    }

    fn new(id: RunId, spec: Arc<RunSpec>, bound: RunLimit) -> Self {
        let RunLimit::MaxBytes(max_bytes) = bound else {
            let ledger = Ledger::new(id, spec, usize::MAX);
            return Self { machine: Machine::Unreadable(RunError::set_aside()), ledger };
        };
        let machine = match &spec.work {
            Work::Goal(goal) => Ok(Machine::Goal(Box::new(GoalMachine::new(goal.clone())))),
            Work::Flow { flow, library } => FlowMachine::new(flow, library).map(Box::new).map(Machine::Flow),
            Work::Agent { agent, library } => {
                match FrozenLibrary(library).agent(agent).map(|it| TeamMachine::of(it, library)) {
                    Ok(Some(team)) => Ok(Machine::Team(Box::new(team))),
                    _ => AgentMachine::new(&id, &spec, agent, library).map(Box::new).map(Machine::Agent),
                }
            }
        };
        let unreadable = |cause| Machine::Unreadable(RunError::new(RunErrorKind::Refused, cause));
        let mut ledger = Ledger::new(id, spec, max_bytes);
        ledger.scopes.extend(named_scopes(&ledger.id, &ledger.spec, &ledger.inputs));
        Self { machine: machine.unwrap_or_else(unreadable), ledger }
    }

    /// After a restart, repeats every command that may have been lost.
    pub fn resume(&mut self, now: Millis) -> Step {
        if self.ledger.is_exported {
            return Step::default();
        }
        self.ledger.expiring.clear();
        let mut turn = Turn::new(&mut self.ledger, now);
        turn.repeat_word_to_relatives();
        for slot in turn.ledger.calls() {
            self.machine.restart(&mut turn, &slot);
        }
        for slot in [turn.ledger.children(), turn.ledger.posts()].concat() {
            self.machine.restart(&mut turn, &slot);
        }
        self.machine.conclude(turn)
    }

    /// A late or repeated input changes nothing.
    pub fn step(&mut self, mut input: Input, now: Millis) -> Result<Step, SignalError> {
        if let Some(answer) = self.hand_over(&input, now) {
            return answer;
        }
        let mut turn = Turn::new(&mut self.ledger, now);
        if let Some(slot) = hear::addressee(&mut input) {
            self.machine.find(turn.ledger, slot).map_err(SignalError::Unknown)?;
        }
        if let Input::Signal(Signal::Approve { slot, by, data }) = &input {
            self.machine.take_approval_data(&mut turn, slot, by, data).map_err(SignalError::Invalid)?;
        }
        if let (Machine::Team(team), Input::Signal(Signal::Post { member, call, post, text })) =
            (&mut self.machine, &input)
        {
            team.hear(&mut turn, member, call, post, text);
        }
        if let Some((slot, outcome)) = hear::input(&mut turn, input)? {
            self.machine.attempt_ended(&mut turn, slot, outcome);
        }
        Ok(self.machine.conclude(turn))
    }

    /// Tells the parent this run's status again, for a start that finds the run there already.
    pub fn report(&self) -> Step {
        Step { events: Vec::new(), commands: self.ledger.report().into_iter().collect() }
    }

    pub fn spec(&self) -> &Arc<RunSpec> {
        &self.ledger.spec
    }

    /// The scope that the run is for, and those whose memory it has used or is known to name.
    pub fn scopes(&self) -> &BTreeSet<Scope> {
        &self.ledger.scopes
    }

    pub fn status(&self) -> RunStatus {
        self.ledger.status
    }

    /// When to send [`Input::Clock`].
    pub fn wake_at(&self) -> Option<Millis> {
        if self.ledger.is_exported {
            return None;
        }
        let deadline = match &self.machine {
            Machine::Agent(agent) => agent.wake_at(&self.ledger),
            Machine::Team(team) => team.wake_at(&self.ledger),
            _ => None,
        };
        self.ledger.next_timer().map(|(at, _)| *at).into_iter().chain(deadline).min()
    }

    /// No call or running child is in flight, so the core may be dropped, and restored without `resume`.
    pub fn is_idle(&self) -> bool {
        self.ledger.in_flight() == 0 || self.ledger.is_exported
    }
}

impl Machine {
    /// Does all that can be done now.
    fn conclude(&mut self, mut turn: Turn) -> Step {
        loop {
            while let Some((slot, outcome)) = hear::clock(&mut turn) {
                self.attempt_ended(&mut turn, slot, outcome);
            }
            turn.end_if_too_large();
            match self {
                Self::Goal(goal) => goal.advance(&mut turn),
                Self::Flow(flow) => flow.advance(&mut turn),
                Self::Agent(agent) => agent.advance(&mut turn),
                Self::Team(team) => team.advance(&mut turn),
                Self::Unreadable(_) if turn.ledger.status.has_ended() => {}
                Self::Unreadable(failure) => turn.end_run(Err(failure.clone())),
            }
            if turn.ledger.next_timer().is_none_or(|(at, _)| *at > turn.now) {
                return turn.finish();
            }
        }
    }

    fn apply(&mut self, event: &Event) {
        match self {
            Self::Goal(goal) => goal.apply(event),
            Self::Flow(flow) => flow.apply(event),
            Self::Agent(agent) => agent.apply(event),
            Self::Team(team) => _ = team.apply(event),
            Self::Unreadable(_) => {}
        }
    }

    /// The scope that the call at `slot` names for itself. Events do not hold it.
    fn scope_at(&self, turn: &Turn, slot: &Slot) -> Option<Scope> {
        match self {
            Self::Goal(goal) => goal.flow()?.scope_at(turn, slot),
            Self::Flow(flow) => flow.scope_at(turn, slot),
            Self::Agent(agent) => agent.whose(turn.ledger).ok()?.scope,
            Self::Team(_) | Self::Unreadable(_) => None,
        }
    }

    fn find(&self, ledger: &Ledger, slot: &mut Slot) -> Result<(), String> {
        match self {
            Self::Goal(goal) => goal.find(slot),
            Self::Flow(flow) => flow.find(slot),
            Self::Agent(_) | Self::Team(_) => AgentMachine::find(ledger, slot),
            Self::Unreadable(failure) => Err(failure.cause.clone()),
        }
    }

    /// Acts on the data that comes with an approval, or refuses it. A flow's own approval passes it on.
    fn take_approval_data(&self, turn: &mut Turn, slot: &Slot, by: &str, data: &Json) -> Result<(), String> {
        match (turn.ledger.activity(slot), self) {
            _ if data.is_null() => Ok(()),
            (Some(Activity::Waiting(Wait::Approval { .. })), Self::Agent(agent)) => {
                agent.correct_call(turn, slot, by, data)
            }
            (Some(Activity::Waiting(Wait::Approval { .. })), Self::Goal(_)) if slot.is_review() => {
                Err("a plan is approved as it stands, so this takes no `data`".into())
            }
            (Some(Activity::Waiting(Wait::Decision { .. })), _) => Err(
                "approving sends the same call again, so it takes no `data`; to give the call's result instead, \
                 post that as the node's callback"
                    .into(),
            ),
            _ => Ok(()),
        }
    }

    fn restart(&self, turn: &mut Turn, slot: &Slot) {
        match self {
            Self::Goal(goal) => goal.restart(turn, slot),
            Self::Flow(flow) => _ = flow.restart(turn, slot),
            Self::Agent(agent) => agent.start(turn, slot),
            Self::Team(team) => team.restart(turn, slot),
            Self::Unreadable(_) => {}
        }
    }

    fn attempt_ended(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        match self {
            Self::Goal(goal) => goal.attempt_ended(turn, slot, outcome),
            Self::Flow(flow) => flow.attempt_ended(turn, slot, outcome),
            Self::Agent(agent) => agent.attempt_ended(turn, slot, outcome),
            Self::Team(team) => team.attempt_ended(turn, slot, outcome),
            Self::Unreadable(_) => {}
        }
    }
}

#[cfg(test)]
mod simulation;
#[doc(hidden)]
pub mod testing;
#[cfg(test)]
mod tests;
