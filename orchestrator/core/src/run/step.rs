//! The inputs of a core, and the commands that it gives its engine.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Event, Json, MemoryCall, Outcome, Post, RunError, RunId, RunSpec, RunStatus, Slot, Usage, WriteState,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// An effect has been carried out.
    Done {
        slot: Slot,
        attempt: u32,
        outcome: Outcome,
    },
    /// An effect was not carried out, because the engine is stopping.
    Postponed {
        slot: Slot,
        attempt: u32,
    },
    /// The time that the core asked to be woken at has come.
    Clock,
    Signal(Signal),
}

/// An input from a person, another system or another run.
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
    /// Cancels a running child. A child that has ended reports again, since its parent waits for its usage.
    Expire {
        by: String,
    },
    /// Reopens a failed run at the nodes that failed. Finished work is kept.
    Retry {
        by: String,
    },
    /// Pauses the run and its children, which then accept only `Continue` and `Cancel`.
    Export {
        by: String,
        export: String,
    },
    Continue {
        by: String,
    },
    /// A member's run posts to its team from the slot `call`.
    Post {
        member: Slot,
        call: Slot,
        post: Post,
        text: Json,
    },
    /// The team returns the result of a post.
    #[serde(rename = "answer")]
    PostResult {
        call: Slot,
        result: Result<Json, RunError>,
    },
    /// The parent retries this child, which keeps its finished work so that no write is repeated.
    Reopen {
        attempt: u32,
    },
    /// A child reports its total usage so far.
    Spent {
        slot: Slot,
        usage: Usage,
        /// The tokens that its budget was charged for calls that got no complete reply.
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

/// The engine must store the events before it executes any command.
#[derive(Debug, Default, PartialEq)]
pub struct Step {
    pub events: Vec<Event>,
    pub commands: Vec<Command>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// The result comes back as [`Input::Done`].
    Perform(EffectRequest),
    /// Drops the call in flight at this slot.
    Abandon(Slot),
    /// Starts a child. If the child already exists, it reports its status again.
    Start { run: RunId, spec: Arc<RunSpec> },
    /// Sends a signal. Signals are delivered at least once and in order, also across a crash.
    Send { run: RunId, signal: Signal },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EffectRequest {
    pub slot: Slot,
    pub attempt: u32,
    /// An earlier try of this call was interrupted, so it may have taken effect.
    pub again: bool,
    /// Without a timeout, a tool uses its own and a model the default.
    pub timeout: Option<Duration>,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Effect {
    /// The result is the tool's data.
    Tool {
        tool: String,
        args: Json,
        /// The earlier slot whose call this repeats, and whose idempotency key it reuses.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        repeats: Option<Slot>,
    },
    /// The result is the assistant's message, in the format of chat completions.
    Model(ModelCall),
    Memory(MemoryCall),
}

impl Effect {
    /// Returns the effect's call to memory, if it has one.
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
    /// Accepts text that was truncated at the output limit, which is otherwise an error.
    #[serde(default)]
    pub allow_truncated: bool,
    /// How many calls at this slot have had a reply. It is part of the idempotency key, so a repeat of an unanswered
    /// call keeps its key.
    #[serde(default)]
    pub round: u32,
    /// Fetches a memory note, which is added to the user's last message.
    #[serde(default)]
    pub note: Option<Box<MemoryCall>>,
    /// Other fields of the request, such as `temperature`.
    pub settings: serde_json::Map<String, serde_json::Value>,
}
