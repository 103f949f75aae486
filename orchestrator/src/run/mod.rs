//! The words that the cores, the engines and the fronts share. Nothing here does I/O.
//!
//! A core takes an [`Input`] and answers with a [`Step`]: events to make durable, then commands to obey.

mod conversation;
mod digest;
mod event;
mod goal;
mod grant;
mod id;
mod json;
mod memory;
mod message;
mod outcome;
mod pages;
mod reply;
mod spec;
mod step;
mod view;

pub use conversation::{AgentState, Call, Conversation};
pub use digest::{Digest, digest};
pub use event::{Action, Entry, Event, NodeStatus, RunStatus, Wait, Written};
pub use goal::{Goal, GoalMode};
pub use grant::{Domain, Grant, ToolInfo};
pub use id::{RunId, Slot, TraceContext};
pub use json::{DEEP_LEVELS, Hash, Json, LARGE_BYTES, Members, References, Size, hash_of, packed};
pub use memory::{MemoryCall, MemoryOp, MemoryTool, NOTE_SLOT, Whose, add_note};
pub use message::{Envelope, Form, Post};
pub use outcome::{Failure, FailureKind, Outcome, Usage};
pub use pages::{DEFAULT_PAGE_BYTES, READ_RESULT, ResultText};
pub use reply::{forced_answer, text_of};
pub use spec::{Budget, Parent, RunSpec, Work};
pub use step::{Command, Effect, Input, ModelCall, Order, Rejection, Signal, Step};
pub use view::{NodeView, RunView};

/// Milliseconds since the Unix epoch.
pub type Millis = u64;
