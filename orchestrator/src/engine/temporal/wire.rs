//! All that Temporal is told. It holds ids and names, and nothing that a user, tool or model wrote.
//!
//! Open histories are replayed by later versions, so a field is only ever added, with a default.

use std::num::NonZeroU32;

use orkas_core::run::{Millis, RunId};
use serde::{Deserialize, Serialize};

/// Of a request, a letter or a call, and of its parcels in the store.
pub type Id = String;

/// Something for a run to hear.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mail {
    /// From a caller, who looks for the answer in the journal.
    Request(Id),
    /// From another run.
    Letter(Id),
    Outcome(Id),
    /// An operator cancelled this execution in Temporal.
    Cancel(String),
}

/// Asks a run's core for its next page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub run: RunId,
    /// The first of a line of executions that continue one another.
    pub execution: String,
    /// The page to write. An execution that has written none does not know.
    pub page: Option<u64>,
    pub mail: Vec<Mail>,
    /// A timer has shown that it is this late, whatever the replica's clock says.
    pub at_least: Millis,
}

/// What the workflow must do about a page.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Decision {
    /// `None` if there is no such run.
    pub page: Option<u64>,
    pub heard: Vec<Mail>,
    pub calls: Vec<Call>,
    pub dropped: Vec<Id>,
    /// Each with the letter that starts it.
    pub children: Vec<(RunId, Id)>,
    /// The page has word for other workflows.
    pub has_post: bool,
    pub wake_at: Option<Millis>,
    /// Only mail can make the run do more, and it expects none.
    pub is_over: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub run: RunId,
    pub id: Id,
    /// The node, for Temporal's own console.
    pub label: String,
}

/// How a call came to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    /// By its run's workflow, which sees it end.
    Direct,
    /// By its tool's gate, so its run must be told.
    Admitted,
    /// As `Admitted`, but it fails untried, since the gate is full.
    TurnedAway,
}

/// Sends a page's word to other workflows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Posting {
    pub run: RunId,
    pub page: u64,
    /// Letters that came with their child workflows.
    pub delivered: Vec<Id>,
}

/// Word for the gate of a tool that has a `max_concurrency`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    Admit { call: Call, most: NonZeroU32 },
    Drop(Id),
}

/// Installations that share a namespace have task queues of their own, and so ids of their own.
pub fn workflow_id(task_queue: &str, run: &RunId) -> String {
    format!("{task_queue}/{run}")
}
