//! A run in memory: its core, and the entries, messages and calls that are waiting for the next commit.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::FutureExt;
use orkas_core::run::{
    Command, EffectRequest, Entry, Event, Input, Millis, RunId, RunSpec, Scope, Signal, SignalError, Slot,
    Step, Usage,
};
use orkas_core::scheduler::{Core, RunLimit};
use serde::{Deserialize, Serialize};

use super::indexer::RunIndexer;
use super::values::Values;
use super::{PendingApproval, RunStorageError, RunSummary};
use crate::clock::now;

/// A restore blocks one thread of the pool while others read its large values, so restores must not fill the pool.
pub const MAX_CONCURRENT_RESTORES: usize = 4;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunInput {
    Start(Arc<RunSpec>),
    Signal(Signal),
    Import(Vec<Entry>),
}

impl RunInput {
    pub fn reopens(&self) -> bool {
        matches!(self, Self::Signal(Signal::Retry { .. } | Signal::Reopen { .. }))
    }
}

pub struct ActiveRun {
    id: RunId,
    core: Core,
    indexer: RunIndexer,
    /// The uncommitted entries, each with whether it belongs in the audit log.
    entries: Vec<(Entry, bool)>,
    messages: Vec<(RunId, RunInput)>,
    calls: PendingCalls,
    /// Entries up to this `seq` were imported, so the observer is not told of them.
    imported: u64,
    min_time: Millis,
    /// The scopes that the index already lists the run under.
    indexed_scopes: BTreeSet<Scope>,
}

/// The work that may begin once a commit is durable.
pub struct AfterCommit {
    /// The entries to pass to the observer.
    pub new_entries: Vec<Entry>,
    pub messages: Vec<(RunId, RunInput)>,
    /// These calls must be cancelled before the new ones start.
    pub abandoned: Vec<Slot>,
    pub requests: Vec<EffectRequest>,
}

/// A call that is requested and abandoned within one commit is never made.
#[derive(Default)]
struct PendingCalls {
    abandoned: Vec<Slot>,
    requests: Vec<Option<EffectRequest>>,
    positions: HashMap<Slot, usize>,
}

impl PendingCalls {
    /// A resumed run requests its calls again, and the result of one may arrive before that request is committed.
    fn withdraw(&mut self, slot: &Slot, attempt: u32) {
        if let Some(position) = self.positions.get(slot) {
            self.requests[*position].take_if(|request| request.attempt == attempt);
        }
    }
}

impl ActiveRun {
    /// Creates a run from its first message. Returns `None` for a signal, which needs an existing run.
    pub fn begin(id: RunId, message: RunInput, limit: RunLimit) -> Result<Option<Self>, SignalError> {
        Ok(match message {
            RunInput::Start(spec) => {
                let now = now();
                let (core, step) = Core::begin(id.clone(), spec, now, limit);
                let mut active = Self::new(id, core, RunIndexer::default());
                active.record(step, now);
                Some(active)
            }
            RunInput::Import(entries) => {
                let core = Core::restore(id.clone(), entries.iter().cloned())?;
                let mut active = Self::new(id, core, RunIndexer::default());
                active.append_imported(entries);
                Some(active)
            }
            RunInput::Signal(_) => None,
        })
    }

