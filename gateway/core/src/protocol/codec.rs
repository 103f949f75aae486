//! What a protocol implements to be translated to and from every other.
//!
//! Every field of a request is carried over, reported in [`Omitted`], or an [`UnsupportedError`].

use std::collections::BTreeSet;

use orkas_shared::tokens::Tokens;

use super::Protocol;
use super::provider_error::ProviderError;
use super::reply::{CollectedReply, ReplyEvent};
use super::request::ModelRequest;
use crate::catalogue::Accepts;
use crate::json::Json;
use crate::provider::OutputLimitField;
use crate::sse;
use crate::usage::Usage;

const MAX_QUOTED_NAME_CHARS: usize = 48;

pub trait Codec: Protocol {
    /// Its name in a sentence.
    fn title(&self) -> &'static str;

    fn decode_request<'a>(&self, body: Json<'a>, omitted: &mut Omitted) -> Result<ModelRequest<'a>>;

    fn encode_request(
        &self,
        request: &ModelRequest,
        to: &Destination,
        omitted: &mut Omitted,
    ) -> Result<String>;

    /// Returns the encoder of the reply that `to` will give to `request`.
    fn reply_encoder(&self, request: &ModelRequest, to: &Destination) -> Box<dyn ReplyEncoder>;

    /// The event's data also serves as the body of an error reply.
    fn encode_error(&self, error: &ProviderError) -> sse::Event;
}

pub trait ReplyEncoder: Send + Sync {
    fn whole(&self, reply: CollectedReply, usage: Usage) -> Result<String>;

    fn event(&mut self, event: ReplyEvent<'_>, out: &mut Vec<sse::Event>) -> Result<()>;

    /// Ends a stream that the provider completed.
    fn finish(&mut self, usage: Usage, out: &mut Vec<sse::Event>) -> Result<()>;
}

/// The target that a request is encoded for.
pub struct Destination {
    pub provider: String,
    pub model: String,
    pub accepts: Accepts,
    /// The lowest of the client's limit, the budget's and the model's own.
    pub output_limit: Option<Tokens>,
    pub output_limit_field: OutputLimitField,
    /// Whether the provider takes `stream_options`.
    pub asks_for_usage: bool,
    pub counted_input: Tokens,
    pub unix_time: u64,
}

/// Names the part of a request or a reply that cannot be translated.
#[derive(Debug, PartialEq, Eq)]
pub struct UnsupportedError(pub String);

pub type Result<T> = std::result::Result<T, UnsupportedError>;

impl UnsupportedError {
    /// `name` is the client's text, and will be put in a header and the log, so only a plain name is kept.
    pub fn named(what: &str, name: Json<'_>) -> Self {
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || "_-.".contains(*c);
        let start = name.source().chars().take(MAX_QUOTED_NAME_CHARS).filter(|c| *c != '"');
        Self(format!("{what} `{}`", start.take_while(is_plain).collect::<String>()))
    }
}

impl From<&str> for UnsupportedError {
    fn from(what: &str) -> Self {
        Self(what.to_owned())
    }
}

/// The names of the client's optional hints that the target was not sent.
#[derive(Default)]
pub struct Omitted(pub BTreeSet<&'static str>);

impl Omitted {
    /// Returns the `carried` fields of `object`. Any other must be one of the `hints`, or ask for nothing.
    pub fn fields<'a, const N: usize>(
        &mut self,
        object: Json<'a>,
        carried: [&str; N],
        hints: &[&'static str],
    ) -> Result<[Json<'a>; N]> {
        if !object.is_object() && !object.is_null() {
            return Err(UnsupportedError(format!("a value that should be an object with `{}`", carried[0])));
        }
        let mut found = [Json::NULL; N];
        for (name, value) in object.fields().filter(|(_, value)| !value.is_null()) {
            if let Some(index) = carried.iter().position(|carried| name.is(carried)) {
                found[index] = value;
            } else if let Some(hint) = hints.iter().find(|hint| name.is(hint)) {
                self.0.insert(hint);
            } else if !matches!(value.raw(), b"false" | b"[]") {
                return Err(UnsupportedError::named("the field", name));
            }
        }
        Ok(found)
    }

    /// Reports the field, unless its value is null.
    pub fn add(&mut self, name: &'static str, value: Json<'_>) {
        if !value.is_null() {
            self.0.insert(name);
        }
    }
}

/// Decodes each item of a list that may be missing.
pub fn each<'a, T>(name: &str, list: Json<'a>, decode: impl FnMut(Json<'a>) -> Result<T>) -> Result<Vec<T>> {
    if !list.is_array() && !list.is_null() {
        return Err(UnsupportedError(format!("`{name}` that is not a list")));
    }
    list.items().map(decode).collect()
}

/// Returns the spelling of a value that must be a string.
pub fn string<'a>(name: &str, value: Json<'a>) -> Result<&'a str> {
    if !value.is_string() {
        return Err(UnsupportedError(format!("`{name}` that is not a string")));
    }
    Ok(value.spelling())
}
