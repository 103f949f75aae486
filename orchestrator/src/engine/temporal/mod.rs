//! The engine for many replicas. Temporal decides where and when work happens, and an object store holds the data.
//!
//! A run is a [`workflow`] that delivers inputs to its core. Each [`step`] of the core writes one page of the run's
//! journal ([`pages`]). All reads use those pages, so they need no worker and outlast Temporal's retention.

mod activities;
mod audit;
mod call;
mod connect;
mod draft;
mod erase;
mod error;
mod gate;
mod index;
mod migrated;
mod owners;
mod pages;
mod reindex;
#[cfg(test)]
mod replay;
mod running;
mod signals;
mod step;
mod store;
mod wire;
mod worker;
mod workflow;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use error::TemporalError;
use object_store::ObjectStore;
use orkas_core::run::{Entry, Event, Millis, RunId, RunSpec, RunStatus, Signal};
use pages::{Generation, Page, Pages};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use store::{PayloadKind, ReplicaStore, new_payload_id};
use temporalio_client::Client;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use wire::Delivery;

use super::active::{ActiveRun, MAX_CONCURRENT_RESTORES, RunInput};
use super::crashes::CrashTracker;
use super::migrate::MigrationTarget;
use super::values::Values;
use super::watchers::CommitWatchers;
use super::{
    AuditEntry, Engine, EngineError, ErasedCounts, Erasure, Observer, PendingApproval, Result, RunFilter,
    RunStorageError, RunSummary,
};
use crate::config::TemporalConfig;
use crate::effect::Effects;
use crate::location::{Location, LocationError};

/// This is longer than Temporal takes to give up on a dead replica.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// A page from this replica wakes waiting readers at once. They poll for pages from other replicas.
const MIN_POLL_DELAY: Duration = Duration::from_millis(20);
const MAX_POLL_DELAY: Duration = Duration::from_millis(500);

pub struct TemporalEngine(Arc<Replica>);

struct Replica {
    client: Client,
    task_queue: String,
    effects: Arc<Effects>,
    observer: Observer,
    store: ReplicaStore,
    values: Arc<Values>,
    pages: Pages,
    specs: Cache<RunId, (Generation, Arc<RunSpec>)>,
    loaded: Cache<RunId, Arc<Mutex<Option<step::CachedRun>>>>,
    restores: Semaphore,
    crashes: CrashTracker,
    watchers: CommitWatchers,
    reindexing: tokio::sync::Mutex<()>,
    /// Cancelled once the runs that an earlier release wrote before this replica started are indexed.
    is_indexed: CancellationToken,
    tasks: TaskTracker,
    stop: CancellationToken,
    /// Cancelled after `stop`, when the grace period for calls in flight is over.
    drop_calls: CancellationToken,
}

impl TemporalEngine {
    /// Starts a worker, which takes on runs at once.
    pub async fn open(
        config: &TemporalConfig,
        location: &Location,
        objects: Arc<dyn ObjectStore>,
        effects: Arc<Effects>,
        observer: Observer,
    ) -> Result<Self, Box<dyn Error>> {
        let client = connect::connect(config).await?;
        let store = ReplicaStore::new(objects.clone(), location);
        let unusable = |error: EngineError| LocationError::Use(location.to_string(), error.into());
        let task_queue = store.task_queue().await.map_err(unusable)?;
        tracing::info!(task_queue, store = %location, "runs are on Temporal");
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        let replica = Arc::new(Replica {
            crashes: CrashTracker::new(objects.clone(), &tasks, &stop),
            client,
            task_queue,
            effects,
            observer,
            values: Arc::new(Values::new(objects)),
            pages: Pages::new(store.clone()),
            store,
            specs: Cache::new(worker::MAX_CACHED_RUNS),
            loaded: Cache::new(worker::MAX_CACHED_RUNS),
            restores: Semaphore::new(MAX_CONCURRENT_RESTORES),
            watchers: CommitWatchers::default(),
            reindexing: Default::default(),
            is_indexed: CancellationToken::new(),
            tasks,
            stop,
            drop_calls: CancellationToken::new(),
        });
        worker::spawn(replica.clone())?;
        replica.tasks.spawn(replica.stop.clone().run_until_cancelled_owned(replica.clone().keep_indexed()));
        Ok(Self(replica))
    }
}

