//! Decides what a run does next.
//!
//! A decision only emits events, and state changes only by applying them, so a journal rebuilds a core.
//! [`state`], [`turn`] and [`input`] serve any run, and a [`Machine`] holds what is particular to one kind.

mod agent;
mod budget;
mod child;
mod export;
mod flow;
mod goal;
mod input;
mod machine;
mod state;
mod team;
mod turn;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::flow::named_scopes;
use crate::run::{
    Action, Entry, Event, Input, Millis, RunError, RunErrorKind, RunId, RunSpec, RunStatus, Scope, Signal,
    SignalError, Step,
};
use machine::Machine;
pub use state::DEFAULT_MAX_BYTES;
use state::RunState;
use turn::Turn;

/// The state machine of one run.
pub struct Core {
    state: RunState,
    machine: Machine,
}

/// Why a journal does not give a core that can go on.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("the journal of run {0} does not begin with its start")]
    MissingStart(RunId),
    #[error(transparent)]
    InvalidSpec(RunError),
}

impl From<RestoreError> for SignalError {
    fn from(error: RestoreError) -> Self {
        Self::Conflict(error.to_string())
    }
}

/// The limit that a core runs under. It is not frozen with the run, so a retry can have a higher one.
#[derive(Clone, Copy)]
pub enum RunLimit {
    /// The run fails once its values take more memory than this.
    MaxBytes(usize),
    /// The run kills the process, so the core only fails it, and needs no node's input or output to do so.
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
        let mut turn = Turn::new(&mut core.state, now);
        turn.emit(Event::RunStarted { spec });
        let step = core.machine.advance(turn);
        (core, step)
    }

    pub fn restore(id: RunId, entries: impl IntoIterator<Item = Entry>) -> Result<Self, RestoreError> {
        Self::restore_within(id, entries, RunLimit::default())
    }

    pub fn restore_within(
        id: RunId,
        entries: impl IntoIterator<Item = Entry>,
        bound: RunLimit,
    ) -> Result<Self, RestoreError> {
        let mut entries = entries.into_iter();
        let Some(Event::RunStarted { spec }) = entries.next().map(|entry| entry.event) else {
            return Err(RestoreError::MissingStart(id));
        };
        let mut core = Self::new(id, spec, bound);
        for entry in entries {
            core.state.apply(&entry.event, entry.at);
            core.machine.apply(&entry.event);
            if let Event::Started { slot, action: Action::Tool { .. } | Action::Model { .. }, .. } =
                &entry.event
            {
                let mut turn = Turn::new(&mut core.state, entry.at);
                turn.use_scope(core.machine.scope_at(&turn, slot));
            }
        }
        match &core.machine {
            Machine::Unreadable(error)
                if error.kind == RunErrorKind::Refused && !core.status().has_ended() =>
            {
                Err(RestoreError::InvalidSpec(error.clone()))
            }
            _ => Ok(core),
        }
    }

    fn new(id: RunId, spec: Arc<RunSpec>, bound: RunLimit) -> Self {
        let RunLimit::MaxBytes(max_bytes) = bound else {
            let state = RunState::new(id, spec, usize::MAX);
            return Self { machine: Machine::Unreadable(RunError::set_aside()), state };
        };
        let machine = Machine::new(&id, &spec).unwrap_or_else(Machine::Unreadable);
        let mut state = RunState::new(id, spec, max_bytes);
        state.scopes.extend(named_scopes(&state.id, &state.spec, &state.inputs));
        Self { machine, state }
    }

    /// After a restart, repeats every command that may have been lost.
    pub fn resume(&mut self, now: Millis) -> Step {
        if self.state.is_exported {
            return Step::default();
        }
        self.state.expiring.clear();
        let mut turn = Turn::new(&mut self.state, now);
        turn.resend_signals();
        for slot in turn.state.slots.calls() {
            self.machine.restart(&mut turn, &slot);
        }
        for slot in [turn.state.slots.children(), turn.state.slots.posts()].concat() {
            self.machine.restart(&mut turn, &slot);
        }
        self.machine.advance(turn)
    }

    /// A late or repeated input changes nothing.
    pub fn step(&mut self, mut input: Input, now: Millis) -> Result<Step, SignalError> {
        if let Some(result) = self.handle_export(&input, now) {
            return result;
        }
        let mut turn = Turn::new(&mut self.state, now);
        if let Some(slot) = input::target_slot(&mut input) {
            self.machine.find(turn.state, slot)?;
        }
        if let Input::Signal(Signal::Approve { slot, by, data }) = &input {
            self.machine.apply_approval_data(&mut turn, slot, by, data)?;
        }
        if let (Machine::Team(team), Input::Signal(Signal::Post { member, call, post, text })) =
            (&mut self.machine, &input)
        {
            team.on_post(&mut turn, member, call, post, text);
        }
        if let Some((slot, outcome)) = input::apply(&mut turn, input)? {
            self.machine.on_attempt_ended(&mut turn, slot, outcome);
        }
        Ok(self.machine.advance(turn))
    }

    /// Reports this run's status to its parent again, after the parent has repeated its start.
    pub fn report(&self) -> Step {
        Step { events: Vec::new(), commands: self.state.report().into_iter().collect() }
    }

    pub fn spec(&self) -> &Arc<RunSpec> {
        &self.state.spec
    }

    /// Returns the scope that owns the run, and those that it has used or is known to use.
    pub fn scopes(&self) -> &BTreeSet<Scope> {
        &self.state.scopes
    }

    pub fn status(&self) -> RunStatus {
        self.state.status
    }

    /// Returns when to send [`Input::Clock`].
    pub fn wake_at(&self) -> Option<Millis> {
        if self.state.is_exported {
            return None;
        }
        let deadline = match &self.machine {
            Machine::Agent(agent) => agent.wake_at(&self.state),
            Machine::Team(team) => team.wake_at(&self.state),
            _ => None,
        };
        self.state.slots.next_timer().map(|(at, _)| *at).into_iter().chain(deadline).min()
    }

    /// Returns whether no call or running child is in flight. The core can then be dropped, and restored without
    /// `resume`.
    pub fn is_idle(&self) -> bool {
        self.state.slots.in_flight() == 0 || self.state.is_exported
    }
}

#[doc(hidden)]
pub mod testing;
#[cfg(test)]
mod tests;
