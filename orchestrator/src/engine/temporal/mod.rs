//! The engine for many replicas. Temporal decides where and when work happens, and the store holds the data.
//!
//! A run is a workflow ([`workflow`]) that brings mail to its core. Each [`turn`] of the core is one page of
//! the run's journal ([`pages`]), and every read is of those pages, so it needs no worker and outlives
//! Temporal's retention.

mod activities;
mod audit;
mod call;
mod connect;
mod draft;
mod erase;
mod flight;
mod gate;
mod index;
mod migrated;
mod owners;
mod pages;
mod post;
mod reindex;
#[cfg(test)]
mod replay;
mod store;
mod turn;
mod wire;
mod worker;
mod workflow;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::ObjectStore;
use orkas_core::run::{Entry, Event, Millis, RunId, RunSpec, RunStatus, Signal};
use pages::{Generation, Page, Pages};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use store::{Parcel, Store, fresh_id};
use temporalio_client::Client;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use wire::Mail;

use super::crashes::Crashes;
use super::followers::Followers;
use super::live::{Live, Message, RESTORES_AT_ONCE};
use super::migrate::MigrationTarget;
use super::values::Values;
use super::{
    AuditEntry, Engine, EngineError, ErasedCounts, Erasure, Observer, PendingApproval, RunFilter, RunSummary,
    stopping, storage,
};
use crate::config::TemporalConfig;
use crate::effect::Effects;
use crate::location::Location;

/// Longer than it takes Temporal to give up on a dead replica.
const TIME_TO_ANSWER: Duration = Duration::from_secs(30);

const TIME_TO_HAND_BACK: Duration = Duration::from_secs(3);

/// A page from this replica wakes its followers at once. For another's they look this often.
const FIRST_LOOK: Duration = Duration::from_millis(20);
const SLOWEST_LOOK: Duration = Duration::from_millis(500);

pub struct Temporal(Arc<Shared>);

struct Shared {
    client: Client,
    task_queue: String,
    effects: Arc<Effects>,
    observer: Observer,
    store: Store,
    values: Arc<Values>,
    pages: Pages,
    specs: Cache<RunId, (Generation, Arc<RunSpec>)>,
    loaded: Cache<RunId, Arc<Mutex<Option<turn::Loaded>>>>,
    restores: Semaphore,
    crashes: Crashes,
    followers: Followers,
    reindexing: tokio::sync::Mutex<()>,
    /// Cancelled once the runs that an earlier release had written at this replica's start are indexed.
    is_indexed: CancellationToken,
    tasks: TaskTracker,
    stop: CancellationToken,
    /// Follows `stop`, once the calls in flight have had their time.
    drop_calls: CancellationToken,
}

impl Temporal {
    /// Takes its share of the work at once.
    pub async fn open(
        config: &TemporalConfig,
        place: &Location,
        objects: Arc<dyn ObjectStore>,
        effects: Arc<Effects>,
        observer: Observer,
    ) -> Result<Self, Box<dyn Error>> {
        let client = connect::connect(config).await?;
        let store = Store::new(objects.clone(), place);
        let task_queue = store.task_queue().await.map_err(|error| format!("{place}: {error}"))?;
        tracing::info!(task_queue, store = %place, "runs are on Temporal");
        let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
        let shared = Arc::new(Shared {
            crashes: Crashes::new(objects.clone(), &tasks, &stop),
            client,
            task_queue,
            effects,
            observer,
            values: Arc::new(Values::new(objects)),
            pages: Pages::new(store.clone()),
            store,
            specs: Cache::new(worker::RUNS_IN_MEMORY),
            loaded: Cache::new(worker::RUNS_IN_MEMORY),
            restores: Semaphore::new(RESTORES_AT_ONCE),
            followers: Followers::default(),
            reindexing: Default::default(),
            is_indexed: CancellationToken::new(),
            tasks,
            stop,
            drop_calls: CancellationToken::new(),
        });
        worker::spawn(shared.clone())?;
        shared.tasks.spawn(shared.stop.clone().run_until_cancelled_owned(shared.clone().keep_indexed()));
        Ok(Self(shared))
    }
}

impl Shared {
    /// Says whether this started the run, of which `pages` were written before.
    async fn ask(&self, run: &RunId, message: Message, pages: u64) -> Result<bool, EngineError> {
        let id = fresh_id();
        self.store.send(Parcel::Message, &id, &message).await?;
        let (request, mut number) = (Mail::Request(id), pages);
        let answer = async {
            self.mail(run, vec![request.clone()]).await?;
            loop {
                let page = self.wait_for(run, number).await?;
                if let Some((_, answer)) = page.heard.iter().find(|(mail, _)| *mail == request) {
                    return Ok(answer.clone()?);
                }
                number += 1;
            }
        };
        match timeout(TIME_TO_ANSWER, answer).await.unwrap_or_else(|_| Err(storage("no replica answered"))) {
            Err(EngineError::Storage(cause)) => Err(storage(format!("{cause}; this may yet take effect"))),
            answer => answer,
        }
    }

    async fn wait_for(&self, run: &RunId, number: u64) -> Result<Arc<Page>, EngineError> {
        let (mut following, mut pause) = (self.followers.follow(run), FIRST_LOOK);
        loop {
            if let Some(page) = self.pages.find(run, number).await? {
                return Ok(page);
            }
            if number > 0 && pause == SLOWEST_LOOK && self.pages.count(run).await? < number {
                return Err(EngineError::NoSuchRun(run.clone()));
            }
            let news = timeout(pause, following.next_commit());
            self.stop.run_until_cancelled(news).await.ok_or_else(stopping)?.ok();
            pause = pause.mul_f32(1.5).min(SLOWEST_LOOK);
        }
    }

