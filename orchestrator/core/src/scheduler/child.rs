//! Starts a child run under one of its parent's slots.

use std::sync::Arc;
use std::time::Duration;

use super::budget::{BudgetClaim, StartError};
use super::state::Activity;
use super::turn::Turn;
use crate::flow::{MAX_DEPTH, accept_inputs};
use crate::run::{
    Action, Command, Event, FrozenLibrary, Json, MemoryBinding, Parent, RunError, RunSpec, Signal, Slot, Work,
};

pub struct ChildRun {
    pub name: String,
    pub work: Work,
    pub inputs: Json,
    pub timeout: Duration,
}

impl ChildRun {
    /// The inputs are not checked.
    pub fn of_agent(library: &Arc<FrozenLibrary>, name: &str, inputs: Json) -> Result<Self, RunError> {
        // The agent enforces its own timeout first, and gives a more helpful error.
        let timeout = library.agent(name)?.timeout.saturating_mul(2);
        let work = Work::Agent { agent: name.to_owned(), library: library.clone() };
        Ok(Self { name: name.to_owned(), work, inputs, timeout })
    }

    pub fn of_prompt(library: &Arc<FrozenLibrary>, agent: &str, prompt: &str) -> Result<Self, RunError> {
        let child = Self::of_agent(library, agent, Json::default())?;
        let inputs = accept_inputs(&child.work, serde_json::json!({"prompt": prompt}));
        Ok(Self { inputs: inputs.map_err(RunError::refused)?, ..child })
    }
}

impl Turn<'_> {
    /// Every attempt at a slot has the same child, which a later attempt reopens.
    pub fn start_child(&mut self, slot: Slot, child: ChildRun, claim: BudgetClaim) -> Result<(), RunError> {
        let memory = self.state.spec.memory.clone();
        self.start_child_with(slot, child, claim, memory).map_err(StartError::into_error)
    }

    pub fn start_child_with(
        &mut self,
        slot: Slot,
        child: ChildRun,
        claim: BudgetClaim,
        memory: MemoryBinding,
    ) -> Result<(), StartError> {
        let (id, own) = (self.state.id.clone(), self.state.spec.clone());
        let depth = own.parent.as_ref().map_or(0, |parent| parent.depth) + 1;
        if depth >= MAX_DEPTH {
            return Err(RunError::refused(format!("runs nest more than {MAX_DEPTH} deep")).into());
        }
        let budget = self.reserve_for_child(&slot, child.work.token_limit(), claim)?;
        let (run, attempt) = (id.child(&slot, 1), self.attempt_at(&slot));
        // After a restart, a running child gets its whole timeout again, since the downtime was not its fault.
        if !matches!(self.state.activity(&slot), Some(Activity::ChildWaiting { .. })) {
            let action = Action::Child { run: run.clone(), until: self.after(child.timeout) };
            self.emit(Event::Started { slot: slot.clone(), attempt, action, input: child.inputs.clone() });
        }
        let spec = RunSpec {
            name: child.name,
            work: child.work,
            inputs: child.inputs,
            budget,
            trace: own.trace.under(&id, &slot),
            memory,
            request: None,
            parent: Some(Parent { run: id, slot, depth }),
            ..RunSpec::clone(&own)
        };
        self.step.commands.push(Command::Start { run: run.clone(), spec: Arc::new(spec) });
        if attempt > 1 {
            self.send_signal(run, Signal::Reopen { attempt });
        }
        Ok(())
    }
}
