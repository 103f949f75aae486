//! What a goal needs of a flow in order to stop it cleanly and follow it with another.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::progress::key_of;
use super::{FlowMachine, close_map};
use crate::run::{Digest, Json, NodeStatus, Slot, digest};
use crate::scheduler::turn::{Turn, free};

impl FlowMachine {
    /// A node that would make one of these calls, each a digest of `[callee, args]`, gets its output instead.
    pub fn never_repeat(&mut self, made: HashMap<Digest, Json>) {
        self.made = made;
    }

    /// True if the call has been made, and `slot` has now ended with its output.
    pub(super) fn reuse(&self, turn: &mut Turn, slot: &Slot, callee: &str, args: &Value) -> bool {
        let made = Some(&self.made).filter(|made| !made.is_empty());
        let Some(output) = made.and_then(|made| made.get(&digest(json!([callee, args])))) else {
            return false;
        };
        turn.end_slot(slot.clone(), free(Ok(output.clone())));
        true
    }

    /// Cancels an open slot, unless it is a map whose result is known.
    pub fn stop(&self, turn: &mut Turn, slot: Slot) {
        let node = key_of(&self.plan, &slot).filter(|_| slot.item.is_none());
        match node.and_then(|(at, _)| self.progress.nodes[at].items.as_ref()) {
            Some(items) if items.unfinished == 0 || items.failure.is_some() => close_map(turn, slot, items),
            _ => turn.pass_over(slot, NodeStatus::Cancelled),
        }
    }
}
