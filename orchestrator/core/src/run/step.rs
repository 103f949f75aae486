//! What a core hears, and what it asks its engine to do.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Event, Json, MemoryCall, Outcome, Post, RunError, RunId, RunSpec, RunStatus, Slot, Usage, WriteState,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// An order has been carried out.
    Done {
        slot: Slot,
        attempt: u32,
        outcome: Outcome,
    },
    /// An order was not carried out, because the engine is stopping.
    Postponed {
        slot: Slot,
        attempt: u32,
    },
    /// The time that the core asked to be woken at has come.
    Clock,
    Signal(Signal),
}

/// Word from outside the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Signal {
    Approve {
        slot: Slot,
        by: String,
        data: Json,
    },
    Reject {
        slot: Slot,
        by: String,
        reason: String,
    },
    Callback {
        slot: Slot,
        by: String,
        data: Json,
    },
    /// Sends an uncertain write again, but only while `attempt` is the one in doubt.
    Resend {
        slot: Slot,
        by: String,
        attempt: u32,
    },
    Cancel {
        by: String,
    },
    /// Cancels a running child. Even one that has ended then reports, since its parent waits to hear what it used.
    Expire {
        by: String,
    },
    /// Reopens a failed run at the nodes that failed. Finished work is kept.
    Retry {
        by: String,
    },
    /// Stops the run and its children, which then hear only `Continue` and `Cancel`.
    Export {
        by: String,
        export: String,
    },
    Continue {
        by: String,
    },
    /// From the slot `call` of a member's run to its team.
    Post {
        member: Slot,
        call: Slot,
        post: Post,
        text: Json,
    },
    /// The team's answer to that.
    #[serde(rename = "answer")]
    PostResult {
        call: Slot,
        result: Result<Json, RunError>,
    },
    /// A parent's retry. The child keeps its finished work, so that no write is repeated.
    Reopen {
        attempt: u32,
    },
    /// All that a child has spent so far.
    Spent {
        slot: Slot,
        usage: Usage,
        /// What its budget was charged for calls that got no whole answer.
        #[serde(default)]
        unanswered: u64,
    },
    /// A child began or stopped waiting, wrote, or ended, in which case it has an outcome.
    Child {
        slot: Slot,
        run: RunId,
        attempt: u32,
        status: RunStatus,
        outcome: Option<Outcome>,
        #[serde(default)]
        written: WriteState,
    },
}

/// Why a signal changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum SignalError {
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Invalid(String),
}

/// The events are durable before any command is obeyed.
#[derive(Debug, Default, PartialEq)]
pub struct Step {
    pub events: Vec<Event>,
    pub commands: Vec<Command>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Answered with [`Input::Done`].
    Perform(EffectRequest),
    /// Drops the call in flight at this slot.
    Abandon(Slot),
    /// Starts a child. One that exists already tells its parent its status again.
    Start { run: RunId, spec: Arc<RunSpec> },
    /// Delivered at least once, in order, also across a crash.
    Send { run: RunId, signal: Signal },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EffectRequest {
    pub slot: Slot,
    pub attempt: u32,
    /// This attempt was cut short before, so it may have had its effect.
    pub again: bool,
    /// Without one, a tool has its own and a model the default.
    pub timeout: Option<Duration>,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Effect {
    /// Gives the tool's data.
    Tool {
        tool: String,
        args: Json,
        /// An earlier slot whose call this tries again, and whose idempotency key it takes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        repeats: Option<Slot>,
    },
    /// Gives the assistant's message, as chat completions spell it.
    Model(ModelCall),
    Memory(MemoryCall),
}

impl Effect {
    /// The call to memory that it makes, if any.
    pub fn memory_call(&self) -> Option<&MemoryCall> {
        match self {
            Self::Memory(call) => Some(call),
            Self::Model(call) => call.note.as_deref(),
            Self::Tool { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelCall {
    pub model: String,
    pub messages: Vec<Json>,
    /// Chat-completions tool definitions.
    pub tools: Vec<Json>,
    /// The tool that the model must call.
    pub force: Option<String>,
    pub max_output_tokens: Option<u64>,
    /// Text that the output limit cut short is an answer, and not a failure.
    #[serde(default)]
    pub allow_truncated: bool,
    /// How many calls at this slot have had an answer. A call that repeats an unanswered one keeps its key.
    #[serde(default)]
    pub round: u32,
    /// Gives a note, which is added to the user's last message.
    #[serde(default)]
    pub note: Option<Box<MemoryCall>>,
    /// Other fields of the request, such as `temperature`.
    pub settings: serde_json::Map<String, serde_json::Value>,
}
