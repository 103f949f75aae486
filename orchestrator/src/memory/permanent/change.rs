//! The entries of permanent memory's log. They are stored, so a field may only be added, with a default.

use orkas_core::run::{Millis, RunId, Scope};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Caller;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[schema(as = Genre)]
pub enum DocumentKind {
    /// Given to every model call in its scope.
    Rule,
    /// Given to every model call in its scope, after the rules.
    Profile,
    /// Given to the calls whose words it shares.
    Knowledge,
}

/// A change holds no document text, so that a text can be erased while the log stays intact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DocumentChange {
    /// This is also the id of the text or the proposal that the change added.
    pub id: String,
    /// This is never earlier than the previous change's time.
    pub at: Millis,
    #[serde(flatten)]
    pub author: Author,
    pub scope: Scope,
    pub name: String,
    #[serde(flatten)]
    pub action: DocumentAction,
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
pub enum DocumentAction {
    #[serde(rename = "memory_written")]
    Written { kind: DocumentKind, version: u32 },
    #[serde(rename = "memory_proposed")]
    Proposed { kind: DocumentKind },
    #[serde(rename = "memory_approved")]
    Approved { proposal: String, kind: DocumentKind, version: u32 },
    #[serde(rename = "memory_rejected")]
    Rejected { proposal: String, reason: String },
    /// The document is no longer in force, but its versions are kept.
    #[serde(rename = "memory_retired")]
    Retired,
    /// The texts of the document's versions and proposals are deleted.
    #[serde(rename = "memory_erased")]
    Erased,
}

impl Author {
    pub fn person(caller: &Caller) -> Self {
        Self { caller: caller.name.clone(), run: None }
    }
}

impl DocumentChange {
    /// A rejection's reason may quote the proposal, so it is erased with the document.
    pub fn erase_reason(&mut self) {
        if let DocumentAction::Rejected { reason, .. } = &mut self.action {
            reason.clear();
        }
    }

    pub fn describe(&self) -> String {
        let Self { scope, name, .. } = self;
        match &self.action {
            DocumentAction::Written { version, .. } => {
                format!("wrote version {version} of {name:?} in {scope}")
            }
            DocumentAction::Proposed { .. } => format!("proposed {name:?} in {scope}"),
            DocumentAction::Approved { version, .. } => {
                format!("approved version {version} of {name:?} in {scope}")
            }
            DocumentAction::Rejected { .. } => format!("rejected a proposal of {name:?} in {scope}"),
            DocumentAction::Retired => format!("retired {name:?} in {scope}"),
            DocumentAction::Erased => format!("erased {name:?} in {scope}"),
        }
    }
}
