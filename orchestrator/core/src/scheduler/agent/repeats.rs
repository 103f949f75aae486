//! Keeps a model from repeating a write whose outcome is unknown.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use crate::number::normalized;
use crate::run::{
    AgentCall, AgentState, Conversation, Digest, Event, RunErrorKind, Slot, WriteState, digest,
};

/// The guard changes only between steps, so a call's idempotency key is the same at each attempt.
#[derive(Default)]
pub struct RepeatGuard {
    /// Uncertain writes that are not idempotent, and skills and workers that would write again. Repeating one needs a
    /// person's approval.
    in_doubt: HashSet<Digest>,
    /// Uncertain idempotent writes, each with the slot whose idempotency key it used.
    unsettled: HashMap<Digest, Slot>,
    /// This step's calls that have had an attempt with no answer.
    retried: HashSet<Slot>,
    /// What this step's skills and workers have written.
    children: HashMap<Slot, WriteState>,
}

impl RepeatGuard {
    pub fn apply(&mut self, event: &Event, conversation: &Conversation) {
        match event {
            Event::Retrying { slot, .. } => _ = self.retried.insert(slot.clone()),
            Event::Wrote { slot, written } => _ = self.children.insert(slot.clone(), *written),
            Event::AgentChanged { state: AgentState::Observing } => self.observe(conversation),
            _ => {}
        }
    }

    fn observe(&mut self, conversation: &Conversation) {
        let (mut settled, mut unsettled) = (Vec::new(), Vec::new());
        for (call, at) in conversation.calls.iter().zip(0..) {
            let slot = Slot::step(conversation.steps, Some(at));
            let written = self.children.get(&slot).copied().unwrap_or_default();
            if warning(written, matches!(call.result, Some(Err(_)))).is_some() {
                self.in_doubt.insert(identity(call));
            }
            let Some(Err(error)) = &call.result else {
                settled.push(identity(call));
                continue;
            };
            let is_unanswered = matches!(error.kind, RunErrorKind::Unavailable | RunErrorKind::TimedOut);
            if error.kind == RunErrorKind::Uncertain {
                self.in_doubt.insert(identity(call));
            } else if is_unanswered || self.retried.contains(&slot) {
                unsettled.push((identity(call), self.repeated_by(&slot, conversation).unwrap_or(slot)));
            }
        }
        settled.iter().for_each(|call| _ = self.unsettled.remove(call));
        self.unsettled.extend(unsettled.into_iter().rev());
        self.retried.clear();
        self.children.clear();
    }

    pub fn is_in_doubt(&self, call: &AgentCall) -> bool {
        !self.in_doubt.is_empty() && self.in_doubt.contains(&identity(call))
    }

    /// Returns the earlier call that the call at `slot` repeats. Of identical calls in one step, only the first does.
    pub fn repeated_by(&self, slot: &Slot, conversation: &Conversation) -> Option<Slot> {
        let call = conversation.call(slot).filter(|_| !self.unsettled.is_empty())?;
        let mut before = conversation.calls.iter().take(slot.item? as usize);
        let earlier = self.unsettled.get(&identity(call))?;
        (!before.any(|other| other.tool == call.tool && other.args == call.args)).then(|| earlier.clone())
    }
}

/// Returns why it is unsafe to repeat a call to a skill or a worker, if it is.
pub fn warning(written: WriteState, has_failed: bool) -> Option<&'static str> {
    match written {
        WriteState::InDoubt => Some("sent a write that may or may not have happened"),
        WriteState::Something if has_failed => Some("had begun to write before it failed"),
        _ => None,
    }
}

fn identity(call: &AgentCall) -> Digest {
    digest(normalized(json!([call.tool, call.args])))
}
