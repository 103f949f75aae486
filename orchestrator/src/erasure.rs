//! The reasons for erasing runs, and the counts that an erasure reports.

use orkas_core::run::Millis;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Erasure {
    /// A caller deletes runs that have ended. The audit log keeps their entries without the text.
    Delete { by: String },
    /// Like `Delete`, but open runs are stopped and erased too.
    Forget { by: String },
    /// Runs that ended before this time are erased, along with their audit entries.
    Expire { before: Millis },
}

impl Erasure {
    /// Returns whether a root run with this end time is to be erased. It may have been retried since it was listed.
    pub fn selects(&self, ended_at: Option<Millis>) -> bool {
        match self {
            Self::Delete { .. } => ended_at.is_some(),
            Self::Forget { .. } => true,
            Self::Expire { before } => ended_at.is_some_and(|at| at < *before),
        }
    }

    /// Returns the caller to name in the audit log, or `None` if the log keeps nothing.
    pub fn by(&self) -> Option<&str> {
        match self {
            Self::Delete { by } | Self::Forget { by } => Some(by),
            Self::Expire { .. } => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
#[schema(as = Erased)]
pub struct ErasedCounts {
    /// Children count too.
    pub runs: u64,
    /// How many of those were still open, and were stopped.
    pub open_runs: u64,
    /// The large values that no other run has.
    pub values: u64,
    /// The entries of the audit log that lost their text.
    pub audit_entries: u64,
}

impl std::ops::AddAssign for ErasedCounts {
    fn add_assign(&mut self, more: Self) {
        self.runs += more.runs;
        self.open_runs += more.open_runs;
        self.values += more.values;
        self.audit_entries += more.audit_entries;
    }
}
