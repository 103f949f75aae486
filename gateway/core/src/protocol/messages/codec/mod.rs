//! The Messages API to and from the common form.

mod decode_request;
mod encode_reply;
mod encode_request;

use super::{Messages, error_type};
use crate::json::{Json, typed};
use crate::protocol::codec::{Codec, Destination, Omitted, ReplyEncoder, Result};
use crate::protocol::provider_error::{ErrorCause, ProviderError};
use crate::protocol::request::ModelRequest;
use crate::sse;

impl Codec for Messages {
    fn title(&self) -> &'static str {
        "the Messages API"
    }

    fn decode_request<'a>(&self, body: Json<'a>, omitted: &mut Omitted) -> Result<ModelRequest<'a>> {
        decode_request::decode(body, omitted)
    }

    fn encode_request(
        &self,
        request: &ModelRequest,
        to: &Destination,
        omitted: &mut Omitted,
    ) -> Result<String> {
        encode_request::encode(request, to, omitted)
    }

    fn reply_encoder(&self, request: &ModelRequest, to: &Destination) -> Box<dyn ReplyEncoder> {
        Box::new(encode_reply::MessagesEncoder::new(request, to))
    }

    fn encode_error(&self, error: &ProviderError) -> sse::Event {
        // The API has no code for an overflow, so its clients look for these words before they compact.
        let prefix = if matches!(error.cause, ErrorCause::Overflow(_)) { "prompt is too long: " } else { "" };
        let error = typed(error_type(error.status)).text("message", &[prefix, &error.message].concat());
        sse::Event { name: Some("error"), data: typed("error").object("error", error).end() }
    }
}

/// Whether Anthropic allows this as the id of a tool call.
fn is_valid_call_id(id: &str) -> bool {
    !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

/// Returns a tool call's arguments as the object that this API wants.
fn tool_input(arguments: &str) -> Result<&str> {
    match Json::parse(arguments.as_bytes()) {
        Ok(input) if input.is_object() => Ok(input.source()),
        _ if matches!(arguments.trim(), "" | "null") => Ok("{}"),
        _ => Err("tool arguments that are not a JSON object".into()),
    }
}
