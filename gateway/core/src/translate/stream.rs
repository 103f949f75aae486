//! A provider's events as the client's, with the ending that the stream's fate calls for.

use super::{ResponseTranslator, Translation, untranslatable};
use crate::error::GatewayError;
use crate::json::Json;
use crate::protocol::meter::StreamState;
use crate::sse;
use crate::usage::Usage;

pub struct Stream {
    /// `None` once the client has had its last event.
    translator: Option<ResponseTranslator>,
}

impl Stream {
    pub fn new(translator: ResponseTranslator) -> Self {
        Self { translator: Some(translator) }
    }

    /// Adds the client's events for `run`, after which the provider's stream stands at `flow`.
    pub fn pass(
        &mut self,
        run: &[u8],
        flow: &StreamState,
        usage: impl FnOnce() -> Usage,
        out: &mut String,
    ) -> Result<(), GatewayError> {
        let Some(mut translator) = self.translator.take() else { return Ok(()) };
        for data in sse::events(run).filter_map(sse::data) {
            let Ok(event) = Json::parse(&data) else { continue };
            match &mut translator {
                ResponseTranslator::FromMessages(completion) => completion.event(event, out),
                ResponseTranslator::FromChat(message) => message.chunk(event, out),
            }
            .map_err(untranslatable)?;
        }
        match (flow, translator) {
            (StreamState::Open, translator) => {
                self.translator = Some(translator);
                // The provider is alive, and a client that heard nothing would time out.
                if out.is_empty() {
                    out.push_str(": ping\n\n");
                }
            }
            (StreamState::Complete, ResponseTranslator::FromMessages(completion)) => {
                completion.finish(usage(), out)
            }
            (StreamState::Complete, ResponseTranslator::FromChat(message)) => {
                message.finish(usage(), out).map_err(untranslatable)?
            }
            (StreamState::Failed(error), ResponseTranslator::FromMessages(_)) => {
                *out += &Translation::ToMessages.error_event(error)
            }
            (StreamState::Failed(error), ResponseTranslator::FromChat(_)) => {
                *out += &Translation::ToChat.error_event(error)
            }
            (StreamState::Died(_), _) => {}
        }
        Ok(())
    }
}
