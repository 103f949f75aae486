//! The payloads that Temporal stores. They hold ids and names, and nothing that a user, tool or model wrote.
//!
//! Later versions replay open histories, so a field may only be added, and needs a default.

use std::num::NonZeroU32;

use orkas_core::run::{Millis, RunId};
use serde::{Deserialize, Serialize};

/// Identifies a request, a message or a call, and its payloads in the store.
pub type PayloadId = String;

/// An input for a run. Its content is in the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// A caller's message. The caller reads the response from the journal.
    Request(PayloadId),
    /// A message from another run.
    #[serde(rename = "letter")]
    Message(PayloadId),
    Outcome(PayloadId),
    /// An operator cancelled this execution in Temporal.
    Cancel(String),
}

/// Asks a run's core for its next page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepRequest {
    pub run: RunId,
    /// The id of the first execution in a chain that continues as new.
    pub execution: String,
    /// The page to write, or `None` if this execution has not written one yet.
    pub page: Option<u64>,
    #[serde(rename = "mail")]
    pub deliveries: Vec<Delivery>,
    /// A timer has fired at this time, so the core's clock must not be earlier, whatever the replica's says.
    #[serde(rename = "at_least")]
    pub min_time: Millis,
}

/// What the workflow must do about a page.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Decision {
    /// This is `None` if the run does not exist.
    pub page: Option<u64>,
    #[serde(rename = "heard")]
    pub handled: Vec<Delivery>,
    pub calls: Vec<CallRef>,
    pub dropped: Vec<PayloadId>,
    /// The children to start, each with the id of its start message.
    pub children: Vec<(RunId, PayloadId)>,
    /// The page has signals to send to other workflows.
    #[serde(rename = "has_post")]
    pub has_signals: bool,
    pub wake_at: Option<Millis>,
    /// The run has nothing to do and waits for nothing, so the workflow can end.
    pub is_over: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallRef {
    pub run: RunId,
    pub id: PayloadId,
    /// The node's name, which Temporal's web UI shows.
    pub label: String,
}

/// Which workflow started a call's activity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallRoute {
    /// The run's own workflow, which sees the activity end.
    Direct,
    /// The tool's gate, so the run needs a signal when the call ends.
    Admitted,
    /// Like `Admitted`, but the call fails without being made, since the gate's queue is full.
    #[serde(rename = "turned_away")]
    Rejected,
}

/// Refers to a page whose signals have yet to be sent to other workflows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outbox {
    pub run: RunId,
    pub page: u64,
    /// The messages that were already delivered as the input of child workflows.
    pub delivered: Vec<PayloadId>,
}

/// A signal for the gate of a tool that has a `max_concurrency`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateCommand {
    Admit {
        call: CallRef,
        #[serde(rename = "most")]
        limit: NonZeroU32,
    },
    Drop(PayloadId),
}

/// The id includes the task queue, so that installations which share a namespace do not collide.
pub fn workflow_id(task_queue: &str, run: &RunId) -> String {
    format!("{task_queue}/{run}")
}
