//! The reasons why a snapshot cannot be imported.

use orkas_core::run::{Hash, RunId};

use super::file::{FORMAT, MAX_DEPTH, MAX_EXPANDED_BYTES, VERSION};
use crate::error::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("its `format` is not {FORMAT:?}; `orkas export` writes one")]
    WrongFormat,
    #[error("it has version {0}, and this orkas reads version {VERSION}")]
    WrongVersion(u64),
    #[error("it has the unknown field `{0}`")]
    UnknownField(String),
    #[error("runs: {0}")]
    InvalidRuns(#[source] serde_json::Error),
    #[error("entry {seq} of run {run}: {source}")]
    InvalidEntry { run: RunId, seq: u64, source: BoxError },
    #[error("the value {0} is missing")]
    MissingValue(Hash),
    #[error("the value {0} is damaged")]
    DamagedValue(Hash),
    #[error("its values expand to more than {} MiB or {MAX_DEPTH} levels", MAX_EXPANDED_BYTES >> 20)]
    TooLarge,
    #[error("it holds no run")]
    Empty,
    #[error("the parent of run {0} is missing")]
    Orphan(RunId),
    #[error("{:?} is not a run's id", .0.0)]
    InvalidId(RunId),
    #[error("entry {seq} of run {run} is missing")]
    MissingEntry { run: RunId, seq: u64 },
    #[error("the journal of run {0} is truncated")]
    Truncated(RunId),
    #[error("entry {seq} of run {run} has the wrong number of items")]
    WrongItemCount { run: RunId, seq: u64 },
    #[error(transparent)]
    Replay(#[from] orkas_core::scheduler::RestoreError),
    #[error("run {0} names the wrong parent")]
    WrongParent(RunId),
    #[error("run {0} is missing")]
    MissingRun(RunId),
}
