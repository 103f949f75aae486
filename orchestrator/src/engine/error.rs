//! The errors of every engine.

use std::sync::Arc;

use orkas_core::run::{RunId, SignalError};

use super::snapshot::SnapshotError;
use super::values::ValueError;
use crate::error::BoxError;

pub type Result<T, E = EngineError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum EngineError {
    #[error("there is no run {0}")]
    NoSuchRun(RunId),
    #[error(transparent)]
    Rejected(#[from] SignalError),
    #[error("runs cannot be stored or read: {0}")]
    Storage(#[source] Arc<RunStorageError>),
}

#[derive(Debug, thiserror::Error)]
pub enum RunStorageError {
    #[error("orkas is stopping")]
    Stopping,
    #[error("{0}; this may yet take effect")]
    Unconfirmed(#[source] Arc<Self>),
    #[error("entry {seq} of run {run} is missing")]
    MissingEntry { run: RunId, seq: u64 },
    #[error("entry {seq} of run {run} is unreadable: {source}")]
    UnreadableEntry { run: RunId, seq: u64, source: ValueError },
    #[error("run {0} is unreadable: {1}")]
    UnreadableRun(RunId, #[source] BoxError),
    #[error("the journal of run {0} does not begin with its start")]
    MissingStart(RunId),
    #[error("run {0} has not stopped yet; export again")]
    ExportTimedOut(RunId),
    #[error("runs can be moved only to Temporal")]
    NotMigrationTarget,
    #[cfg(not(feature = "temporal"))]
    #[error("runs.temporal: this orkas was built without the `temporal` feature")]
    NoTemporal,
    #[error(
        "the runs are erased, but runs.db-wal keeps a copy while another program reads runs.db; \
         it is emptied within a minute after that"
    )]
    LogInUse,
    /// An error of a library or of one engine, which nothing above it tells apart.
    #[error(transparent)]
    Backend(BoxError),
}

impl EngineError {
    /// Marks a storage error as one after which the request may still succeed.
    pub fn unconfirmed(self) -> Self {
        match self {
            Self::Storage(error) => RunStorageError::Unconfirmed(error).into(),
            other => other,
        }
    }
}

impl From<RunStorageError> for EngineError {
    fn from(error: RunStorageError) -> Self {
        Self::Storage(Arc::new(error))
    }
}

/// The errors that `?` converts to [`RunStorageError::Backend`].
pub trait BackendError: std::error::Error + Send + Sync + 'static {}

impl<E: BackendError> From<E> for EngineError {
    fn from(error: E) -> Self {
        RunStorageError::Backend(error.into()).into()
    }
}

impl BackendError for std::io::Error {}
impl BackendError for object_store::Error {}
impl BackendError for rusqlite::Error {}
impl BackendError for serde_json::Error {}
impl BackendError for tokio::task::JoinError {}
impl BackendError for crate::location::LocationError {}
impl BackendError for super::journal::OpenError {}
impl BackendError for SnapshotError {}
impl BackendError for ValueError {}
