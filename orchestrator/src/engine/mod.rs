//! Makes runs durable. The service uses an engine only through [`Engine`].

mod active;
mod audit;
mod crashes;
mod entry;
mod error;
mod index;
mod indexer;
pub mod journal;
pub mod migrate;
mod open;
pub mod snapshot;
#[cfg(feature = "temporal")]
mod temporal;
mod values;
mod watchers;

use std::sync::Arc;

use async_trait::async_trait;
pub use audit::AuditEntry;
pub use error::{EngineError, Result, RunStorageError};
pub use index::{PendingApproval, RunFilter, RunIndexKey, RunSummary, StateFilter};
pub use open::{open, open_folder_store, open_store};
use orkas_core::run::{Entry, Millis, RunId, RunSpec, RunStatus, Signal};
pub use values::{path as value_path, references_in};

use crate::erasure::{ErasedCounts, Erasure};

/// Called after each commit, with a run's entries in order. It must not block.
pub type Observer = Arc<dyn Fn(&RunId, &[Entry]) + Send + Sync>;

#[async_trait]
pub trait Engine: Send + Sync {
    /// Returns once the run is durable. The result is false if it already existed.
    async fn start(&self, run: &RunId, spec: Arc<RunSpec>) -> Result<bool>;

    /// Returns once the signal's events are durable.
    async fn signal(&self, run: &RunId, signal: Signal) -> Result<()>;

    /// Returns the spec that the run started with, without reading the rest of its journal.
    async fn spec(&self, run: &RunId) -> Result<Arc<RunSpec>>;

    /// Stores the journal of a run that is at rest, without resuming it or notifying the observer. If the run already
    /// exists here and is at rest, only the missing entries are added.
    async fn import(&self, run: &RunId, entries: Vec<Entry>) -> Result<()>;

    /// Returns the run's durable entries whose `seq` is above `after`.
    async fn entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>>;

    /// Like `entries`, but waits until there is at least one.
    async fn next_entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>>;

    async fn entry(&self, run: &RunId, seq: u64) -> Result<Entry>;

    /// Returns the run's row in the index.
    async fn summary(&self, run: &RunId) -> Result<RunSummary>;

    /// Returns the run's nodes that wait for a person, from the index.
    async fn approvals(&self, run: &RunId) -> Result<Vec<PendingApproval>>;

    /// Lists runs, newest first.
    async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>>;

    /// Counts the root runs with this status. The count may lag a little.
    async fn count(&self, status: RunStatus) -> Result<u64>;

    /// Returns at least the newest `limit` audit entries: calls to tools that write, their results, and people's
    /// decisions.
    async fn audit(&self, before: Option<Millis>, limit: usize) -> Result<Vec<AuditEntry>>;

    /// Erases root runs, their descendants, and the large values that no other run uses. On return the data is gone
    /// from storage, and none of the runs can write to memory.
    async fn erase(&self, runs: &[RunId], erasure: Erasure) -> Result<ErasedCounts>;

    /// Erases the runs that ended before this time, and the older audit entries of runs that were already erased.
    async fn expire(&self, before: Millis) -> Result<ErasedCounts>;

    /// Finishes any erasure that was interrupted.
    async fn finish_erasures(&self) -> Result<()>;

    /// Returns `None` unless `orkas migrate` can move runs to this engine.
    fn migration_target(&self) -> Option<&dyn migrate::MigrationTarget> {
        None
    }

    /// Checks that every service that the engine depends on responds.
    async fn probe(&self) -> Result<()>;

    /// Returns whether other processes work on the same runs. Each process observes only its own commits.
    fn is_shared(&self) -> bool;

    /// Starts no more calls, and returns once the results of those in flight are durable.
    async fn finish_calls(&self);

    /// Cancels calls in flight and commits everything else. The calls are repeated after a restart or on another
    /// replica.
    async fn stop(&self);
}

/// Runs `work` on the blocking pool. Unit tests run it in place, which keeps the simulation deterministic.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if cfg!(test) {
        tokio::task::yield_now().await;
        return Ok(work());
    }
    Ok(tokio::task::spawn_blocking(work).await?)
}
