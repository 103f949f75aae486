//! The errors that only the Temporal engine has.

use orkas_core::run::RunId;

use crate::engine::error::BackendError;
use crate::error::{BoxError, FileError, root_cause};

#[derive(Debug, thiserror::Error)]
pub enum TemporalError {
    #[error("cannot use Temporal at {0}: {cause}", cause = root_cause(&**.1))]
    Connect(String, #[source] BoxError),
    #[error("runs.temporal.tls.{0}: {1}")]
    TlsFile(&'static str, #[source] FileError),
    #[error("Temporal: {}", root_cause(&**.0))]
    Request(#[source] BoxError),
    #[error("{}", .0.message())]
    Status(Box<temporalio_client::tonic::Status>),
    #[error("no answer in time")]
    TimedOut,
    #[error("no replica answered")]
    NoReplica,
    #[error("the store overwrites objects; it must honour If-None-Match")]
    StoreOverwrites,
    #[error("the store has lost its objects")]
    StoreLost,
    #[error("the runs of an earlier release are being indexed; try again later")]
    Indexing,
    #[error("page {1} of run {0} is missing")]
    MissingPage(RunId, u64),
    #[error("page {1} of run {0} is unreadable: {2}")]
    UnreadablePage(RunId, u64, #[source] serde_json::Error),
}

impl BackendError for TemporalError {}
