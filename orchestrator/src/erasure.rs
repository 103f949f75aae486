//! The reasons for erasing runs, and the counts that an erasure reports.

use orkas_core::run::Millis;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Erasure {
    /// This caller deletes runs that have ended. The audit log keeps the facts.
    Delete { by: String },
    /// The same, but open runs are stopped and go too.
    Forget { by: String },
    /// Runs that ended before this time go, with their entries in the audit log.
    Expire { before: Millis },
}

impl Erasure {
    /// Whether it takes an outermost run that ended at this time. One may have been retried meanwhile.
    pub fn takes(&self, ended_at: Option<Millis>) -> bool {
        match self {
            Self::Delete { .. } => ended_at.is_some(),
            Self::Forget { .. } => true,
            Self::Expire { before } => ended_at.is_some_and(|at| at < *before),
        }
    }

    /// `None` if the audit log keeps nothing.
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
