//! Lets a goal stop a flow cleanly, and follow it with a new plan.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::progress::key_of;
use super::{FlowMachine, close_map};
use crate::run::{Digest, Json, NodeStatus, Slot, digest};
use crate::scheduler::turn::{Turn, free};

impl FlowMachine {
    /// A node that would repeat one of these calls gets its output instead. Each key is a digest of `[callee, args]`.
    pub fn never_repeat(&mut self, done_writes: HashMap<Digest, Json>) {
        self.done_writes = done_writes;
    }

    /// If the call has already been made, ends `slot` with its output and returns true.
    pub(super) fn reuse(&self, turn: &mut Turn, slot: &Slot, callee: &str, args: &Value) -> bool {
        let done_writes = Some(&self.done_writes).filter(|done_writes| !done_writes.is_empty());
        let Some(output) =
            done_writes.and_then(|done_writes| done_writes.get(&digest(json!([callee, args]))))
        else {
            return false;
        };
        turn.end_slot(slot.clone(), free(Ok(output.clone())));
        true
    }

    /// Cancels an open slot, unless it is a map whose result is known.
    pub fn stop(&self, turn: &mut Turn, slot: Slot) {
        let node = key_of(&self.graph, &slot).filter(|_| slot.item.is_none());
        match node.and_then(|(at, _)| self.progress.nodes[at].items.as_ref()) {
            Some(items) if items.unfinished == 0 || items.error.is_some() => close_map(turn, slot, items),
            _ => turn.close_slot(slot, NodeStatus::Cancelled),
        }
    }
}
