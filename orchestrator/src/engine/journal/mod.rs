//! The embedded engine: an append-only journal in SQLite, owned by one process.
//!
//! No call is made and no caller is answered until the events that lead to it are synced to disk.

mod audit;
mod calls;
mod driver;
mod erase;
mod folder;
mod index;
mod list;
mod loaded;
mod mailbox;
mod offline;
mod read;
mod reindex;
mod shred;
#[cfg(test)]
mod simulation;
mod storage;
mod timers;
mod write;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
pub use audit::audit_in;
pub use folder::{DATABASE, OpenError, VALUES};
use futures_util::future::join_all;
use mailbox::Mailboxes;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
pub use offline::{EraseTarget, OfflineJournal, VIEW_FILE, VIEW_TEMP_FILE, erase_in};
use orkas_core::run::{Entry, Event, Millis, RunId, RunSpec, RunStatus, Signal};
use parking_lot::Mutex;
use storage::Storage;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::active::{MAX_CONCURRENT_RESTORES, RunInput};
use super::crashes::CrashTracker;
use super::{
    AuditEntry, Engine, EngineError, ErasedCounts, Erasure, Observer, PendingApproval, Result, RunFilter,
    RunStorageError, RunSummary, watchers,
};
use crate::effect::Effects;

pub struct JournalEngine(Arc<EngineState>);

struct EngineState {
    effects: Arc<Effects>,
    observer: Observer,
    storage: Arc<Storage>,
    restores: Semaphore,
    crashes: CrashTracker,
    mailboxes: Mutex<Mailboxes>,
    watchers: watchers::CommitWatchers,
    /// Runs that could not be loaded. The timer task retries them periodically.
    unreadable: Mutex<HashSet<RunId>>,
    timers_changed: Notify,
    tasks: TaskTracker,
    stop: CancellationToken,
    /// Cancelled after `stop`, when the grace period for calls in flight is over.
    drop_calls: CancellationToken,
}

impl JournalEngine {
    /// Locks the folder, and resumes its open runs.
    pub async fn open(
        data: &Path,
        values: Arc<dyn ObjectStore>,
        effects: Arc<Effects>,
        observer: Observer,
    ) -> Result<Self, OpenError> {
        let storage = Storage::open(data, values)?;
        // Crash records only have to outlive the process, so they are not synced.
        let crash_records = LocalFileSystem::new_with_prefix(data).map_err(folder::failed(data))?;
        let resumed = Self::resume(storage, Arc::new(crash_records), effects, observer).await;
        resumed.map_err(folder::failed(&data.join(DATABASE)))
    }

    async fn resume(
        storage: Arc<Storage>,
        crash_records: Arc<dyn ObjectStore>,
        effects: Arc<Effects>,
        observer: Observer,
    ) -> Result<Self> {
        storage.reindex().await?;
        let interrupted = storage.readers.read(read::interrupted).await?;
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        let engine = Arc::new(EngineState {
            crashes: CrashTracker::new(crash_records, &tasks, &stop),
            effects,
            observer,
            storage,
            restores: Semaphore::new(MAX_CONCURRENT_RESTORES),
            mailboxes: Mutex::default(),
            watchers: watchers::CommitWatchers::default(),
            unreadable: Mutex::default(),
            timers_changed: Notify::new(),
            tasks,
            stop,
            drop_calls: CancellationToken::new(),
        });
        interrupted.iter().for_each(|run| engine.wake(run));
        engine.tasks.spawn(timers::run(engine.clone()));
        Ok(Self(engine))
    }
}

impl EngineState {
    fn mark_unreadable(&self, run: &RunId, error: &EngineError) {
        tracing::error!(%run, %error, "a run is held up until it can be read");
        self.unreadable.lock().insert(run.clone());
    }

    /// Returns once the erased runs have been unloaded and their calls cancelled.
    async fn erase(self: &Arc<Self>, runs: Vec<RunId>, erasure: Erasure) -> Result<ErasedCounts> {
        let (erased, ids) = self.storage.erase_rows(runs, erasure).await?;
        let loaded = ids.iter().filter(|id| self.mailboxes.lock().contains_key(*id));
        let woken: Vec<_> = loaded.map(|id| self.send(id, None)).collect();
        join_all(woken).await;
        ids.iter().for_each(|id| self.watchers.notify(id));
        Ok(erased)
    }
}

