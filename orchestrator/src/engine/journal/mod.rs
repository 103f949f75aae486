//! The embedded engine: an append-only journal in SQLite, owned by one process.
//!
//! Nothing is done, answered or shown before the events behind it are synced to disk.

mod audit;
mod calls;
mod driver;
mod erase;
mod folder;
mod ledger;
mod list;
mod listing;
mod mail;
mod read;
mod reindex;
mod shred;
mod stopped;
mod storage;
mod timers;
mod unattended;
mod write;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
pub use audit::audit_in;
pub use folder::{DATABASE, OpenError, VALUES};
use futures_util::future::join_all;
use mail::Mailboxes;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
pub use stopped::Stopped;
use storage::Storage;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use unattended::{CARD, CARD_DRAFT, Wanted, erase_in};

use orkas_core::run::{Entry, Event, Millis, RunId, RunSpec, RunStatus, Signal};

use super::crashes::Crashes;
use super::live::{Message, RESTORES_AT_ONCE};
use super::{
    AuditEntry, Engine, EngineError, ErasedCounts, Erasure, Observer, PendingApproval, RunFilter, RunSummary,
    followers, stopping, storage,
};
use crate::effect::Effects;

pub struct Embedded(Arc<Shared>);

struct Shared {
    effects: Arc<Effects>,
    observer: Observer,
    storage: Arc<Storage>,
    restores: Semaphore,
    crashes: Crashes,
    mailboxes: Mutex<Mailboxes>,
    followers: followers::Followers,
    /// Runs that could not be loaded. They are tried again now and then.
    set_aside: Mutex<HashSet<RunId>>,
    timers_changed: Notify,
    tasks: TaskTracker,
    stop: CancellationToken,
    /// Follows `stop`, once the calls in flight have had their time.
    drop_calls: CancellationToken,
}

impl Embedded {
    /// Locks the folder, and lets every run in it go on.
    pub async fn open(
        data: &Path,
        values: Arc<dyn ObjectStore>,
        effects: Arc<Effects>,
        observer: Observer,
    ) -> Result<Self, OpenError> {
        let storage = Arc::new(Storage::open(data, values)?);
        let failed =
            |error: EngineError| OpenError::Failed { path: data.join(DATABASE), cause: error.to_string() };
        storage.reindex().await.map_err(failed)?;
        let interrupted = storage.readers.read(read::interrupted).await.map_err(failed)?;
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        // These files only have to outlive the process, so they are not synced.
        let unsynced = LocalFileSystem::new_with_prefix(data);
        let unsynced = unsynced
            .map_err(|error| OpenError::Failed { path: data.to_owned(), cause: error.to_string() })?;
        let shared = Arc::new(Shared {
            crashes: Crashes::new(Arc::new(unsynced), &tasks, &stop),
            effects,
            observer,
            storage,
            restores: Semaphore::new(RESTORES_AT_ONCE),
            mailboxes: Mutex::default(),
            followers: followers::Followers::default(),
            set_aside: Mutex::default(),
            timers_changed: Notify::new(),
            tasks,
            stop,
            drop_calls: CancellationToken::new(),
        });
        interrupted.iter().for_each(|run| shared.wake(run));
        shared.tasks.spawn(timers::keep(shared.clone()));
        Ok(Self(shared))
    }
}

impl Shared {
    fn set_aside(&self, run: &RunId, error: &EngineError) {
        tracing::error!(%run, %error, "a run is held up until it can be read");
        self.set_aside.lock().insert(run.clone());
    }

    /// Returns once the runs that were in memory have left it, and have dropped their calls.
    async fn erase(
        self: &Arc<Self>,
        runs: Vec<RunId>,
        erasure: Erasure,
    ) -> Result<ErasedCounts, EngineError> {
        let (erased, ids) = self.storage.erase_rows(runs, erasure).await?;
        let loaded = ids.iter().filter(|id| self.mailboxes.lock().contains_key(*id));
        let woken: Vec<_> = loaded.map(|id| self.post(id, None)).collect();
        join_all(woken).await;
        ids.iter().for_each(|id| self.followers.tell(id));
        Ok(erased)
    }

    async fn entry(&self, run: &RunId, body: &str) -> Result<Entry, EngineError> {
        self.storage
            .values
            .unpack_entry(body)
            .await
            .map_err(|error| storage(format!("run {run} is unreadable: {error}")))
    }
}

