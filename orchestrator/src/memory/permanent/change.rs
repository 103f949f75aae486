//! The facts of permanent memory's log. They are stored, so a field is only ever added, with a default.

use orkas_core::run::{Millis, RunId, Scope};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Caller;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Genre {
    /// Given to every model call in its scope.
    Rule,
    /// Given to every model call in its scope, after the rules.
    Profile,
    /// Given to the calls whose words it shares.
    Knowledge,
}

/// It holds no document's text, so that one can be erased while the log stays whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// Also names the text that it brought, and the proposal that it is.
    pub id: String,
    /// Never before that of the change ahead of it.
    pub at: Millis,
    #[serde(flatten)]
    pub author: Author,
    pub scope: Scope,
    pub name: String,
    #[serde(flatten)]
    pub act: Act,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Author {
    /// A token's name.
    pub caller: String,
    /// The run that acted for the caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub run: Option<RunId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Act {
    #[serde(rename = "memory_written")]
    Written { kind: Genre, version: u32 },
    #[serde(rename = "memory_proposed")]
    Proposed { kind: Genre },
    #[serde(rename = "memory_approved")]
    Approved { proposal: String, kind: Genre, version: u32 },
    #[serde(rename = "memory_rejected")]
    Rejected { proposal: String, reason: String },
    /// It is no longer in force, and its versions stay.
    #[serde(rename = "memory_retired")]
    Retired,
    /// The texts of its versions and proposals are gone too.
    #[serde(rename = "memory_erased")]
    Erased,
}

impl Author {
    pub fn person(caller: &Caller) -> Self {
        Self { caller: caller.name.clone(), run: None }
    }
}

impl Change {
    /// The reason for a rejection may quote the proposal, and so goes when its document is erased.
    pub fn erase_reason(&mut self) {
        if let Act::Rejected { reason, .. } = &mut self.act {
            reason.clear();
        }
    }

    pub fn describe(&self) -> String {
        let Self { scope, name, .. } = self;
        match &self.act {
            Act::Written { version, .. } => format!("wrote version {version} of {name:?} in {scope}"),
            Act::Proposed { .. } => format!("proposed {name:?} in {scope}"),
            Act::Approved { version, .. } => format!("approved version {version} of {name:?} in {scope}"),
            Act::Rejected { .. } => format!("rejected a proposal of {name:?} in {scope}"),
            Act::Retired => format!("retired {name:?} in {scope}"),
            Act::Erased => format!("erased {name:?} in {scope}"),
        }
    }
}
