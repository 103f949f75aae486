//! Makes cores durable. The fronts know an engine only through [`Engine`].

mod audit;
mod crashes;
mod entry;
mod followers;
mod index;
pub mod journal;
mod live;
pub mod migrate;
mod open;
pub mod snapshot;
mod tally;
#[cfg(feature = "temporal")]
mod temporal;
mod values;

use std::sync::Arc;

use async_trait::async_trait;
pub use audit::AuditEntry;
pub use index::{PendingApproval, RunFilter, RunIndexKey, RunSummary, StateFilter};
pub use open::{open, open_folder_store, open_store};
pub use values::path as value_path;

use orkas_core::run::{Entry, Millis, RunId, RunSpec, RunStatus, Signal, SignalError};

use crate::erasure::{ErasedCounts, Erasure};

/// Called after each commit, with a run's entries in order. It must not block.
pub type Observer = Arc<dyn Fn(&RunId, &RunSpec, &[Entry]) + Send + Sync>;

#[async_trait]
pub trait Engine: Send + Sync {
    /// Returns once the run is durable. False if it was there already.
    async fn start(&self, run: &RunId, spec: Arc<RunSpec>) -> Result<bool, EngineError>;

    /// Returns once what the signal caused is durable.
    async fn signal(&self, run: &RunId, signal: Signal) -> Result<(), EngineError>;

    /// What the run was started with, at a cost that does not grow with its journal.
    async fn spec(&self, run: &RunId) -> Result<Arc<RunSpec>, EngineError>;

    /// Stores a whole journal that was written elsewhere and is at rest. It starts nothing, and the observer
    /// hears none of it. Where the engine has the run already, at rest too, it adds the entries that it lacks.
    async fn import(&self, run: &RunId, entries: Vec<Entry>) -> Result<(), EngineError>;

    /// The run's durable entries whose `seq` is above `after`.
    async fn entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>, EngineError>;

    /// As `entries`, but waits until there is one.
    async fn next_entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>, EngineError>;

    /// The one entry with this `seq`.
    async fn entry(&self, run: &RunId, seq: u64) -> Result<Entry, EngineError>;

    /// The run's row in the index.
    async fn summary(&self, run: &RunId) -> Result<RunSummary, EngineError>;

    /// The run's nodes that wait for a person, from the index.
    async fn asks(&self, run: &RunId) -> Result<Vec<PendingApproval>, EngineError>;

    /// Newest first.
    async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>, EngineError>;

    /// How many outermost runs have this status. It may lag a little.
    async fn count(&self, status: RunStatus) -> Result<u64, EngineError>;

    /// Calls of writing tools, how they ended, and people's decisions. It gives the newest `limit` at least.
    async fn audit(&self, before: Option<Millis>, limit: usize) -> Result<Vec<AuditEntry>, EngineError>;

    /// Erases outermost runs with their descendants, and the large values that no other run has. On return
    /// their bytes have left the store, and none of them can write to memory.
    async fn erase(&self, runs: &[RunId], erasure: Erasure) -> Result<ErasedCounts, EngineError>;

    /// Erases the runs that ended before this time, and what the audit log holds from before it of erased runs.
    async fn expire(&self, before: Millis) -> Result<ErasedCounts, EngineError>;

    /// Finishes any erasure that broke off.
    async fn tidy(&self) -> Result<(), EngineError>;

    /// `None` unless `orkas migrate` can move runs here.
    fn migration_target(&self) -> Option<&dyn migrate::MigrationTarget> {
        None
    }

    /// Whether all that it depends on answers.
    async fn probe(&self) -> Result<(), EngineError>;

    /// Other processes work on the same runs, and each observes only its own commits.
    fn is_shared(&self) -> bool;

    /// Begins to stop: starts no more calls, and returns once those in flight have ended and are durable.
    async fn finish_calls(&self);

    /// Drops calls in flight, which run again at the next start or on another replica, and makes the rest durable.
    async fn stop(&self);
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum EngineError {
    #[error("there is no run {0}")]
    NoSuchRun(RunId),
    #[error(transparent)]
    Rejected(#[from] SignalError),
    #[error("runs cannot be stored or read: {0}")]
    Storage(String),
}

impl From<values::ValueError> for EngineError {
    fn from(error: values::ValueError) -> Self {
        storage(error)
    }
}

fn storage(cause: impl ToString) -> EngineError {
    EngineError::Storage(cause.to_string())
}

fn stopping() -> EngineError {
    storage("orkas is stopping")
}
