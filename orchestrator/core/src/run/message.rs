//! What a team's members say to each other. Message N is the slot `message:N` of the team's run.

use serde::{Deserialize, Serialize};

use super::{Millis, Slot};

/// What a member hands to the bus. The bus answers each post once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "form", rename_all = "snake_case")]
pub enum Post {
    /// Answered with the reply.
    Request { to: String },
    /// Answered at once. With no `to`, it goes to every other member.
    Notice { to: Option<String> },
    /// Answered at once, and delivered to its sender later.
    Wake { at: Millis },
    /// Ends the handling of a message. Answered with the next one, or with null when the team is done.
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

/// A message, but for its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    #[serde(rename = "form")]
    pub kind: MessageKind,
    /// `None` stands for the team itself, here and in `to`.
    pub from: Option<String>,
    pub to: Option<String>,
    /// The number of the message that its sender was handling.
    pub cause: Option<u32>,
    /// The length of its chain of causes.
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