#[async_trait]
impl Engine for JournalEngine {
    async fn start(&self, run: &RunId, spec: Arc<RunSpec>) -> Result<bool> {
        self.0.send(run, Some(RunInput::Start(spec))).await
    }

    async fn signal(&self, run: &RunId, signal: Signal) -> Result<()> {
        self.0.send(run, Some(RunInput::Signal(signal))).await.map(drop)
    }

    async fn spec(&self, run: &RunId) -> Result<Arc<RunSpec>> {
        match self.entry(run, 1).await?.event {
            Event::RunStarted { spec } => Ok(spec),
            _ => Err(RunStorageError::MissingStart(run.clone()).into()),
        }
    }

    async fn import(&self, run: &RunId, entries: Vec<Entry>) -> Result<()> {
        self.0.send(run, Some(RunInput::Import(entries))).await.map(drop)
    }

    async fn entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>> {
        self.0.storage.entries(run, after).await
    }

    async fn next_entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>> {
        let mut subscription = self.0.watchers.subscribe(run);
        loop {
            let entries = self.entries(run, after).await?;
            if !entries.is_empty() {
                return Ok(entries);
            }
            let commit = self.0.stop.run_until_cancelled(subscription.next_commit());
            commit.await.ok_or(RunStorageError::Stopping)?;
        }
    }

    async fn entry(&self, run: &RunId, seq: u64) -> Result<Entry> {
        let body = self.0.storage.readers.read_run(run, move |database, run| read::entry(database, run, seq));
        self.0.storage.unpack(run, &body.await?.ok_or_else(|| EngineError::NoSuchRun(run.clone()))?).await
    }

    async fn summary(&self, run: &RunId) -> Result<RunSummary> {
        let summary = self.0.storage.readers.read_run(run, list::summary).await?;
        summary.ok_or_else(|| EngineError::NoSuchRun(run.clone()))
    }

    async fn approvals(&self, run: &RunId) -> Result<Vec<PendingApproval>> {
        self.0.storage.readers.read_run(run, list::approvals).await
    }

    async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>> {
        self.0.storage.list(filter).await
    }

    async fn count(&self, status: RunStatus) -> Result<u64> {
        self.0.storage.readers.read(move |database| list::count(database, status)).await
    }

    async fn audit(&self, before: Option<Millis>, limit: usize) -> Result<Vec<AuditEntry>> {
        audit::page(&self.0.storage.readers, &self.0.storage.values, before, limit).await
    }

    async fn erase(&self, runs: &[RunId], erasure: Erasure) -> Result<ErasedCounts> {
        let mut erased = ErasedCounts::default();
        for runs in runs.chunks(erase::RUNS_PER_COMMIT) {
            erased += self.0.erase(runs.to_vec(), erasure.clone()).await?;
        }
        Ok(ErasedCounts { values: self.0.storage.finish_erasures().await?, ..erased })
    }

    async fn expire(&self, before: Millis) -> Result<ErasedCounts> {
        let mut erased = ErasedCounts::default();
        self.0.storage.expire_audit(before).await?;
        loop {
            let runs = self.0.storage.expired(before).await?;
            if runs.is_empty() {
                return Ok(ErasedCounts { values: self.0.storage.finish_erasures().await?, ..erased });
            }
            erased += self.0.erase(runs, Erasure::Expire { before }).await?;
        }
    }

    async fn finish_erasures(&self) -> Result<()> {
        self.0.storage.finish_erasures().await.map(drop)
    }

    async fn probe(&self) -> Result<()> {
        self.list(&RunFilter { limit: 1, children: true, ..RunFilter::default() }).await.map(drop)
    }

    fn is_shared(&self) -> bool {
        false
    }

    async fn finish_calls(&self) {
        self.0.stop.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    async fn stop(&self) {
        self.0.stop.cancel();
        self.0.drop_calls.cancel();
        self.finish_calls().await;
        self.0.storage.close().await;
    }
}

impl Drop for JournalEngine {
    fn drop(&mut self) {
        self.0.stop.cancel();
        self.0.drop_calls.cancel();
    }
}
