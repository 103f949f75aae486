//! A request in the one form that every codec decodes to and encodes from.
//!
//! It borrows from the body. A [`Json`] is null where the client gave nothing, and a `&str` is a
//! [`Json::spelling`], so values are copied as the client wrote them.

use super::history::Role;
use crate::json::Json;
use crate::provider::Api;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelRequest<'a> {
    pub messages: Vec<Message<'a>>,
    /// The model is to continue the last message, which is the assistant's.
    pub has_prefill: bool,
    pub tools: Vec<Tool<'a>>,
    pub tool_choice: Option<ToolChoice<'a>>,
    pub forbids_parallel_calls: bool,
    pub output_schema: Option<Json<'a>>,
    pub effort: Option<Effort>,
    /// The client's fields that set `effort`, to report if the model takes none.
    pub effort_fields: Vec<&'static str>,
    pub temperature: Json<'a>,
    pub top_p: Json<'a>,
    pub stop_sequences: Vec<Json<'a>>,
    pub stream: Json<'a>,
    pub cache_mark: Json<'a>,
    /// The client wants to be sent the model's reasoning.
    pub wants_reasoning: bool,
    /// The client wants a stream to report its usage.
    pub wants_usage: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message<'a> {
    /// Tool results are blocks of a user's message, so this is never [`Role::Tool`].
    pub role: Role,
    pub blocks: Vec<Block<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block<'a> {
    pub content: Content<'a>,
    pub cache_mark: Json<'a>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content<'a> {
    Text(&'a str),
    ImageUrl(Json<'a>),
    Image(InlineData<'a>),
    Document {
        data: InlineData<'a>,
        name: Json<'a>,
    },
    Reasoning(Opaque<'a>),
    /// `arguments` is an object, or a string that holds one.
    ToolCall {
        id: Json<'a>,
        name: Json<'a>,
        arguments: Json<'a>,
    },
    ToolResult {
        id: Json<'a>,
        blocks: Vec<Block<'a>>,
        is_error: bool,
    },
}

impl<'a> From<Content<'a>> for Block<'a> {
    fn from(content: Content<'a>) -> Self {
        Self { content, cache_mark: Json::NULL }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InlineData<'a> {
    pub media_type: &'a str,
    pub base64: &'a str,
}

/// State that only its maker can read, such as signed or encrypted reasoning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opaque<'a> {
    pub maker: Maker<'a>,
    pub value: Json<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Maker<'a> {
    /// The vendor of this API.
    Vendor(Api),
    /// The configured provider with this name.
    Provider(&'a str),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool<'a> {
    pub name: Json<'a>,
    pub description: Json<'a>,
    pub schema: Json<'a>,
    pub is_strict: bool,
    pub cache_mark: Json<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToolChoice<'a> {
    None,
    Auto,
    Required,
    Named(Json<'a>),
}

/// How hard the model is to think.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    ExtraHigh,
    Max,
}

impl Effort {
    pub fn named(name: Json<'_>) -> Option<Self> {
        match &*name.text()? {
            "none" => Some(Self::None),
            "minimal" => Some(Self::Minimal),
            "low" => Some(Self::Low),
            "medium" => Some(Self::Medium),
            "high" => Some(Self::High),
            "xhigh" => Some(Self::ExtraHigh),
            "max" => Some(Self::Max),
            _ => None,
        }
    }
}
