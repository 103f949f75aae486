//! A reply as events that are the same in every protocol, whether it came whole or streamed.

mod collected;
mod reader;
mod summary;

use bytes::Bytes;
pub use collected::{BlockKind, CollectedReply, ReplyBlock};
pub use reader::ReplyReader;
pub use summary::{ReplySummary, ToolCall};

use super::object::StoredObject;
use super::request::Opaque;
use crate::catalogue::ServiceTier;
use crate::json::Json;
use crate::usage::Usage;

/// The most blocks or tool calls of one reply that are kept track of.
pub const MAX_BLOCKS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplyEvent<'a> {
    /// It may come again while `id` is empty.
    Start {
        id: Json<'a>,
        model: Json<'a>,
    },
    /// The next piece of some text, as a string that is not empty. Arguments may also be one whole object.
    Delta(DeltaKind, Json<'a>),
    /// Begins a call of the client's tool. Calls are numbered from 0 in the order of these events.
    ToolCall {
        id: Json<'a>,
        name: Json<'a>,
    },
    Opaque(Opaque<'a>),
    Stored(StoredObject<'a>),
    /// The usage so far, which replaces any reported before.
    Usage(Usage),
    /// The provider's own report that `Usage` came from, and the items of the response if it has ended.
    UsageReport {
        report: Json<'a>,
        output: Json<'a>,
    },
    /// An item or a block that may be the call of a tool that the provider runs.
    HostedCall(Json<'a>),
    ServiceTier(ServiceTier),
    /// The provider billed input that was not in the request, such as a search's results.
    ExtraInput,
    Stop(StopReason),
    /// The provider's error object, or an object that holds it.
    Error(Json<'a>),
    /// Something that no other event can stand for: a description, and the provider's name for it.
    Unsupported(&'static str, Json<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeltaKind {
    Text,
    Refusal,
    /// `is_returned` if the provider takes this reasoning back, as plain text, in later requests.
    Reasoning {
        is_returned: bool,
    },
    /// The arguments of the call with this number.
    Arguments(usize),
    /// Output that is billed and is none of the above, such as the input of a tool that the provider runs.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    EndTurn,
    ToolCalls,
    OutputLimit,
    Refusal,
}

/// What to do with one event of a stream, or with a whole reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Relay,
    /// Relay it once the answer begins. It holds none of the answer, so another target can still take over.
    Preamble,
    /// Leave it out, because the client does not expect it.
    Hide,
    /// The provider reports an error.
    Error,
    /// Relay it; nothing more will come.
    Last,
    /// It is not what this API sends.
    Unreadable,
}

pub trait ReplyDecoder: Send + Sync {
    /// Emits the events in a whole reply, or in the data of one event of a stream.
    fn decode(&mut self, data: &[u8], out: &mut EventSink<'_>) -> Verdict;

    /// Returns the data of an error event as the body of an error reply.
    fn error_reply(&self, data: &[u8]) -> Bytes {
        Bytes::copy_from_slice(data)
    }
}

/// Takes a decoder's events, and tells it what is being read and why.
pub struct EventSink<'s> {
    pub is_whole: bool,
    /// A meter needs the content of every choice, but none where usage is reported. Other readers need
    /// all of the first choice.
    pub is_metering: bool,
    consume: &'s mut dyn FnMut(ReplyEvent<'_>),
}

impl EventSink<'_> {
    pub fn emit(&mut self, event: ReplyEvent<'_>) {
        (self.consume)(event);
    }

    /// Emits `piece` if it holds anything, and returns whether it did.
    pub fn delta(&mut self, kind: DeltaKind, piece: Json<'_>) -> bool {
        let is_arguments = matches!(kind, DeltaKind::Arguments(_) | DeltaKind::Other);
        let has_content = piece.has_text() || (is_arguments && piece.is_object());
        if has_content {
            self.emit(ReplyEvent::Delta(kind, piece));
        }
        has_content
    }

    pub fn usage_report(&mut self, report: Json<'_>, output: Json<'_>) {
        self.emit(ReplyEvent::UsageReport { report, output });
    }

    pub fn hosted_call(&mut self, call: Json<'_>) {
        self.emit(ReplyEvent::HostedCall(call));
    }

    pub fn service_tier(&mut self, name: Json<'_>) {
        if let Some(tier) = super::service_tier(name) {
            self.emit(ReplyEvent::ServiceTier(tier));
        }
    }

    pub fn error(&mut self, error: Json<'_>) -> Verdict {
        self.emit(ReplyEvent::Error(error));
        Verdict::Error
    }
}

#[cfg(test)]
mod tests;
