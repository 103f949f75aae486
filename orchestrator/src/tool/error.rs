//! The errors of a tool call, which decide whether a retry is safe.

use std::time::Duration;

use orkas_core::run::RunErrorKind;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ToolError {
    /// The arguments cannot be sent.
    #[error("{0}")]
    Refused(String),
    /// The tool never got the call, or rejected it without running it.
    #[error("{0}")]
    NotDelivered(String),
    /// The tool refused the call, or its program could not start.
    #[error("{0}")]
    Failed(String),
    /// The tool ran and then said that it failed, so it may have done part of its work.
    #[error("{0}")]
    RanAndFailed(String),
    /// The call was sent, but its outcome is unknown.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// The tool did its work, but its output cannot be used.
    #[error("{0}")]
    BadOutput(String),
    #[error("no answer within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("an earlier call was cut short")]
    Interrupted,
}

impl ToolError {
    /// A tool is `repeatable` if it only reads, or is idempotent.
    pub fn kind(&self, repeatable: bool) -> RunErrorKind {
        match self {
            Self::Refused(_) => RunErrorKind::Refused,
            Self::NotDelivered(_) => RunErrorKind::Unavailable,
            Self::Failed(_) | Self::RanAndFailed(_) => RunErrorKind::Failed,
            _ if !repeatable => RunErrorKind::Uncertain,
            Self::OutcomeUnknown(_) | Self::Interrupted => RunErrorKind::Unavailable,
            Self::BadOutput(_) => RunErrorKind::Failed,
            Self::TimedOut(_) => RunErrorKind::TimedOut,
        }
    }
}