#[async_trait]
impl Engine for Embedded {
    async fn start(&self, run: &RunId, spec: Arc<RunSpec>) -> Result<bool, EngineError> {
        self.0.post(run, Some(Message::Start(spec))).await
    }

    async fn signal(&self, run: &RunId, signal: Signal) -> Result<(), EngineError> {
        self.0.post(run, Some(Message::Signal(signal))).await.map(drop)
    }

    async fn spec(&self, run: &RunId) -> Result<Arc<RunSpec>, EngineError> {
        match self.entry(run, 1).await?.event {
            Event::RunStarted { spec } => Ok(spec),
            _ => Err(storage(format!("the journal of run {run} does not begin with its start"))),
        }
    }

    async fn import(&self, run: &RunId, entries: Vec<Entry>) -> Result<(), EngineError> {
        self.0.post(run, Some(Message::Import(entries))).await.map(drop)
    }

    async fn entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>, EngineError> {
        let id = run.clone();
        let stored = self.0.storage.readers.read(move |database| read::run(database, &id, after)).await?;
        let mut entries = Vec::new();
        for body in stored.ok_or_else(|| EngineError::NoSuchRun(run.clone()))?.entries {
            entries.push(self.0.entry(run, &body).await?);
            tokio::task::coop::consume_budget().await;
        }
        Ok(entries)
    }

    async fn next_entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>, EngineError> {
        let mut following = self.0.followers.follow(run);
        loop {
            let entries = self.entries(run, after).await?;
            if !entries.is_empty() {
                return Ok(entries);
            }
            self.0.stop.run_until_cancelled(following.next_commit()).await.ok_or_else(stopping)?;
        }
    }

    async fn entry(&self, run: &RunId, seq: u64) -> Result<Entry, EngineError> {
        let id = run.clone();
        let body = self.0.storage.readers.read(move |database| read::entry(database, &id, seq)).await?;
        self.0.entry(run, &body.ok_or_else(|| EngineError::NoSuchRun(run.clone()))?).await
    }

    async fn summary(&self, run: &RunId) -> Result<RunSummary, EngineError> {
        self.0.storage.summary(run).await
    }

    async fn asks(&self, run: &RunId) -> Result<Vec<PendingApproval>, EngineError> {
        let id = run.clone();
        self.0.storage.readers.read(move |database| list::asks(database, &id)).await
    }

    async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>, EngineError> {
        self.0.storage.list(filter).await
    }

    async fn count(&self, status: RunStatus) -> Result<u64, EngineError> {
        self.0.storage.readers.read(move |database| list::count(database, status)).await
    }

    async fn audit(&self, before: Option<Millis>, limit: usize) -> Result<Vec<AuditEntry>, EngineError> {
        audit::page(&self.0.storage.readers, &self.0.storage.values, before, limit).await
    }

    async fn erase(&self, runs: &[RunId], erasure: Erasure) -> Result<ErasedCounts, EngineError> {
        let mut erased = ErasedCounts::default();
        for runs in runs.chunks(erase::RUNS_A_COMMIT) {
            erased += self.0.erase(runs.to_vec(), erasure.clone()).await?;
        }
        Ok(ErasedCounts { values: self.0.storage.tidy().await?, ..erased })
    }

    async fn expire(&self, before: Millis) -> Result<ErasedCounts, EngineError> {
        let mut erased = ErasedCounts::default();
        self.0.storage.expire_audit(before).await?;
        loop {
            let runs = self.0.storage.expired(before).await?;
            if runs.is_empty() {
                return Ok(ErasedCounts { values: self.0.storage.tidy().await?, ..erased });
            }
            erased += self.0.erase(runs, Erasure::Expire { before }).await?;
        }
    }

    async fn tidy(&self) -> Result<(), EngineError> {
        self.0.storage.tidy().await.map(drop)
    }

    async fn probe(&self) -> Result<(), EngineError> {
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

impl Drop for Embedded {
    fn drop(&mut self) {
        self.0.stop.cancel();
        self.0.drop_calls.cancel();
    }
}

impl From<rusqlite::Error> for EngineError {
    fn from(error: rusqlite::Error) -> Self {
        storage(error)
    }
}
