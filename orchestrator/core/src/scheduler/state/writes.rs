//! Tracks what a run has written. Its parent is told, because a second run of the same work would write again.

use std::collections::HashSet;

use crate::run::{Action, Domain, Event, NodeStatus, RunErrorKind, Slot, Wait, WriteState};

#[derive(Default)]
pub struct WriteLog {
    /// The slots that call a writing tool and have not ended.
    open: HashSet<Slot>,
    made: HashSet<Slot>,
    in_doubt: HashSet<Slot>,
}

impl WriteLog {
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Started { slot, action: Action::Tool { domain, .. }, .. }
                if *domain != Domain::ReadOnly =>
            {
                self.open.insert(slot.clone());
            }
            Event::Waiting { slot, wait: Wait::Decision { .. } } => self.set(slot, WriteState::InDoubt),
            Event::Retrying { slot, error, .. } if self.open.contains(slot) && is_unanswered(error.kind) => {
                self.set(slot, WriteState::InDoubt);
            }
            Event::Ended { slot, status, error, .. } if self.open.contains(slot) => {
                self.open.remove(slot);
                match error {
                    None if *status == NodeStatus::Succeeded => self.set(slot, WriteState::Something),
                    Some(error) if error.may_have_written => self.set(slot, WriteState::Something),
                    Some(error) if !is_unanswered(error.kind) => {}
                    _ => self.set(slot, WriteState::InDoubt),
                }
            }
            Event::Wrote { slot, written } => self.set(slot, *written),
            _ => {}
        }
    }

    fn set(&mut self, slot: &Slot, written: WriteState) {
        self.made.remove(slot);
        self.in_doubt.remove(slot);
        match written {
            WriteState::Nothing => {}
            WriteState::Something => _ = self.made.insert(slot.clone()),
            WriteState::InDoubt => _ = self.in_doubt.insert(slot.clone()),
        }
    }

    pub fn at(&self, slot: &Slot) -> WriteState {
        summary(self.in_doubt.contains(slot), self.made.contains(slot))
    }

    pub fn in_all(&self) -> WriteState {
        summary(!self.in_doubt.is_empty(), !self.made.is_empty() || !self.open.is_empty())
    }
}

fn summary(is_in_doubt: bool, has_written: bool) -> WriteState {
    match (is_in_doubt, has_written) {
        (true, _) => WriteState::InDoubt,
        (false, true) => WriteState::Something,
        (false, false) => WriteState::Nothing,
    }
}

/// This counts an idempotent write too, since a second run would send it under another key.
fn is_unanswered(kind: RunErrorKind) -> bool {
    matches!(kind, RunErrorKind::Uncertain | RunErrorKind::Unavailable | RunErrorKind::TimedOut)
}
