//! What agents remember. Every call names its scope, and the caller's access to it is checked beforehand.

pub mod amend;
pub mod browse;
mod config;
mod consolidate;
mod decay;
mod error;
pub mod inject;
mod item;
mod message;
pub mod migrate;
pub mod permanent;
mod search;
pub mod short;
pub mod store;
mod tools;
pub mod transfer;

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use orkas_core::run::Scope;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use config::MemoryConfig;
use error::{MemoryConflictError, MemoryStorageError, check_range, storage};
pub use error::{MemoryError, MemoryInputError, Result};
pub use item::{Item, Kind};
pub use message::Message;
pub use search::{Hit, IndexStatus, Query};
use store::{Due, IndexedItem, ItemChange, ItemStore};

use crate::gateway::GatewayClient;

pub const DATABASE: &str = "memory.db";

pub struct Memory {
    pub short: Arc<short::ShortTerm>,
    pub permanent: Arc<permanent::Permanent>,
    /// Limits how many updates of use counts may wait to be written.
    pending_use_counts: Arc<Semaphore>,
    store: Arc<dyn ItemStore>,
    embedder: Option<Arc<search::Embedder>>,
    consolidator: consolidate::Consolidator,
    /// Background work runs in `tasks`, and ends when `stopping` is cancelled.
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Memory {
    /// Embedding starts at once, and consolidation with [`Self::start_consolidating`].
    pub fn open(config: &MemoryConfig, data: &Path, gateway: &GatewayClient) -> Result<Arc<Self>> {
        let store: Arc<dyn ItemStore> = match &config.postgres {
            Some(address) => Arc::new(store::postgres::Postgres::open(address)?),
            None => Arc::new(store::sqlite::Sqlite::open(&data.join(DATABASE))?),
        };
        let embedder = (config.embedder.clone())
            .map(|config| Arc::new(search::Embedder::new(config, gateway.clone(), store.clone())));
        let consolidator = consolidate::Consolidator::new(config.consolidation.clone(), gateway.clone())?;
        let memory = Arc::new(Self {
            short: Arc::new(short::ShortTerm::new(&config.short_term, data)?),
            permanent: Arc::new(permanent::Permanent::open(config.permanent.clone(), data)?),
            pending_use_counts: Arc::new(Semaphore::new(inject::MAX_PENDING_USE_COUNTS)),
            store,
            embedder,
            consolidator,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        if let Some(embedder) = memory.embedder.clone() {
            memory.spawn(async move { embedder.keep_indexing().await });
        }
        let (short, permanent) = (memory.short.clone(), memory.permanent.clone());
        memory.spawn(async move { short.keep_sweeping().await });
        memory.spawn(async move { permanent.keep_polling().await });
        Ok(memory)
    }

    /// Runs `work` in the background, and drops it when memory stops.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Checks that the stores respond, and that this release can read long-term memory's format.
    pub async fn probe(&self) -> Result<()> {
        self.permanent.probe().await?;
        self.store.scopes(None, 1).await.map(drop)
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Counts the sessions that have turns which are not consolidated yet.
    pub async fn backlog(&self, scope: Option<&Scope>) -> Result<u64> {
        self.store.backlog(scope).await
    }

    /// Imports a session that has ended. Returns how many turns were new.
    pub async fn import(
        &self,
        scope: &Scope,
        session: Option<&str>,
        messages: Vec<Message>,
    ) -> Result<usize> {
        let now = Timestamp::now();
        let add = message::turns(session, messages, now)?;
        self.apply(
            scope,
            ItemChange { add, due: Some(Due { at: now, max_waiting_turns: 0 }), ..ItemChange::default() },
        )
        .await
    }

    /// Validates items, indexes their words and wakes the embedder. Every item is added through this.
    pub async fn apply(&self, scope: &Scope, change: ItemChange) -> Result<usize> {
        let ItemChange { add, merge, supersede, due, finish } = change;
        add.iter().try_for_each(Item::check)?;
        let index = |mut item: Item| {
            item.text = storable(&item.text);
            IndexedItem { terms: search::terms_of(&item), item }
        };
        let add = blocking(move || Ok(add.into_iter().map(index).collect())).await?;
        let added = self.store.apply(scope, ItemChange { add, merge, supersede, due, finish }).await?;
        if let Some(embedder) = &self.embedder {
            embedder.wake();
        }
        Ok(added)
    }

    /// Returns the best match first, and no two items with the same text. It does not count a use of the items.
    pub async fn search(&self, scope: &Scope, query: &Query) -> Result<Vec<Hit>> {
        search::search(&*self.store, self.embedder.as_deref(), scope, query, Timestamp::now()).await
    }

    /// Returns `None` if no embedder is configured.
    pub async fn index_status(&self) -> Result<Option<IndexStatus>> {
        match &self.embedder {
            Some(embedder) => embedder.status().await.map(Some),
            None => Ok(None),
        }
    }
}

/// PostgreSQL's text cannot hold a NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(storage)?
}