    /// How many pages it has.
    async fn existing(&self, run: &RunId) -> Result<u64, EngineError> {
        match self.pages.count(run).await? {
            0 => Err(EngineError::NoSuchRun(run.clone())),
            count => Ok(count),
        }
    }

    async fn spec(&self, run: &RunId) -> Result<Arc<RunSpec>, EngineError> {
        let generation =
            self.pages.generation(run).await?.ok_or_else(|| EngineError::NoSuchRun(run.clone()))?;
        self.specs.remove_if(run, |(cached, _)| *cached != generation);
        let load = async {
            let page = self.pages.get(run, 0).await?;
            match self.values.unpack::<Entry>(page.entries.first().map_or("", |first| first)).await?.event {
                Event::RunStarted { spec } => Ok((generation, spec)),
                _ => Err(storage(format!("the journal of run {run} does not begin with its start"))),
            }
        };
        Ok(self.specs.get_or_insert_async(run, load).await?.1)
    }

    async fn packed_entry(&self, run: &RunId, seq: u64) -> Result<Option<String>, EngineError> {
        let pages = self.pages.count(run).await?;
        let number = self.pages.holding(run, seq, pages).await?;
        let page = if number < pages { self.pages.find(run, number).await? } else { None };
        Ok(page.and_then(|page| page.entries_after(seq.saturating_sub(1)).first().cloned()))
    }

    async fn entries(&self, run: &RunId, after: u64, pages: u64) -> Result<Vec<Entry>, EngineError> {
        let first = self.pages.holding(run, after.saturating_add(1), pages).await?;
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
impl Engine for Temporal {
    async fn start(&self, run: &RunId, spec: Arc<RunSpec>) -> Result<bool, EngineError> {
        if self.0.pages.generation(run).await?.is_some() {
            return Ok(false);
        }
        self.0.refuse_while_erasing(run).await?;
        self.0.ask(run, Message::Start(spec), 0).await
    }

    async fn signal(&self, run: &RunId, signal: Signal) -> Result<(), EngineError> {
        self.0.ask(run, Message::Signal(signal), self.0.existing(run).await?).await.map(drop)
    }

    async fn import(&self, run: &RunId, entries: Vec<Entry>) -> Result<(), EngineError> {
        // A refusal to begin a run would have no page to stand on.
        Live::begin(run.clone(), Message::Import(entries.clone()), Default::default())?;
        self.0.refuse_while_erasing(run).await?;
        self.0.ask(run, Message::Import(entries), self.0.pages.count(run).await?).await.map(drop)
    }

    async fn spec(&self, run: &RunId) -> Result<Arc<RunSpec>, EngineError> {
        self.0.spec(run).await
    }

    async fn entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>, EngineError> {
        self.0.entries(run, after, self.0.existing(run).await?).await
    }

    async fn next_entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>, EngineError> {
        loop {
            let pages = self.0.existing(run).await?;
            let entries = self.0.entries(run, after, pages).await?;
            if !entries.is_empty() {
                return Ok(entries);
            }
            self.0.wait_for(run, pages).await?;
        }
    }

    async fn entry(&self, run: &RunId, seq: u64) -> Result<Entry, EngineError> {
        let body = self.0.packed_entry(run, seq).await?.ok_or_else(|| EngineError::NoSuchRun(run.clone()))?;
        Ok(self.0.values.unpack_entry(&body).await?)
    }

    async fn summary(&self, run: &RunId) -> Result<RunSummary, EngineError> {
        let last = self.0.last_indexed(run).await?;
        last.map(|last| last.summary.clone()).ok_or_else(|| EngineError::NoSuchRun(run.clone()))
    }

    async fn asks(&self, run: &RunId) -> Result<Vec<PendingApproval>, EngineError> {
        Ok(self.0.last_indexed(run).await?.map(|last| last.asks().to_vec()).unwrap_or_default())
    }

    async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>, EngineError> {
        self.0.list(filter).await
    }

    async fn count(&self, status: RunStatus) -> Result<u64, EngineError> {
        self.0.count(status).await
    }

    async fn audit(&self, before: Option<Millis>, limit: usize) -> Result<Vec<AuditEntry>, EngineError> {
        self.0.audit(before, limit).await
    }

    async fn erase(&self, runs: &[RunId], erasure: Erasure) -> Result<ErasedCounts, EngineError> {
        self.0.erase(runs, &erasure).await
    }

    async fn expire(&self, before: Millis) -> Result<ErasedCounts, EngineError> {
        self.0.expire(before).await
    }

    async fn tidy(&self) -> Result<(), EngineError> {
        self.0.finish_erasures(erase::STALE_TOMBSTONE).await
    }

    fn migration_target(&self) -> Option<&dyn MigrationTarget> {
        Some(&*self.0)
    }

    async fn probe(&self) -> Result<(), EngineError> {
        // A bucket or a mount that has gone says "not found" to everything.
        if !self.0.store.has(&store::TASK_QUEUE.into()).await? {
            return Err(storage("the store has lost its objects"));
        }
        connect::probe(&self.0.client).await.map_err(|cause| storage(format!("Temporal: {cause}")))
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
        // A worker that cannot reach Temporal would go on trying to hand its work back.
        timeout(TIME_TO_HAND_BACK, self.finish_calls()).await.ok();
    }
}

impl Drop for Temporal {
    fn drop(&mut self) {
        self.0.stop.cancel();
        self.0.drop_calls.cancel();
    }
}
