//! Carries a call between chat completions and Anthropic's Messages. It does no I/O.
//!
//! A request is translated last, after it was counted and compressed in the client's API, and a reply is
//! metered first, in the provider's. Values are copied as they were spelled, never parsed and printed.

mod error;
mod reader;
mod stream;
mod to_chat;
mod to_messages;
pub mod unsigned;
mod write;

use std::collections::BTreeSet;

use orkas_shared::tokens::Tokens;

use crate::catalogue::Accepts;
use crate::error::{ErrorKind, GatewayError};
use crate::json::Json;
use crate::protocol::Protocol;
use crate::protocol::chat::Chat;
use crate::protocol::messages::Messages;
use crate::provider::{Api, OutputLimitField};
use crate::usage::Usage;
use reader::{Inexpressible, Reader};
pub use stream::Stream;

/// Named for the API that the provider is called in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Translation {
    ToMessages,
    ToChat,
}

/// What a translated request depends on besides the client's.
pub struct Destination {
    pub provider: String,
    pub model: String,
    pub accepts: Accepts,
    /// The least of the client's limit, the budget's and the model's own.
    pub output_limit: Option<Tokens>,
    pub output_limit_field: OutputLimitField,
    /// Whether the provider takes `stream_options`.
    pub asks_for_usage: bool,
    /// Whether a chat client asked for the chunk that holds usage.
    pub client_wants_usage: bool,
    pub counted_input: Tokens,
    pub unix_time: u64,
}

pub struct Translated {
    pub body: String,
    /// Hints that the target has no place for.
    pub omitted: BTreeSet<&'static str>,
    pub translator: ResponseTranslator,
}

impl Translation {
    /// `None` if `protocol` is of that API already. Fails with the reason to skip the target.
    pub fn between(protocol: &dyn Protocol, api: Api) -> Result<Option<Self>, String> {
        if protocol.api() == api {
            return Ok(None);
        }
        let translation = if api == Api::Anthropic { Self::ToMessages } else { Self::ToChat };
        if [Chat.path(), Messages.path()].contains(&protocol.path()) {
            return Ok(Some(translation));
        }
        Err(translation.cannot_express(Inexpressible(format!("a call to {}", protocol.path()))))
    }

    /// The one that the provider speaks.
    pub fn protocol(self) -> &'static dyn Protocol {
        match self {
            Self::ToMessages => &Messages,
            Self::ToChat => &Chat,
        }
    }

    /// Fails with the reason to skip the target.
    pub fn request(self, body: &[u8], to: &Destination) -> Result<Translated, String> {
        let request = Json::parse(body).map_err(|malformed| malformed.to_string())?;
        let mut reader = Reader::default();
        let translated = match self {
            Self::ToMessages => to_messages::request(request, to, &mut reader),
            Self::ToChat => to_chat::request(request, to, &mut reader),
        };
        let (body, translator) = translated.map_err(|what| self.cannot_express(what))?;
        Ok(Translated { body, omitted: reader.omitted, translator })
    }

    fn cannot_express(self, Inexpressible(what): Inexpressible) -> String {
        match self {
            Self::ToMessages => format!("the Messages API cannot express {what}"),
            Self::ToChat => format!("the chat completions API cannot express {what}"),
        }
    }
}

/// Turns one answer, whole or streamed, into the client's API.
pub enum ResponseTranslator {
    FromMessages(to_messages::Completion),
    FromChat(to_chat::Message),
}

impl ResponseTranslator {
    pub fn whole(self, body: &[u8], usage: Usage) -> Result<String, GatewayError> {
        let reply = Json::parse(body).unwrap_or(Json::NULL);
        match self {
            Self::FromMessages(completion) => completion.whole(reply, usage),
            Self::FromChat(message) => message.whole(reply, usage),
        }
        .map_err(untranslatable)
    }
}

fn untranslatable(Inexpressible(what): Inexpressible) -> GatewayError {
    ErrorKind::UpstreamFailed.error(format!("the provider's answer cannot be translated: it has {what}"))
}

/// Whether Anthropic allows this in the id of a tool call.
fn is_id_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// A tool call's arguments as the object that the Messages API wants.
fn tool_input(arguments: Json<'_>) -> Result<String, Inexpressible> {
    let text = arguments.text().unwrap_or(arguments.source().into());
    match Json::parse(text.as_bytes()) {
        Ok(input) if input.is_object() => Ok(input.source().to_owned()),
        _ if matches!(text.trim(), "" | "null") => Ok("{}".to_owned()),
        _ => Err("tool arguments that are not a JSON object".into()),
    }
}
