//! What an engine's indexes need to know of a run, folded from its entries.

use std::collections::{BTreeMap, HashMap, HashSet};

use orkas_core::run::{Action, Domain, Entry, Event, Millis, NodeStatus, RunStatus, Slot, Usage, Wait};

use super::PendingApproval;

#[derive(Default)]
pub struct Tally {
    pub seq: u64,
    pub at: Millis,
    pub started_at: Millis,
    pub usage: Usage,
    pub asks: BTreeMap<Slot, PendingApproval>,
    /// The `seq` of the last entry that changed `asks`.
    pub asks_changed: u64,
    /// For each slot that may yet ask: when it began, and the `seq` of its latest start.
    begun: HashMap<Slot, (Option<Millis>, Option<u64>)>,
    /// Slots at which a writing tool was called and has not ended.
    writing: HashSet<Slot>,
}

impl Tally {
    /// Says whether the entry belongs in the audit log.
    pub fn note(&mut self, entry: &Entry) -> bool {
        (self.seq, self.at) = (entry.seq, entry.at);
        if entry.seq == 1 {
            self.started_at = entry.at;
        }
        self.note_asks(entry);
        match &entry.event {
            Event::Started { slot, action: Action::Tool { domain, .. }, .. }
                if *domain != Domain::ReadOnly =>
            {
                self.writing.insert(slot.clone());
                true
            }
            Event::Retrying { slot, usage, .. } => {
                self.usage += *usage;
                self.writing.contains(slot)
            }
            Event::Ended { slot, usage, .. } => {
                self.usage += *usage;
                self.writing.remove(slot)
            }
            Event::Spent { usage, .. } => {
                self.usage += *usage;
                false
            }
            Event::Answered { .. }
            | Event::RunReopened { .. }
            | Event::RunExported { .. }
            | Event::RunContinued { .. }
            | Event::Waiting { wait: Wait::Decision { .. }, .. }
            | Event::RunEnded { status: RunStatus::Cancelled, .. } => true,
            _ => false,
        }
    }

    fn note_asks(&mut self, entry: &Entry) {
        let (Event::Started { slot, .. }
        | Event::Waiting { slot, .. }
        | Event::Retrying { slot, .. }
        | Event::Answered { slot, .. }
        | Event::Ended { slot, .. }) = &entry.event
        else {
            return;
        };
        if self.asks.remove(slot).is_some() {
            self.asks_changed = entry.seq;
        }
        let (since, started) = self.begun.entry(slot.clone()).or_default();
        let began = *since.get_or_insert(entry.at);
        match &entry.event {
            Event::Started { .. } => *started = Some(entry.seq),
            Event::Waiting { wait, .. } if wait.is_for_a_person() => {
                self.asks.insert(
                    slot.clone(),
                    PendingApproval { since: began, started: *started, waiting: entry.seq },
                );
                self.asks_changed = entry.seq;
            }
            Event::Ended { status: NodeStatus::Succeeded, .. } => drop(self.begun.remove(slot)),
            // A retry of the run may ask about the call that was made.
            Event::Ended { .. } => *since = None,
            _ => {}
        }
    }
}
