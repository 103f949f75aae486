//! Chat completions to and from the common form.

mod decode_request;
mod encode_reply;
mod encode_request;

use super::Chat;
use crate::json::{Json, object, typed};
use crate::protocol::codec::{Codec, Destination, Omitted, ReplyEncoder, Result};
use crate::protocol::provider_error::{ErrorCause, ProviderError};
use crate::protocol::request::ModelRequest;
use crate::sse;

impl Codec for Chat {
    fn title(&self) -> &'static str {
        "the chat completions API"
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
        Box::new(encode_reply::ChatEncoder::new(request, to))
    }

    fn encode_error(&self, error: &ProviderError) -> sse::Event {
        let (kind, code) = match (error.cause, error.status.as_u16()) {
            (ErrorCause::Overflow(_), _) => ("invalid_request_error", r#""context_length_exceeded""#),
            (ErrorCause::OutOfCredit, _) => ("insufficient_quota", r#""insufficient_quota""#),
            (_, 429) => ("rate_limit_error", r#""rate_limit_exceeded""#),
            (_, ..500) => ("invalid_request_error", error.kind.source()),
            _ => ("server_error", error.kind.source()),
        };
        let error = typed(kind).text("message", &error.message).raw("param", "null").raw("code", code);
        sse::Event::unnamed(object().object("error", error).end())
    }
}
