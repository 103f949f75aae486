//! Why a file cannot be imported.

use serde_json::Value;
use serde_json::value::RawValue;

use super::TimeError;
use crate::memory::MemoryInputError;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("line {line}: {source}")]
    Line { line: usize, source: FormatError },
    #[error("there are no messages in it")]
    Empty,
}

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("this is not UTF-8; save the file as that")]
    NotUtf8,
    #[error("this is not JSON: {0}")]
    NotJson(#[source] serde_json::Error),
    /// Serde's position is left out, because it counts from the record and not from the file.
    #[error("{}", .0.to_string().split(" at line ").next().unwrap_or_default())]
    Shape(#[from] serde_json::Error),
    #[error(transparent)]
    Item(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error(
        "this export has version {found}, and this orkas reads version {}; upgrade orkas",
        super::export::VERSION
    )]
    Version { found: Value },
    #[error("expected a message with a `role`, a list of them, or an object with one in `messages`{hint}")]
    NotAMessage { hint: &'static str },
    #[error("a message needs a `role`, one of {}", super::log::ROLES.join(", "))]
    Role,
    #[error("a message needs a `content`, which is text or a list of parts")]
    Content,
    #[error("an earlier message with another text has the id {id:?}; make the ids unique, or leave them out")]
    DuplicateId { id: String },
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error(transparent)]
    Input(#[from] MemoryInputError),
}

/// An error at an address in the file's text. The line is counted only if the error is reported.
pub struct RecordError {
    pub address: usize,
    pub source: Box<FormatError>,
}

impl RecordError {
    pub fn new(address: usize, source: impl Into<FormatError>) -> Self {
        Self { address, source: Box::new(source.into()) }
    }

    pub fn at(record: &RawValue, source: impl Into<FormatError>) -> Self {
        Self::new(record.get().as_ptr().addr(), source)
    }
}
