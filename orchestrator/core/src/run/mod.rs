//! The types that the scheduler, the engines and the fronts share.
//!
//! A core takes an [`Input`] and returns a [`Step`]: events to store, and then commands to execute.

mod conversation;
mod definition;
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
mod recall;
mod reply;
mod scope;
mod spec;
mod step;
mod view;

pub use conversation::{AgentCall, AgentState, Conversation};
pub use definition::*;
pub use digest::{Digest, digest};
pub use event::{Action, Entry, Event, NodeStatus, RunStatus, Wait, WriteState};
pub use goal::{Goal, GoalMode};
pub use grant::{Domain, Grant, GrantError, ToolInfo};
pub use id::{RunId, Slot, TraceContext};
pub use json::{DEEP_LEVELS, Hash, Json, LARGE_BYTES, Members, References, Size, hash_of, packed};
pub use memory::{MemoryBinding, MemoryCall, MemoryOp, MemoryTool, NOTE_SLOT, add_note};
pub use message::{Envelope, MessageKind, Post};
pub use outcome::{Outcome, RunError, RunErrorKind, Usage};
pub use pages::{DEFAULT_PAGE_BYTES, READ_RESULT, ResultText};
pub use recall::{RecallRequest, recall_limits};
pub use reply::{forced_answer, is_function_name, text_of};
pub use scope::Scope;
pub use spec::{Parent, RunBudget, RunSpec, Work};
pub use step::{Command, Effect, EffectRequest, Input, ModelCall, Signal, SignalError, Step};
pub use view::{NodeView, RunView};

/// Milliseconds since the Unix epoch.
pub type Millis = u64;
