//! Messages between the members of a team. Message N is the slot `message:N` of the team's run.

use serde::{Deserialize, Serialize};

use super::{Millis, Slot};

/// What a member sends to its team's bus. The bus returns one result for each post.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "form", rename_all = "snake_case")]
pub enum Post {
    /// The result is the recipient's reply.
    Request { to: String },
    /// The result comes at once. With no `to`, the notice goes to every other member.
    Notice { to: Option<String> },
    /// The result comes at once, and the text is delivered to its sender at `at`.
    Wake { at: Millis },
    /// Ends the handling of a message. The result is the next message, or null when the team is done.
    Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    Request,
    Reply,
    Notice,
    Wake,
}

/// Everything about a message except its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    #[serde(rename = "form")]
    pub kind: MessageKind,
    /// `None` stands for the team itself, here and in `to`.
    pub from: Option<String>,
    pub to: Option<String>,
    /// The number of the message that its sender was handling.
    pub cause: Option<u32>,
    /// The length of the chain of messages that led to this one.
    pub hops: u32,
    /// The slot of the sender's run that posted it.
    pub call: Option<Slot>,
    /// The span that sent it.
    pub traceparent: String,
}

impl Slot {
    pub fn message(number: u32) -> Self {
        Self::node(format!("message:{number}"))
    }

    pub fn message_number(&self) -> Option<u32> {
        self.node.strip_prefix("message:")?.parse().ok()
    }
}
