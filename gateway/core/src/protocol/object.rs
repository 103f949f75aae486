//! The objects that a provider keeps from a call, and that a later call can name by id.

use std::time::Duration;

use orkas_shared::tokens::Tokens;

use crate::json::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Response,
    Conversation,
    /// A chat completion that was made with `store`.
    Completion,
    Item,
    /// Encrypted reasoning, which the client holds and only the provider that wrote it can read.
    Encrypted,
}

impl ObjectKind {
    /// Stored records are filed under this name, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Response => "response",
            Self::Conversation => "conversation",
            Self::Completion => "completion",
            Self::Item => "item",
            Self::Encrypted => "encrypted",
        }
    }

    /// OpenAI keeps a response for 30 days, and a conversation until it is deleted.
    pub fn lifetime(self) -> Duration {
        Duration::from_hours(if self == Self::Conversation { 365 * 24 } else { 31 * 24 })
    }
}

/// An object that a reply shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoredObject<'a> {
    pub kind: ObjectKind,
    pub id: Json<'a>,
    /// The input that it would add to a later call.
    pub tokens: Tokens,
    /// Whether a provider would look up its id if a client sent it back.
    pub is_loaded_by_id: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectRef {
    pub kind: ObjectKind,
    pub id: String,
}

/// How a request deals with the objects that the provider keeps.
#[derive(Default)]
pub struct Storage {
    /// The objects that it makes the provider load.
    pub references: Vec<ObjectRef>,
    /// Whether it asks for a stored chat completion.
    pub is_completion: bool,
    /// Whether the provider keeps the response and its items.
    pub is_kept: bool,
    /// Whether the response goes on after the reply.
    pub is_background: bool,
    /// The conversation that the response joins.
    pub conversation: Option<ObjectRef>,
}
