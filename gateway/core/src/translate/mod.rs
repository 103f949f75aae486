//! Carries a call from one protocol to another: one codec decodes, and the other encodes.
//!
//! A request is translated last, after it was counted and compressed in the client's protocol. A reply is
//! metered first, in the provider's.

use std::collections::BTreeSet;

use http::StatusCode;

use crate::error::{ErrorKind, GatewayError};
use crate::json::Json;
pub use crate::protocol::codec::Destination;
use crate::protocol::codec::{Codec, Omitted, ReplyEncoder, UnsupportedError};
use crate::protocol::meter::StreamState;
use crate::protocol::provider_error::{self, ProviderError};
use crate::protocol::reply::{CollectedReply, ReplyEvent, ReplyReader};
use crate::protocol::{self, Protocol};
use crate::provider::Api;
use crate::sse;
use crate::usage::Usage;

#[derive(Clone, Copy)]
pub struct Translation {
    client: &'static dyn Codec,
    provider: &'static dyn Codec,
}

pub struct Translated {
    pub body: String,
    /// The client's hints that the target has no place for.
    pub omitted: BTreeSet<&'static str>,
    pub translator: ResponseTranslator,
}

impl Translation {
    /// Returns `None` if `protocol` belongs to that API already. Fails with the reason to skip the target.
    pub fn between(protocol: &dyn Protocol, api: Api) -> Result<Option<Self>, String> {
        if protocol.api() == api {
            return Ok(None);
        }
        let provider = protocol::of(api);
        match protocol.codec() {
            Some(client) => Ok(Some(Self { client, provider })),
            None => Err(format!("{} cannot express a call to {}", provider.title(), protocol.path())),
        }
    }

    /// The protocol that the provider is called in.
    pub fn protocol(self) -> &'static dyn Protocol {
        self.provider
    }

    /// Fails with the reason to skip the target.
    pub fn request(self, body: &[u8], to: &Destination) -> Result<Translated, String> {
        let reason = |UnsupportedError(what)| format!("{} cannot express {what}", self.provider.title());
        let (body, mut omitted) = (Json::parse(body).map_err(|error| error.to_string())?, Omitted::default());
        let request = self.client.decode_request(body, &mut omitted).map_err(reason)?;
        let body = self.provider.encode_request(&request, to, &mut omitted).map_err(reason)?;
        let translator = ResponseTranslator {
            client: self.client,
            reader: ReplyReader::new(self.provider.reply_decoder()),
            encoder: self.client.reply_encoder(&request, to),
            has_ended: false,
        };
        Ok(Translated { body, omitted: omitted.0, translator })
    }

    /// Returns a provider's error in the shape of the client's protocol.
    pub fn error(self, status: StatusCode, body: &[u8]) -> String {
        self.client.encode_error(&ProviderError::decode(status, body)).data
    }
}

/// Turns one reply, whole or streamed, into the client's protocol.
pub struct ResponseTranslator {
    client: &'static dyn Codec,
    reader: ReplyReader,
    encoder: Box<dyn ReplyEncoder>,
    /// The client has had its last event.
    has_ended: bool,
}

impl ResponseTranslator {
    pub fn whole(mut self, body: &[u8], usage: Usage) -> Result<String, GatewayError> {
        let (mut reply, mut result) = (CollectedReply::default(), Ok(()));
        self.reader.whole(body, |event| {
            if result.is_ok() {
                result = reply.add(event);
            }
        });
        if reply.stop.is_none() {
            result = result.and(Err("no message".into()));
        }
        result.and_then(|()| self.encoder.whole(reply, usage)).map_err(untranslatable)
    }

    /// Adds the client's events for `run`, after which the provider's stream is in `state`.
    pub fn stream(
        &mut self,
        run: &[u8],
        state: &StreamState,
        usage: impl FnOnce() -> Usage,
        out: &mut String,
    ) -> Result<(), GatewayError> {
        if self.has_ended {
            return Ok(());
        }
        let (mut events, mut result) = (Vec::new(), Ok(()));
        for data in sse::events(run).filter_map(sse::data) {
            self.reader.event(&data, |event| match event {
                _ if result.is_err() => {}
                ReplyEvent::Error(error) => {
                    let error =
                        ProviderError::decode(provider_error::status_in_body(error.raw()), error.raw());
                    events.push(self.client.encode_error(&error));
                }
                event => result = self.encoder.event(event, &mut events),
            });
        }
        if result.is_ok() && matches!(state, StreamState::Complete) {
            result = self.encoder.finish(usage(), &mut events);
        }
        self.has_ended = result.is_err() || !matches!(state, StreamState::Open);
        out.extend(events.iter().map(sse::Event::encode));
        // The provider is alive, and a client that heard nothing would time out.
        if out.is_empty() && !self.has_ended {
            out.push_str(sse::PING);
        }
        result.map_err(untranslatable)
    }
}

fn untranslatable(UnsupportedError(what): UnsupportedError) -> GatewayError {
    ErrorKind::UpstreamFailed.error(format!("the provider's answer cannot be translated: it has {what}"))
}

#[cfg(test)]
mod tests;
