//! A run and its descendants as plain journals, which any engine can give and any engine can take.

mod file;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

pub use file::Snapshot;

use orkas_core::run::{Action, Entry, Event, RunId, RunSpec, RunStatus, SignalError};
use orkas_core::scheduler::Core;

use super::{Engine, EngineError};

const TIME_TO_REST: Duration = Duration::from_secs(30);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

pub struct Journal {
    pub id: RunId,
    pub entries: Vec<Entry>,
}

/// The journals of a run that has ended or was exported, and of its descendants, each after its parent.
/// Word to stop may still be on its way to those, so this waits until each is at rest.
pub async fn gather(engine: &dyn Engine, run: &RunId) -> Result<Vec<Journal>, EngineError> {
    let root = Journal { id: run.clone(), entries: engine.entries(run, 0).await? };
    let export = root.export().map(str::to_owned);
    if !root.is_at_rest(1, export.as_deref()) {
        return Err(SignalError::Conflict(format!("run {run} is going on")).into());
    }
    let (mut wanted, mut journals) = (VecDeque::from_iter(root.children()), vec![root]);
    while let Some((id, attempt)) = wanted.pop_front() {
        let late = || EngineError::Storage(format!("run {id} has not stopped yet; export again"));
        let journal =
            tokio::time::timeout(TIME_TO_REST, at_rest(engine, &id, attempt, export.as_deref())).await;
        let journal = journal.map_err(|_| late())??;
        wanted.extend(journal.children());
        journals.push(journal);
    }
    Ok(journals)
}

async fn at_rest(
    engine: &dyn Engine,
    id: &RunId,
    attempt: u32,
    export: Option<&str>,
) -> Result<Journal, EngineError> {
    let mut journal = Journal { id: id.clone(), entries: Vec::new() };
    while !journal.is_at_rest(attempt, export) {
        match engine.next_entries(id, journal.entries.len() as u64).await {
            Err(EngineError::NoSuchRun(_)) => tokio::time::sleep(LOOK_AGAIN).await,
            more => journal.entries.extend(more?),
        }
    }
    Ok(journal)
}

/// Whether these could have come from [`gather`], and this program can go on with them.
pub fn check(journals: &[Journal]) -> Result<(), String> {
    let root = journals.first().ok_or("it holds no run")?;
    let mut awaited = HashMap::from([(root.id.clone(), (None, 1))]);
    for journal @ Journal { id, entries } in journals {
        let (parent, attempt) = awaited.remove(id).ok_or_else(|| format!("no run in it started run {id}"))?;
        uuid::Uuid::try_parse(&id.0).map_err(|_| format!("{:?} is not a run's id", id.0))?;
        if let Some((_, seq)) = entries.iter().zip(1..).find(|(entry, seq)| entry.seq != *seq) {
            return Err(format!("entry {seq} of run {id} is missing"));
        }
        if !journal.is_at_rest(attempt, root.export()) {
            return Err(format!("the journal of run {id} stops before its export or its end"));
        }
        if let Some(entry) = entries.iter().find(|entry| miscounts_items(&entry.event)) {
            return Err(format!("entry {} of run {id} miscounts its items", entry.seq));
        }
        let core = Core::restore(id.clone(), entries.iter().cloned())?;
        if core.spec().parent.as_ref().map(|parent| &parent.run) != parent {
            return Err(format!("run {id} names the wrong parent"));
        }
        for (child, attempt) in journal.children() {
            awaited.insert(child, (Some(id), attempt));
        }
    }
    awaited.into_keys().next().map_or(Ok(()), |id| Err(format!("run {id} is missing")))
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

    /// The export by which it stands still.
    pub fn export(&self) -> Option<&str> {
        match &self.entries.last()?.event {
            Event::RunExported { export, .. } => Some(export),
            _ => None,
        }
    }

    /// A run that an earlier export stopped is about to go on. So is one that ended short of the `attempt`
    /// that its parent is on.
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

    /// Each with its latest attempt.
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
