//! One module per API that clients speak. Each reads and splices its own JSON, and holds no policy.

pub mod affinity;
pub mod annotations;
pub mod chat;
pub mod codec;
mod completions;
pub mod conversation;
pub mod counts;
mod embedding_input;
pub mod embeddings;
pub mod error_summary;
pub mod features;
pub mod history;
pub mod media;
pub mod messages;
pub mod meter;
pub mod model_list;
pub mod object;
mod openai;
pub mod output_limit;
pub mod passthrough;
pub mod provider_error;
pub mod references;
pub mod reply;
pub mod request;
pub mod responses;
pub mod schema_text;
pub mod tool_calls;
pub mod unforeseen;
pub mod usage_details;

use orkas_shared::tokens::Tokens;

use crate::catalogue::{Counting, ServiceTier};
use crate::error::GatewayError;
use crate::json::{Document, Json, Patch};
use crate::provider::{Api, Provider};
use crate::sse;
use codec::Codec;
use counts::CountCache;
use history::HistoryFormat;
use meter::Meter;
use output_limit::OutputCap;
use reply::ReplyDecoder;
pub use reply::{ReplySummary, ToolCall};
use responses::Responses;

const MAX_MODEL_NAME_BYTES: usize = 256;

pub static ALL: [&dyn Protocol; 7] = [
    &chat::Chat,
    &embeddings::Embeddings,
    &completions::Completions,
    &messages::Messages,
    &Responses::Create,
    &Responses::Compact,
    &Responses::CountInput,
];

/// What the pipeline needs to know of a request, besides its size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestParams {
    pub model: String,
    pub stream: bool,
    /// The client's limit on each answer.
    pub output_limit: Option<Tokens>,
    /// The gateway lowers the limit no further than this.
    pub min_output: Tokens,
    /// How many answers it asks for: 0 for an API that writes no tokens.
    pub answers: u64,
    pub service_tier: ServiceTier,
}

pub trait Protocol: Sync {
    /// Its name in logs and metrics.
    fn name(&self) -> &'static str;

    fn api(&self) -> Api {
        Api::OpenAi
    }

    /// Its path below a base URL.
    fn path(&self) -> &'static str;

    /// The top-level lists that clients resend from call to call.
    fn lists(&self) -> &'static [&'static str];

    /// Fails with a message that says what is wrong with the request.
    fn read(&self, document: &Document) -> Result<RequestParams, String>;

    fn history(&self) -> Option<&'static dyn HistoryFormat>;

    /// Whether the provider would take this request with its history edited.
    fn may_compress(&self, _: &Document) -> bool {
        true
    }

    /// Whether a stream shows each call to a hosted tool as it begins.
    fn announces_hosted_calls(&self) -> bool {
        false
    }

    /// Whether a note from memory may be added to this call.
    fn takes_memory(&self) -> bool {
        true
    }

    /// Where a request may name the objects that a provider keeps.
    fn id_places(&self) -> &'static references::places::IdLayout {
        &references::places::CHAT_REQUEST
    }

    /// What the provider will keep of this call. With `None`, its reply is not read for ids.
    fn storage(&self, _: &Document) -> Option<object::Storage> {
        None
    }

    /// The input tokens outside the history.
    fn frame(&self, document: &Document, counting: Counting, counts: &CountCache) -> Tokens;

    /// Has the provider report usage, and write no more than `cap` allows.
    fn prepare(&self, patch: &mut Patch<'_>, provider: &Provider, cap: OutputCap);

    fn reply_decoder(&self) -> Box<dyn ReplyDecoder>;

    /// Returns the meter for the reply to this request.
    fn meter(&self, _: &Document, counting: Counting) -> Meter {
        Meter::new(self.reply_decoder(), counting.encoding)
    }

    /// Returns `None` for a protocol that is not translated.
    fn codec(&self) -> Option<&'static dyn Codec> {
        None
    }

    /// The body of an error reply.
    fn error(&self, error: &GatewayError) -> String;

    /// The event that ends a stream in an error.
    fn error_event(&self, error: &GatewayError) -> sse::Event {
        sse::Event::unnamed(self.error(error))
    }
}

/// Reads `model`, and refuses a body that repeats it or any of `obeyed`: the gateway and the
/// provider might then each obey a different one.
pub fn read_model(document: &Document, obeyed: &[&str]) -> Result<String, String> {
    if let Some(name) = obeyed.iter().chain(&["model"]).find(|name| document.is_repeated(name)) {
        return Err(format!("`{name}` is given twice"));
    }
    // Servers written in Go, such as Ollama, match a field's name in any case.
    if let Some(name) = document.in_other_case(obeyed.iter().copied().chain(["model"])) {
        return Err(format!("`{name}` must be written in lower case"));
    }
    match document.get("model").text() {
        Some(name) if is_model_name(&name) => Ok(name.into_owned()),
        _ => Err(format!("`model` must be a name of 1 to {MAX_MODEL_NAME_BYTES} bytes")),
    }
}

/// Reads the `service_tier` of a request or a reply, or Anthropic's `speed`.
pub fn service_tier(word: Json<'_>) -> Option<ServiceTier> {
    ServiceTier::named(&word.text()?)
}

pub fn is_model_name(name: &str) -> bool {
    (1..=MAX_MODEL_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

/// The main protocol of `api`: calls are translated to it, and its clients read errors in its shape.
pub fn of(api: Api) -> &'static dyn Codec {
    match api {
        Api::OpenAi => &chat::Chat,
        Api::Anthropic => &messages::Messages,
    }
}