    /// Replays a journal, and blocks meanwhile. Entries are unpacked one at a time, so a shared value is in memory
    /// once.
    pub fn restore<'a>(
        values: &Values,
        id: RunId,
        packed: impl IntoIterator<Item = &'a String>,
        limit: RunLimit,
    ) -> Result<Self, RunStorageError> {
        let (mut indexer, mut damage) = (RunIndexer::default(), None);
        let entries = packed.into_iter().map_while(|body| {
            let (run, seq) = (id.clone(), indexer.seq + 1);
            let unpacked = match limit {
                RunLimit::MaxBytes(_) => block_on(values.unpack_entry(body)),
                RunLimit::SetAside => block_on(values.unpack_entry_without_data(body)),
            };
            let entry = match unpacked {
                Ok(entry) if entry.seq == seq => Ok(entry),
                Ok(_) => Err(RunStorageError::MissingEntry { run, seq }),
                Err(source) => Err(RunStorageError::UnreadableEntry { run, seq, source }),
            };
            let entry = entry.map_err(|error| damage = Some(error)).ok()?;
            indexer.apply(&entry);
            Some(entry)
        });
        let core = Core::restore_within(id.clone(), entries, limit);
        let core = core.map_err(|error| RunStorageError::UnreadableRun(id.clone(), error.into()));
        let core = damage.map_or(core, Err)?;
        Ok(Self { indexed_scopes: core.scopes().clone(), ..Self::new(id, core, indexer) })
    }

    /// Like `restore`, but if the journal is damaged it returns false, with only the first entry, which names the
    /// owner.
    pub fn restore_for_index(values: &Values, id: RunId, packed: &[String]) -> (Option<Self>, bool) {
        match Self::restore(values, id.clone(), packed, RunLimit::default()) {
            Ok(active) => (Some(active), true),
            Err(error) => {
                tracing::error!(run = %id, %error, "a run is only partly indexed, because its journal is unreadable");
                (Self::restore(values, id, packed.first(), RunLimit::default()).ok(), false)
            }
        }
    }

    fn new(id: RunId, core: Core, indexer: RunIndexer) -> Self {
        let (entries, messages, calls, imported, min_time, indexed_scopes) = Default::default();
        Self { id, core, indexer, entries, messages, calls, imported, min_time, indexed_scopes }
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn core(&self) -> &Core {
        &self.core
    }

    pub fn length(&self) -> u64 {
        self.indexer.seq
    }

    pub fn usage(&self) -> Usage {
        self.indexer.usage
    }

    pub fn ended_at(&self) -> Option<Millis> {
        self.core.status().has_ended().then_some(self.indexer.at)
    }

    pub fn summary(&self) -> RunSummary {
        let start = RunSummary::at_start(self.id.clone(), self.core.spec(), self.indexer.started_at);
        RunSummary { status: self.core.status(), ended_at: self.ended_at(), usage: self.usage(), ..start }
    }

    pub fn approvals(&self) -> Vec<PendingApproval> {
        self.indexer.approvals.values().copied().collect()
    }

    /// Returns whether an uncommitted entry has changed the pending approvals.
    pub fn have_approvals_changed(&self) -> bool {
        self.entries.first().is_some_and(|(first, _)| first.seq <= self.indexer.approvals_changed)
    }

    /// Returns the scopes that the run has started to use since its last commit.
    pub fn unindexed_scopes(&self) -> Vec<Scope> {
        if self.core.scopes().len() == self.indexed_scopes.len() {
            return Vec::new();
        }
        self.core.scopes().difference(&self.indexed_scopes).cloned().collect()
    }

    pub fn handle(&mut self, message: RunInput, is_from_run: bool) -> Result<(), SignalError> {
        match message {
            RunInput::Signal(signal) => self.step(Input::Signal(signal))?,
            RunInput::Import(entries) => self.extend(entries)?,
            RunInput::Start(_) if is_from_run => self.record(self.core.report(), self.now()),
            RunInput::Start(_) => {}
        }
        Ok(())
    }

    pub fn step(&mut self, input: Input) -> Result<(), SignalError> {
        if let Input::Done { slot, attempt, .. } = &input {
            self.calls.withdraw(slot, *attempt);
        }
        let now = self.now();
        self.core.step(input, now).map(|step| self.record(step, now))
    }

    /// Resumes a run whose calls in flight were lost.
    pub fn resume(&mut self) {
        let now = self.now();
        let step = self.core.resume(now);
        self.record(step, now);
    }

    /// Ends a run that was restored only to be set aside, unless it has already ended.
    pub fn end_as_set_aside(&mut self) {
        self.step(Input::Clock).ok();
    }

    /// Returns whether the run is idle, or has an uncommitted result of a call.
    pub fn has_progressed(&self) -> bool {
        let is_result = |event: &Event| matches!(event, Event::Ended { .. } | Event::Retrying { .. });
        self.core.is_idle() || self.entries.iter().any(|(entry, _)| is_result(&entry.event))
    }

    pub fn fire_timers(&mut self) {
        if self.core.wake_at().is_some_and(|due| due <= self.now()) {
            self.step(Input::Clock).ok();
        }
    }

    #[cfg(feature = "temporal")]
    pub fn set_min_time(&mut self, time: Millis) {
        self.min_time = time;
    }

    /// Returns each uncommitted entry with whether it belongs in the audit log.
    pub fn uncommitted(&self) -> &[(Entry, bool)] {
        &self.entries
    }

    pub fn unsent(&self) -> &[(RunId, RunInput)] {
        &self.messages
    }

    pub fn take_committed(&mut self) -> AfterCommit {
        self.indexed_scopes.extend(self.unindexed_scopes());
        let entries = self.entries.drain(..).map(|(entry, _)| entry);
        let PendingCalls { abandoned, requests, .. } = std::mem::take(&mut self.calls);
        AfterCommit {
            new_entries: entries.filter(|entry| entry.seq > self.imported).collect(),
            messages: std::mem::take(&mut self.messages),
            abandoned,
            requests: requests.into_iter().flatten().collect(),
        }
    }

    /// Appends the entries that another daemon wrote after the run was exported. The spec stored here is kept.
    fn extend(&mut self, mut entries: Vec<Entry>) -> Result<(), SignalError> {
        if entries.len() as u64 <= self.length() {
            return Ok(());
        }
        if !self.core.is_at_rest() {
            return Err(SignalError::Conflict(format!("run {} is still running here", self.id)));
        }
        entries[0].event = Event::RunStarted { spec: self.core.spec().clone() };
        self.core = Core::restore(self.id.clone(), entries.iter().cloned())?;
        self.append_imported(entries.split_off(self.length() as usize));
        Ok(())
    }

    fn append_imported(&mut self, entries: Vec<Entry>) {
        entries.into_iter().for_each(|entry| self.append(entry));
        self.imported = self.length();
    }

    fn append(&mut self, entry: Entry) {
        let is_audited = self.indexer.apply(&entry);
        self.entries.push((entry, is_audited));
    }

    /// A run's time never goes back, even if the system clock does.
    fn now(&self) -> Millis {
        now().max(self.indexer.at).max(self.min_time)
    }

    fn record(&mut self, step: Step, at: Millis) {
        for event in step.events {
            self.append(Entry { seq: self.indexer.seq + 1, at, event });
        }
        let PendingCalls { abandoned, requests, positions } = &mut self.calls;
        for command in step.commands {
            match command {
                Command::Start { run, spec } => self.messages.push((run, RunInput::Start(spec))),
                Command::Send { run, signal } => self.messages.push((run, RunInput::Signal(signal))),
                Command::Perform(request) => {
                    positions.insert(request.slot.clone(), requests.len());
                    requests.push(Some(request));
                }
                Command::Abandon(slot) => {
                    positions.remove(&slot).and_then(|position| requests[position].take());
                    abandoned.push(slot);
                }
            }
        }
    }
}

/// Blocks only if the future has to wait, which it does not for an entry without large values.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    (&mut future).now_or_never().unwrap_or_else(|| tokio::runtime::Handle::current().block_on(future))
}
