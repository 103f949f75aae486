//! Folds a run's entries into what the index and the audit log need to know.

use std::collections::{BTreeMap, HashMap, HashSet};

use orkas_core::run::{Action, Domain, Entry, Event, Millis, NodeStatus, RunStatus, Slot, Usage, Wait};

use super::PendingApproval;

#[derive(Default)]
pub struct RunIndexer {
    pub seq: u64,
    pub at: Millis,
    pub started_at: Millis,
    pub usage: Usage,
    pub approvals: BTreeMap<Slot, PendingApproval>,
    /// The `seq` of the last entry that changed `approvals`.
    pub approvals_changed: u64,
    /// For each slot that may still ask a person: when it began, and the `seq` of its latest start.
    begun: HashMap<Slot, (Option<Millis>, Option<u64>)>,
    /// The slots with an unfinished call to a tool that writes.
    writing: HashSet<Slot>,
}

impl RunIndexer {
    /// Applies an entry, and returns whether it belongs in the audit log.
    pub fn apply(&mut self, entry: &Entry) -> bool {
        (self.seq, self.at) = (entry.seq, entry.at);
        if entry.seq == 1 {
            self.started_at = entry.at;
        }
        self.apply_to_approvals(entry);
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

    fn apply_to_approvals(&mut self, entry: &Entry) {
        let (Event::Started { slot, .. }
        | Event::Waiting { slot, .. }
        | Event::Retrying { slot, .. }
        | Event::Answered { slot, .. }
        | Event::Ended { slot, .. }) = &entry.event
        else {
            return;
        };
        if self.approvals.remove(slot).is_some() {
            self.approvals_changed = entry.seq;
        }
        let (since, started) = self.begun.entry(slot.clone()).or_default();
        let began = *since.get_or_insert(entry.at);
        match &entry.event {
            Event::Started { .. } => *started = Some(entry.seq),
            Event::Waiting { wait, .. } if wait.is_for_a_person() => {
                let approval = PendingApproval { since: began, started: *started, waiting: entry.seq };
                self.approvals.insert(slot.clone(), approval);
                self.approvals_changed = entry.seq;
            }
            Event::Ended { status: NodeStatus::Succeeded, .. } => drop(self.begun.remove(slot)),
            // A retry of the run may ask about the call that was made.
            Event::Ended { .. } => *since = None,
            _ => {}
        }
    }
}
