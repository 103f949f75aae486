//! The events of a run's journal. They are stored, so fields can only be added, each with a default.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AgentState, Domain, Envelope, Json, Millis, RunError, RunId, RunSpec, Slot, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// It counts from 1 within a run, without gaps.
    pub seq: u64,
    pub at: Millis,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    RunStarted {
        spec: Arc<RunSpec>,
    },
    /// The run went from running to waiting, or back.
    RunChanged {
        status: RunStatus,
    },
    /// A run that had not succeeded is retried, and `RunChanged` follows. `attempt` counts from 1.
    RunReopened {
        by: String,
        attempt: u32,
    },
    /// The run is paused on this daemon, and may continue on another.
    RunExported {
        by: String,
        /// The id of the export, which is the same in every run that it paused.
        export: String,
    },
    /// The run was imported, or its export was undone.
    RunContinued {
        by: String,
    },
    RunEnded {
        status: RunStatus,
        output: Json,
        error: Option<RunError>,
    },
    /// `attempt` counts from 1. An attempt that a crash interrupted starts again under the same number.
    Started {
        slot: Slot,
        attempt: u32,
        action: Action,
        input: Json,
    },
    Waiting {
        slot: Slot,
        wait: Wait,
    },
    /// An attempt failed, and the next is due `until`.
    Retrying {
        slot: Slot,
        error: RunError,
        usage: Usage,
        until: Millis,
    },
    /// The child at `slot` used this much more, which counts even if the child is then cancelled.
    Spent {
        slot: Slot,
        usage: Usage,
    },
    /// A person or a callback ended a wait.
    Answered {
        slot: Slot,
        by: String,
    },
    Ended {
        slot: Slot,
        status: NodeStatus,
        output: Json,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<RunError>,
        #[serde(default, skip_serializing_if = "Usage::is_zero")]
        usage: Usage,
    },
    AgentChanged {
        state: AgentState,
    },
    /// A message that came from neither the model nor a tool was added to an agent's conversation.
    #[serde(rename = "told")]
    MessageAdded {
        message: Json,
        /// It is the warning that the agent's steps, tokens or time are nearly spent.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_limit_warning: bool,
    },
    /// The message at `slot` left its mailbox, and its recipient is handling it.
    Delivered {
        slot: Slot,
    },
    /// The call that was just started at `slot` was not sent, because the daemon was stopping.
    Postponed {
        slot: Slot,
    },
    /// An approver replaced the arguments of the call at `slot`.
    Corrected {
        slot: Slot,
        args: Json,
    },
    /// The model call or the child that starts next at `slot` may use this much of the run's budget.
    Reserved {
        slot: Slot,
        tokens: u64,
    },
    /// Model calls at or below `slot` got no complete reply, so the budget is charged their worst case.
    Unanswered {
        slot: Slot,
        tokens: u64,
    },
    /// The run ends before the child at `slot` has reported its usage. The child's whole reservation counts until it is
    /// started again.
    Unsettled {
        slot: Slot,
    },
    /// The child at `slot` reported a change in what it has written.
    Wrote {
        slot: Slot,
        written: WriteState,
    },
    /// The watchdog abandoned these calls, which start again.
    Stalled {
        slots: Vec<Slot>,
    },
}

impl Event {
    pub fn share_data(&mut self) {
        if let Some((_, data)) = self.data_mut() {
            *data = std::mem::take(data).shared();
        }
        if let Some(question) = self.question_mut() {
            *question = std::mem::take(question).shared();
        }
    }

    pub fn question_mut(&mut self) -> Option<&mut Json> {
        if let Self::Waiting { wait, .. } = self { wait.question_mut() } else { None }
    }

    /// Returns the event's input or output, with the name of that field.
    pub fn data_mut(&mut self) -> Option<(&'static str, &mut Json)> {
        match self {
            Self::Started { input, .. } => Some(("input", input)),
            Self::Ended { output, .. } | Self::RunEnded { output, .. } => Some(("output", output)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    Tool { tool: String, domain: Domain },
    Model { model: String },
    Child { run: RunId, until: Millis },
    Map { items: u32 },
    Message(Box<Envelope>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Wait {
    Approval {
        /// The question is text. It is a `Json` so that a large one is shared.
        question: Json,
        until: Option<Millis>,
        /// The arguments of an agent's call, which the approver may correct.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        args: Option<Json>,
    },
    /// Works like an approval, but the answer is text.
    Question {
        question: Json,
        until: Option<Millis>,
    },
    Timer {
        until: Millis,
    },
    Callback {
        until: Option<Millis>,
    },
    /// A write may or may not have happened, and a person decides whether to send it again.
    Decision {
        cause: String,
        /// The attempt that is in doubt, counted from 1. It is 0 if the journal does not say.
        #[serde(default)]
        attempt: u32,
    },
    Child {
        run: RunId,
    },
    /// A member waits for the bus. It still counts as running, because the team's run records who is blocked.
    Team,
}

/// What a run or a slot has written, including its children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteState {
    #[default]
    Nothing,
    /// A write was made, or is under way.
    Something,
    /// Nobody knows whether one of its writes was made.
    InDoubt,
}

impl Wait {
    pub fn question_mut(&mut self) -> Option<&mut Json> {
        match self {
            Self::Approval { question, .. } | Self::Question { question, .. } => Some(question),
            _ => None,
        }
    }

    pub fn is_for_a_person(&self) -> bool {
        matches!(self, Self::Approval { .. } | Self::Question { .. } | Self::Decision { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    Waiting,
    Succeeded,
    Failed,
    Cancelled,
}

impl RunStatus {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Waiting)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeStatus {
    #[default]
    Pending,
    Running,
    Waiting,
    Succeeded,
    Failed,
    TimedOut,
    Skipped,
    Cancelled,
}
