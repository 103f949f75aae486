//! A run and its descendants as plain journals, which any engine can export and import.

mod error;
mod file;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

pub use error::SnapshotError;
pub use file::Snapshot;
use orkas_core::run::{Action, Entry, Event, RunId, RunSpec, RunStatus, SignalError};
use orkas_core::scheduler::Core;

use super::{Engine, EngineError, Result, RunStorageError};

const EXPORT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Journal {
    pub id: RunId,
    pub entries: Vec<Entry>,
}

/// Returns the journals of an ended or exported run and of its descendants, each after its parent. Descendants may not
/// have received the signal to stop yet, so this waits until each is at rest.
pub async fn collect(engine: &dyn Engine, run: &RunId) -> Result<Vec<Journal>> {
    let root = Journal { id: run.clone(), entries: engine.entries(run, 0).await? };
    let export = root.export().map(str::to_owned);
    if !root.is_at_rest(1, export.as_deref()) {
        return Err(SignalError::Conflict(format!("run {run} is still running")).into());
    }
    let (mut wanted, mut journals) = (VecDeque::from_iter(root.children()), vec![root]);
    while let Some((id, attempt)) = wanted.pop_front() {
        let journal = tokio::time::timeout(EXPORT_TIMEOUT, at_rest(engine, &id, attempt, export.as_deref()));
        let journal = journal.await.map_err(|_| RunStorageError::ExportTimedOut(id.clone()))??;
        wanted.extend(journal.children());
        journals.push(journal);
    }
    Ok(journals)
}

async fn at_rest(engine: &dyn Engine, id: &RunId, attempt: u32, export: Option<&str>) -> Result<Journal> {
    let mut journal = Journal { id: id.clone(), entries: Vec::new() };
    while !journal.is_at_rest(attempt, export) {
        match engine.next_entries(id, journal.entries.len() as u64).await {
            Err(EngineError::NoSuchRun(_)) => tokio::time::sleep(POLL_INTERVAL).await,
            more => journal.entries.extend(more?),
        }
    }
    Ok(journal)
}

/// Checks that [`collect`] could have produced these journals, and that this program can resume them.
pub fn check(journals: &[Journal]) -> Result<(), SnapshotError> {
    let root = journals.first().ok_or(SnapshotError::Empty)?;
    let mut expected = HashMap::from([(root.id.clone(), (None, 1))]);
    for journal @ Journal { id, entries } in journals {
        let run = id.clone();
        let Some((parent, attempt)) = expected.remove(id) else { return Err(SnapshotError::Orphan(run)) };
        uuid::Uuid::try_parse(&id.0).map_err(|_| SnapshotError::InvalidId(id.clone()))?;
        if let Some((_, seq)) = entries.iter().zip(1..).find(|(entry, seq)| entry.seq != *seq) {
            return Err(SnapshotError::MissingEntry { run, seq });
        }
        if !journal.is_at_rest(attempt, root.export()) {
            return Err(SnapshotError::Truncated(run));
        }
        if let Some(entry) = entries.iter().find(|entry| miscounts_items(&entry.event)) {
            return Err(SnapshotError::WrongItemCount { run, seq: entry.seq });
        }
        let core = Core::restore(id.clone(), entries.iter().cloned())?;
        if core.spec().parent.as_ref().map(|parent| &parent.run) != parent {
            return Err(SnapshotError::WrongParent(run));
        }
        expected.extend(journal.children().into_iter().map(|(child, attempt)| (child, (Some(id), attempt))));
    }
    expected.into_keys().next().map_or(Ok(()), |run| Err(SnapshotError::MissingRun(run)))
}

fn miscounts_items(event: &Event) -> bool {
    matches!(event, Event::Started { action: Action::Map { items }, input, .. }
        if input.as_array().map(Vec::len) != Some(*items as usize))
}

impl Journal {
    pub fn spec(&self) -> Option<&RunSpec> {
        match &self.entries.first()?.event {
            Event::RunStarted { spec } => Some(spec),
            _ => None,
        }
    }

    /// Returns the id of the export that stopped the run, if its last entry is one.
    pub fn export(&self) -> Option<&str> {
        match &self.entries.last()?.event {
            Event::RunExported { export, .. } => Some(export),
            _ => None,
        }
    }

    /// A run is not at rest if an earlier export stopped it, or if it ended before the `attempt` that its parent is on.
    /// In both cases it is about to resume.
    fn is_at_rest(&self, attempt: u32, export: Option<&str>) -> bool {
        let reaches_it =
            |entry: &Entry| matches!(entry.event, Event::RunReopened { attempt: own, .. } if own >= attempt);
        match self.entries.last().map(|last| &last.event) {
            Some(Event::RunExported { .. }) => self.export() == export,
            Some(Event::RunEnded { status: RunStatus::Succeeded, .. }) => true,
            Some(Event::RunEnded { .. }) => attempt <= 1 || self.entries.iter().any(reaches_it),
            _ => false,
        }
    }

    /// Returns each child with its latest attempt.
    pub(super) fn children(&self) -> BTreeMap<RunId, u32> {
        let started = self.entries.iter().filter_map(|entry| match &entry.event {
            Event::Started { action: Action::Child { run, .. }, attempt, .. } => {
                Some((run.clone(), *attempt))
            }
            _ => None,
        });
        started.collect()
    }
}
