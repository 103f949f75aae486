//! The things that a provider keeps from a call, and that a later call can name by id.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Response,
    Conversation,
    /// A chat completion that was made with `store`.
    Completion,
    Item,
    /// Reasoning that the client holds, and that only its maker can read.
    Encrypted,
}

impl Kind {
    /// It is stored, so it never changes.
    pub fn word(self) -> &'static str {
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub kind: Kind,
    pub id: String,
}
