//! OpenAI's Responses API.

mod count;
pub mod history;
mod reply;
pub mod stored;
#[cfg(test)]
mod tests;

use orkas_shared::tokens::Tokens;

use super::counts::CountCache;
use super::history::HistoryFormat;
use super::meter::Meter;
use super::object::{ObjectKind, Storage};
use super::output_limit::{OutputCap, min_output};
use super::references::places::{IdLayout, MODEL_REQUEST};
use super::reply::ReplyDecoder;
use super::{Protocol, RequestParams, openai, read_model};
use crate::catalogue::Counting;
use crate::error::GatewayError;
use crate::json::{self, Document, Patch};
use crate::provider::Provider;
use crate::sse;
use reply::ResponsesDecoder;

const OBEYED_FIELDS: [&str; 10] = [
    "input",
    "instructions",
    "tools",
    "stream",
    "store",
    "background",
    "max_output_tokens",
    "previous_response_id",
    "conversation",
    "service_tier",
];

/// Compaction takes no output limit, so this much is reserved, or the model's own limit if lower.
const MAX_COMPACTION_TOKENS: Tokens = Tokens(128_000);

/// The calls that take a model and an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Responses {
    Create,
    Compact,
    CountInput,
}

impl Protocol for Responses {
    fn name(&self) -> &'static str {
        "responses"
    }

    fn path(&self) -> &'static str {
        match self {
            Self::Create => "/responses",
            Self::Compact => "/responses/compact",
            Self::CountInput => "/responses/input_tokens",
        }
    }

    fn lists(&self) -> &'static [&'static str] {
        &["input", "tools"]
    }

    fn read(&self, document: &Document) -> Result<RequestParams, String> {
        let model = read_model(document, &OBEYED_FIELDS)?;
        let input = document.get("input");
        let is_list =
            input.is_array() && document.items("input").iter().all(|item| document.item(item).is_object());
        if !(is_list || input.is_string() || input.is_null()) {
            return Err("`input` must be a string or a list of objects".to_owned());
        }
        // A provider may take "true" for true, and then run a call that the gateway never bills.
        let is_flag = |name: &&str| matches!(document.get(name).raw(), b"true" | b"false" | b"null");
        if let Some(name) = ["background", "store"].into_iter().find(|name| !is_flag(name)) {
            return Err(format!("`{name}` must be true or false"));
        }
        let (output_limit, answers) = match self {
            Self::Create => (output_limit(document), 1),
            Self::Compact => (Some(MAX_COMPACTION_TOKENS), 1),
            Self::CountInput => (None, 0),
        };
        Ok(RequestParams {
            model,
            stream: document.get("stream").is_true(),
            output_limit,
            min_output: if *self == Self::Compact {
                MAX_COMPACTION_TOKENS
            } else {
                min_output(document.get("reasoning"))
            },
            answers,
            service_tier: super::service_tier(document.get("service_tier")).unwrap_or_default(),
        })
    }

    fn announces_hosted_calls(&self) -> bool {
        true
    }

    fn history(&self) -> Option<&'static dyn HistoryFormat> {
        Some(&history::Items)
    }

    /// What follows a stored history may answer calls in it, and an edit would be stored for good.
    fn may_compress(&self, document: &Document) -> bool {
        *self == Self::Create && !document.items("input").is_empty() && !stored::continues(document)
    }

    fn takes_memory(&self) -> bool {
        *self == Self::Create
    }

    fn id_places(&self) -> &'static IdLayout {
        &MODEL_REQUEST
    }

    fn storage(&self, document: &Document) -> Option<Storage> {
        let creates = *self == Self::Create;
        Some(Storage {
            kind: ObjectKind::Response,
            is_kept: stored::is_kept(document),
            is_compared: creates,
            is_background: creates && stored::is_background(document),
            conversation: stored::conversation(document).filter(|_| creates),
            encrypted: stored::newest_encrypted(document),
        })
    }

    fn frame(&self, document: &Document, counting: Counting, counts: &CountCache) -> Tokens {
        count::frame(document, counting, counts)
    }

    fn prepare(&self, patch: &mut Patch<'_>, _: &Provider, cap: OutputCap) {
        let exceeds = |cap: &Tokens| output_limit(patch.document()).is_none_or(|limit| limit > *cap);
        if let Some(cap) = cap.tokens.filter(|cap| *self == Self::Create && exceeds(cap)) {
            patch.set("max_output_tokens", cap.to_string());
        }
    }

    fn reply_decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::new(ResponsesDecoder::default())
    }

    fn meter(&self, document: &Document, counting: Counting) -> Meter {
        match self {
            Self::CountInput => Meter::unbilled(self.reply_decoder()),
            _ => Meter::new(
                Box::new(ResponsesDecoder::new(stored::is_background(document))),
                counting.encoding,
            ),
        }
    }

    fn error(&self, error: &GatewayError) -> String {
        openai::error(error)
    }

    /// The API documents the flat fields, but OpenAI's SDKs raise only on an `error` object.
    fn error_event(&self, error: &GatewayError) -> sse::Event {
        let (code, message) = (error.kind.code(), json::quote(&error.message));
        let flat = format!(r#""type":"error","code":"{code}","message":{message},"param":null"#);
        sse::Event { name: Some("error"), data: format!("{{{flat},{}", &self.error(error)[1..]) }
    }
}

/// A limit that is not a positive number may mean "no limit".
fn output_limit(document: &Document) -> Option<Tokens> {
    document.get("max_output_tokens").as_u64().filter(|limit| *limit > 0).map(Tokens)
}
