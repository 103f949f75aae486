//! The errors of memory, grouped by what a caller can do about them.

use jiff::civil::Date;

use super::transfer::{ImportError, TimeError};
use super::{Kind, Scope};
use crate::error::BoxError;

pub type Result<T, E = MemoryError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error(transparent)]
    Invalid(#[from] MemoryInputError),
    #[error("this scope has no {what} {name:?}")]
    NotFound { what: &'static str, name: String },
    #[error(transparent)]
    Conflict(#[from] MemoryConflictError),
    #[error("another worker has taken over this session")]
    LeaseLost,
    #[error("memory cannot be stored or read: {0}")]
    Storage(#[source] BoxError),
}

impl MemoryError {
    pub(super) fn not_found(what: &'static str, name: &str) -> Self {
        Self::NotFound { what, name: name.to_owned() }
    }
}

pub(super) fn storage(source: impl Into<BoxError>) -> MemoryError {
    MemoryError::Storage(source.into())
}

#[derive(Debug, thiserror::Error)]
pub enum MemoryInputError {
    #[error("{what} must be from 1 to {max}")]
    OutOfRange { what: &'static str, max: usize },
    #[error("{what} may have at most {max} {unit}")]
    TooLarge { what: &'static str, max: usize, unit: &'static str },
    #[error("{} {id:?}: its {field} must have 1 to {max} bytes, and no NUL", .kind.as_str())]
    ItemField { kind: Kind, id: String, field: &'static str, max: usize },
    #[error("{} {id:?}: its text is over {max} bytes", .kind.as_str())]
    ItemText { kind: Kind, id: String, max: usize },
    #[error("messages[{index}]: content must be text or a list of parts")]
    MessageContent { index: usize },
    #[error("a document's name is up to {max} bytes of letters, digits, `-`, `_` and `.`")]
    DocumentName { max: usize },
    #[error("a name cannot contain NUL")]
    Nul,
    #[error("{id:?} was superseded; correct {successor:?}")]
    Superseded { id: String, successor: String },
    #[error("a message is kept as it was said; forget it, or correct a fact")]
    CorrectedTurn,
    #[error("a correction needs a text; to remove an item, forget it")]
    EmptyCorrection,
    #[error("only an event's time can be set")]
    NotAnEvent,
    #[error("the text starts with {written}, but `at` is on {day} in UTC")]
    DatesDiffer { written: Date, day: Date },
    #[error("{field}: {source}")]
    Time { field: &'static str, source: TimeError },
    #[error("bad arguments: {0}")]
    Arguments(#[source] serde_json::Error),
    #[error(transparent)]
    RecallLimits(BoxError),
    #[error(transparent)]
    Import(Box<ImportError>),
}

pub(super) fn check_range(what: &'static str, value: usize, max: usize) -> Result<(), MemoryInputError> {
    if (1..=max).contains(&value) { Ok(()) } else { Err(MemoryInputError::OutOfRange { what, max }) }
}

#[derive(Debug, thiserror::Error)]
pub enum MemoryConflictError {
    #[error("proposal {id} has already been approved or rejected")]
    AlreadyDecided { id: String },
    #[error("this scope already has {max} pending proposals; approve or reject some first")]
    TooManyProposals { max: usize },
    #[error(
        "{name:?} has changed since this was proposed; reject the proposal, and write the document instead"
    )]
    StaleProposal { name: String },
    #[error(
        "PostgreSQL has another item {id:?} in scope {scope}; move into a database that lacks this scope"
    )]
    OtherItem { id: String, scope: Scope },
    #[error("{location} holds another history of permanent memory; choose an empty path")]
    OtherHistory { location: String },
}

/// The storage errors that do not come from a store's own client.
#[derive(Debug, thiserror::Error)]
pub(super) enum MemoryStorageError {
    #[error("{what} is damaged: {source}")]
    Damaged { what: String, source: serde_json::Error },
    #[error("too many processes are changing {0} at once")]
    Contended(&'static str),
    #[error("Redis failed: no answer within {0:?}")]
    RedisTimeout(std::time::Duration),
    #[error("memory.permanent: {0}")]
    Unreadable(#[source] object_store::Error),
    #[error("{location} has lost or changed a text of {name:?} in {scope}")]
    TextDiffers { location: String, name: String, scope: Scope },
    #[error(
        "it is forgotten, but a reader of memory.db keeps a copy in memory.db-wal until something else is \
         forgotten, or until every program has closed the file"
    )]
    CheckpointBlocked,
}
