//! How each API's messages are read and written, so that they can be counted and compressed.

use std::borrow::Cow;

use orkas_shared::tokens::Tokens;

use super::annotations::Annotations;
use super::features::MessageFeatures;
use crate::catalogue::Counting;
use crate::json::{Document, Json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Instructions from the application, `developer` messages included.
    System,
    User,
    Assistant,
    /// Answers calls in the nearest assistant message before it.
    Tool,
}

#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub features: MessageFeatures,
    pub role: Role,
    pub tokens: Tokens,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartKind {
    /// What the message's author wrote.
    Text,
    /// What a tool returned.
    Result,
    /// A tool call's arguments, which must stay JSON.
    Arguments,
}

/// A string in a message that compression reads. Arguments may also be an object.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub kind: PartKind,
    /// The tool that [`PartKind::Arguments`] are for.
    pub tool: Json<'a>,
    /// The id that pairs arguments with their result.
    pub call: Json<'a>,
    pub value: Json<'a>,
    /// The client flagged this result as a failure.
    pub is_error: bool,
    /// The provider wrote or checks it, so it may not be edited.
    pub is_fixed: bool,
    /// A program made this call, and will read its result.
    pub is_for_code: bool,
}

impl<'a> Part<'a> {
    pub fn new(kind: PartKind, value: Json<'a>) -> Self {
        let (tool, call) = (Json::NULL, Json::NULL);
        Self { kind, tool, call, value, is_error: false, is_fixed: false, is_for_code: false }
    }

    pub fn text(&self) -> Cow<'a, str> {
        self.value.text_or_source()
    }
}

/// What a message holds besides its parts.
#[derive(Default)]
pub struct Extras<'a> {
    /// The name of its author, where several share a role.
    pub name: Json<'a>,
    /// It has an image, a file or a recording that is not inside a tool's result.
    pub has_media: bool,
    /// It changes settings or tools, or has content of an unknown kind.
    pub is_opaque: bool,
}

/// What to take out of a message besides its cache marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StripOptions {
    pub thinking: bool,
    pub citations: bool,
}

/// The state of a tool call that may keep running while the conversation continues, with its id.
pub enum CallProgress<'a> {
    Running(Json<'a>),
    /// It runs until it ends, or the user interrupts it.
    Program(Json<'a>),
    Ended(Json<'a>),
}

/// Whether a part of a message's `content` has a `type` that stands for media, in any of the APIs.
pub fn is_media(kind: &str) -> bool {
    ["image", "audio", "video", "file", "document"].iter().any(|media| kind.contains(media))
}

/// How one API writes a history.
pub trait HistoryFormat: Sync {
    /// The top-level field that holds the messages.
    fn field(&self) -> &'static str;

    fn outline(&self, message: Json<'_>, counting: Counting) -> Outline;

    fn read<'a>(&self, message: Json<'a>) -> (Vec<Part<'a>>, Extras<'a>);

    /// A message that carries `text` with no more authority than a user has.
    fn note(&self, text: &str) -> String;

    /// An assistant's message to put between two of the user's, in an API whose servers may need roles to alternate.
    fn acknowledgement(&self) -> Option<&'static str> {
        None
    }

    /// Whether the request asks the provider to summarize the history.
    fn asks_for_summary(&self, _document: &Document) -> bool {
        false
    }

    /// The `type` of a part of a user's message that holds text.
    fn text_part(&self) -> &'static str {
        "text"
    }

    /// Empty in an API where every result follows its call at once.
    fn progress<'a>(&self, _message: Json<'a>) -> Vec<CallProgress<'a>> {
        Vec::new()
    }

    /// Whether messages carry cache marks and signed thinking. If not, nothing below is called.
    fn is_annotated(&self) -> bool {
        false
    }

    fn annotations(&self, _message: Json<'_>) -> Annotations {
        Annotations::default()
    }

    /// Returns the message in a canonical spelling, with no cache marks.
    fn without_marks(&self, message: Json<'_>, _strip: StripOptions) -> String {
        message.source().into()
    }

    /// Returns an unmarked message with the cache marks of `original`.
    fn marked(&self, message: Json<'_>, _original: Json<'_>) -> String {
        message.source().into()
    }

    /// Whether a tool loop is refused unless its first step holds thinking.
    fn must_open_with_thinking(&self, _document: &Document) -> bool {
        false
    }
}