impl Replica {
    /// Sends a message to a run that has `pages` pages, and waits until it is handled. Returns whether it started the
    /// run.
    async fn request(&self, run: &RunId, message: RunInput, pages: u64) -> Result<bool> {
        let id = new_payload_id();
        self.store.send(PayloadKind::Message, &id, &message).await?;
        let (request, mut number) = (Delivery::Request(id), pages);
        let answer = async {
            self.deliver(run, vec![request.clone()]).await?;
            loop {
                let page = self.wait_for(run, number).await?;
                if let Some((_, answer)) = page.handled.iter().find(|(delivery, _)| *delivery == request) {
                    return Ok(answer.clone()?);
                }
                number += 1;
            }
        };
        let answer = timeout(REQUEST_TIMEOUT, answer).await;
        answer.unwrap_or_else(|_| Err(TemporalError::NoReplica.into())).map_err(EngineError::unconfirmed)
    }

    async fn wait_for(&self, run: &RunId, number: u64) -> Result<Arc<Page>> {
        let (mut subscription, mut delay) = (self.watchers.subscribe(run), MIN_POLL_DELAY);
        loop {
            if let Some(page) = self.pages.find(run, number).await? {
                return Ok(page);
            }
            if number > 0 && delay == MAX_POLL_DELAY && self.pages.count(run).await? < number {
                return Err(EngineError::NoSuchRun(run.clone()));
            }
            let commit = timeout(delay, subscription.next_commit());
            self.stop.run_until_cancelled(commit).await.ok_or(RunStorageError::Stopping)?.ok();
            delay = delay.mul_f32(1.5).min(MAX_POLL_DELAY);
        }
    }

    async fn require_pages(&self, run: &RunId) -> Result<u64> {
        match self.pages.count(run).await? {
            0 => Err(EngineError::NoSuchRun(run.clone())),
            count => Ok(count),
        }
    }

    async fn spec(&self, run: &RunId) -> Result<Arc<RunSpec>> {
        let generation =
            self.pages.generation(run).await?.ok_or_else(|| EngineError::NoSuchRun(run.clone()))?;
        self.specs.remove_if(run, |(cached, _)| *cached != generation);
        let load = async {
            let page = self.pages.get(run, 0).await?;
            match self.values.unpack::<Entry>(page.entries.first().map_or("", |first| first)).await?.event {
                Event::RunStarted { spec } => Ok::<_, EngineError>((generation, spec)),
                _ => Err(RunStorageError::MissingStart(run.clone()).into()),
            }
        };
        Ok(self.specs.get_or_insert_async(run, load).await?.1)
    }

    async fn packed_entry(&self, run: &RunId, seq: u64) -> Result<Option<String>> {
        let pages = self.pages.count(run).await?;
        let number = self.pages.find_entry_page(run, seq, pages).await?;
        let page = if number < pages { self.pages.find(run, number).await? } else { None };
        Ok(page.and_then(|page| page.entries_after(seq.saturating_sub(1)).first().cloned()))
    }

