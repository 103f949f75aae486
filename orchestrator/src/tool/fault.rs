//! What went wrong in a call, and from that, whether another try is safe.

use std::time::Duration;

use orkas_core::run::RunErrorKind;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The arguments cannot be sent.
    #[error("{0}")]
    Refused(String),
    /// The tool never got the call, or turned it away unread.
    #[error("{0}")]
    Unreached(String),
    /// The call was turned down, or its program could not start.
    #[error("{0}")]
    Failed(String),
    /// The tool ran and then said that it failed, so it may have done part of its work.
    #[error("{0}")]
    RanAndFailed(String),
    /// The call went out, and no word came of how it ended.
    #[error("{0}")]
    Lost(String),
    /// The tool did its work, but its output cannot be used.
    #[error("{0}")]
    BadOutput(String),
    #[error("no answer within {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("an earlier call was cut short")]
    Interrupted,
}

impl Fault {
    /// A tool is `repeatable` if it only reads, or is idempotent.
    pub fn kind(&self, repeatable: bool) -> RunErrorKind {
        match self {
            Self::Refused(_) => RunErrorKind::Refused,
            Self::Unreached(_) => RunErrorKind::Unavailable,
            Self::Failed(_) | Self::RanAndFailed(_) => RunErrorKind::Failed,
            _ if !repeatable => RunErrorKind::Uncertain,
            Self::Lost(_) | Self::Interrupted => RunErrorKind::Unavailable,
            Self::BadOutput(_) => RunErrorKind::Failed,
            Self::TimedOut(_) => RunErrorKind::TimedOut,
        }
    }
}
