//! The objects that a provider keeps from a call, and that a later call can name by id.

use std::time::Duration;

use memchr::memmem;
use orkas_shared::tokens::Tokens;

use super::Protocol;
use super::chat::Chat;
use super::reply::{ReplyEvent, ReplyReader};
use super::responses::stored::{self, StoredReply};
use crate::json::Json;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectKind {
    #[default]
    Response,
    Conversation,
    /// A thread of the Messages API, under the id of one of its replies.
    Thread,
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
            Self::Thread => "thread",
            Self::Completion => "completion",
            Self::Item => "item",
            Self::Encrypted => "encrypted",
        }
    }

    /// OpenAI keeps a response for 30 days, and a conversation until it is deleted. Anthropic keeps a thread for an hour.
    pub fn lifetime(self) -> Duration {
        Duration::from_hours(match self {
            Self::Conversation => 365 * 24,
            Self::Thread => 24,
            _ => 31 * 24,
        })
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

/// What the provider will keep of a call.
#[derive(Default)]
pub struct Storage {
    /// What the reply's own id stands for.
    pub kind: ObjectKind,
    /// Whether the provider keeps the reply and its items.
    pub is_kept: bool,
    /// Whether a later call can have its prompt compared with this one's, by the reply's id.
    pub is_compared: bool,
    /// Whether the response goes on after the reply.
    pub is_background: bool,
    /// The conversation that the response joins.
    pub conversation: Option<ObjectRef>,
    /// The newest encrypted item in the request.
    pub encrypted: Option<ObjectRef>,
}

impl Storage {
    /// Whether a later call may have to go to the same deployment, even where there are no keys.
    pub fn keeps_history(&self) -> bool {
        self.kind == ObjectKind::Response || (self.kind == ObjectKind::Thread && self.is_kept)
    }
}

/// Reads what a reply, or each of its events, shows of the history that the provider keeps.
#[derive(Default)]
pub enum StoredReplyReader {
    #[default]
    Nothing,
    Responses,
    /// A reply that is kept as one object, whose id comes at its start and whose size at its end.
    Single(Box<(ReplyReader, ObjectRef)>),
}

impl StoredReplyReader {
    pub fn new(protocol: &dyn Protocol, storage: &Storage) -> Self {
        match storage.kind {
            ObjectKind::Response => Self::Responses,
            kind if storage.is_kept || storage.is_compared => Self::Single(Box::new((
                ReplyReader::new(protocol.reply_decoder()),
                ObjectRef { kind, id: String::new() },
            ))),
            _ => Self::Nothing,
        }
    }

    pub fn of_batch_reply(kind: Option<ObjectKind>) -> Self {
        kind.map_or(Self::Nothing, |kind| {
            Self::new(&Chat, &Storage { kind, is_kept: true, ..Storage::default() })
        })
    }

    /// A quick test of whether any of these events must be read.
    pub fn needs(&self, events: &[u8]) -> bool {
        let has = |field: &str| memmem::find(events, field.as_bytes()).is_some();
        match self {
            Self::Nothing => false,
            Self::Responses => has(r#""response""#) || has(r#""item""#),
            Self::Single(single) => {
                single.1.id.is_empty() || (single.1.kind == ObjectKind::Thread && has(r#""usage""#))
            }
        }
    }

    pub fn read(&mut self, data: &[u8], is_whole: bool, is_kept: bool) -> StoredReply {
        let mut stored = StoredReply::default();
        let (reader, object) = match self {
            Self::Nothing => return stored,
            Self::Responses => return stored::read_reply(data, is_kept),
            Self::Single(single) => &mut **single,
        };
        let add = |event: ReplyEvent<'_>| match event {
            ReplyEvent::Start { id, .. } => object.id = id.text().unwrap_or_default().into_owned(),
            ReplyEvent::Usage(usage) => stored.usage = Some(usage),
            ReplyEvent::Stop(_) => stored.has_ended = true,
            _ => {}
        };
        if is_whole {
            reader.whole(data, add);
        } else {
            reader.event(data, add);
        }
        StoredReply { object: Some(object.clone()).filter(|object| !object.id.is_empty()), ..stored }
    }
}