    async fn entries(&self, run: &RunId, after: u64, pages: u64) -> Result<Vec<Entry>> {
        let first = self.pages.find_entry_page(run, after.saturating_add(1), pages).await?;
        let mut entries = Vec::new();
        for page in self.pages.range(run, first..pages).await? {
            for body in page.entries_after(after) {
                entries.push(self.values.unpack_entry(body).await?);
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(entries)
    }
}

#[async_trait]
impl Engine for TemporalEngine {
    async fn start(&self, run: &RunId, spec: Arc<RunSpec>) -> Result<bool> {
        if self.0.pages.generation(run).await?.is_some() {
            return Ok(false);
        }
        self.0.refuse_while_erasing(run).await?;
        self.0.request(run, RunInput::Start(spec), 0).await
    }

    async fn signal(&self, run: &RunId, signal: Signal) -> Result<()> {
        self.0.request(run, RunInput::Signal(signal), self.0.require_pages(run).await?).await.map(drop)
    }

    async fn import(&self, run: &RunId, entries: Vec<Entry>) -> Result<()> {
        // Validate the journal here, since a run that fails to begin has no page on which to report the error.
        ActiveRun::begin(run.clone(), RunInput::Import(entries.clone()), Default::default())?;
        self.0.refuse_while_erasing(run).await?;
        self.0.request(run, RunInput::Import(entries), self.0.pages.count(run).await?).await.map(drop)
    }

    async fn spec(&self, run: &RunId) -> Result<Arc<RunSpec>> {
        self.0.spec(run).await
    }

    async fn entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>> {
        self.0.entries(run, after, self.0.require_pages(run).await?).await
    }

    async fn next_entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>> {
        loop {
            let pages = self.0.require_pages(run).await?;
            let entries = self.0.entries(run, after, pages).await?;
            if !entries.is_empty() {
                return Ok(entries);
            }
            self.0.wait_for(run, pages).await?;
        }
    }

    async fn entry(&self, run: &RunId, seq: u64) -> Result<Entry> {
        let body = self.0.packed_entry(run, seq).await?.ok_or_else(|| EngineError::NoSuchRun(run.clone()))?;
        Ok(self.0.values.unpack_entry(&body).await?)
    }

    async fn summary(&self, run: &RunId) -> Result<RunSummary> {
        let last = self.0.last_indexed(run).await?;
        last.map(|last| last.summary.clone()).ok_or_else(|| EngineError::NoSuchRun(run.clone()))
    }

    async fn approvals(&self, run: &RunId) -> Result<Vec<PendingApproval>> {
        Ok(self.0.last_indexed(run).await?.map(|last| last.approvals().to_vec()).unwrap_or_default())
    }

    async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>> {
        self.0.list(filter).await
    }

    async fn count(&self, status: RunStatus) -> Result<u64> {
        self.0.count(status).await
    }

    async fn audit(&self, before: Option<Millis>, limit: usize) -> Result<Vec<AuditEntry>> {
        self.0.audit(before, limit).await
    }

    async fn erase(&self, runs: &[RunId], erasure: Erasure) -> Result<ErasedCounts> {
        self.0.erase(runs, &erasure).await
    }

    async fn expire(&self, before: Millis) -> Result<ErasedCounts> {
        self.0.expire(before).await
    }

    async fn finish_erasures(&self) -> Result<()> {
        self.0.finish_older_than(erase::STALE_TOMBSTONE_AGE).await
    }

    fn migration_target(&self) -> Option<&dyn MigrationTarget> {
        Some(&*self.0)
    }

    async fn probe(&self) -> Result<()> {
        // A bucket or mount that has disappeared reports every object as not found.
        if !self.0.store.has(&store::TASK_QUEUE.into()).await? {
            return Err(TemporalError::StoreLost.into());
        }
        connect::probe(&self.0.client).await.map_err(connect::request_failed)
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn finish_calls(&self) {
        self.0.stop.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    async fn stop(&self) {
        self.0.drop_calls.cancel();
        // A worker that cannot reach Temporal would otherwise try for ever to hand its tasks back.
        timeout(STOP_TIMEOUT, self.finish_calls()).await.ok();
    }
}

impl Drop for TemporalEngine {
    fn drop(&mut self) {
        self.0.stop.cancel();
        self.0.drop_calls.cancel();
    }
}
