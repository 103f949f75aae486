//! An agent fetches one memory note before its first step, sends it unchanged at every step, and records its answer.

use super::AgentMachine;
use crate::run::{
    AgentState, Effect, Json, MemoryBinding, MemoryOp, NOTE_SLOT, NodeStatus, Outcome, RecallRequest,
    RunError, Scope, Slot, text_of,
};
use crate::scheduler::state::RunState;
use crate::scheduler::turn::{Turn, free};

const RECORD: &str = "record";
const MAX_KNOWN_MESSAGES: usize = 40;

pub fn is_slot(slot: &Slot) -> bool {
    &*slot.node == NOTE_SLOT || is_record(slot)
}

pub fn is_record(slot: &Slot) -> bool {
    slot.node.starts_with(RECORD)
}

impl AgentMachine {
    /// Returns the slot of the call to memory that is due, and the agent's state during it.
    pub(super) fn memory_due(&self, run: &RunState) -> Option<(Slot, AgentState)> {
        self.agent.memory.as_ref()?;
        let ended = |slot: &Slot| run.record(slot).ended;
        let (note, record) =
            (Slot::node(NOTE_SLOT), Slot::node(format!("{RECORD}{}", self.conversation.steps)));
        if self.conversation.steps == 0 && ended(&note) != Some(NodeStatus::Succeeded) {
            return Some((note, AgentState::Planning));
        }
        let is_due = self.conversation.answer().is_some() && self.records(run) && ended(&record).is_none();
        is_due.then_some((record, AgentState::Responding))
    }

    pub(super) fn start_memory(&self, turn: &mut Turn, slot: Slot) {
        let op = match self.conversation.answer().filter(|_| is_record(&slot)) {
            Some(answer) => MemoryOp::Record(text_of(answer)),
            None => MemoryOp::Note { recall: self.recall(), records: self.records(turn.state) },
        };
        if let Err(error) = self.call_memory(turn, slot.clone(), op, Json::default()) {
            self.on_memory_ended(turn, slot, free(Err(error)));
        }
    }

    pub fn memory_binding(&self, run: &RunState) -> Result<MemoryBinding, RunError> {
        let own = self.agent.memory.as_ref().ok_or_else(|| RunError::refused("this agent has no memory"))?;
        run.spec.memory.narrowed(own.scope.as_ref().map(Scope::as_str), None)
    }

    pub(super) fn call_memory(
        &self,
        turn: &mut Turn,
        slot: Slot,
        op: MemoryOp,
        input: Json,
    ) -> Result<(), RunError> {
        let call = self.memory_binding(turn.state)?.call(&turn.state.id, op)?;
        turn.call(slot, call.op.action(), input, Effect::Memory(call), None);
        Ok(())
    }

    /// Failing to fetch the note fails the run, since the note has the agent's rules. Failing to record the answer does
    /// not.
    pub(super) fn on_memory_ended(&self, turn: &mut Turn, slot: Slot, outcome: Outcome) {
        match outcome.result.clone() {
            Err(error) if self.may_retry(turn, &slot, &error) => {
                turn.retry(slot, self.agent.retry, error, outcome.usage);
            }
            Err(error) if !is_record(&slot) => {
                turn.end_slot(slot, outcome);
                turn.end_run(Err(error));
            }
            _ => turn.end_slot(slot, outcome),
        }
    }

    /// Returns whether turns are recorded. By default they are not if another agent wrote the task, since no user said
    /// it.
    fn records(&self, run: &RunState) -> bool {
        let is_worker = run.spec.parent.as_ref().is_some_and(|parent| parent.slot.step_number().is_some());
        let by_default = !is_worker && self.membership.is_none();
        self.agent.memory.as_ref().is_some_and(|memory| memory.record.unwrap_or(by_default))
    }

    fn recall(&self) -> RecallRequest {
        let messages = &self.conversation.messages;
        let asked = messages.iter().rfind(|message| message["role"] == "user");
        let spoken = messages.iter().rev().filter(|it| it["role"] == "user" || it["role"] == "assistant");
        RecallRequest {
            query: asked.map(|message| text_of(&message["content"])).unwrap_or_default(),
            known: spoken.take(MAX_KNOWN_MESSAGES).map(|message| text_of(&message["content"])).collect(),
            k: self.agent.memory.as_ref().and_then(|memory| memory.k),
            budget: self.agent.memory.as_ref().and_then(|memory| memory.budget),
            session: None,
        }
    }
}
