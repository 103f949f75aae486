//! OpenAI's chat completions.

mod codec;
pub mod count;
pub mod history;
mod reply;

use orkas_shared::tokens::Tokens;

use super::codec::Codec;
use super::counts::CountCache;
use super::history::HistoryFormat;
use super::meter::Meter;
use super::object::{ObjectKind, Storage};
use super::output_limit::{OutputCap, lower_thinking, min_output};
use super::reply::ReplyDecoder;
use super::{Protocol, RequestParams, openai, read_model};
use crate::catalogue::Counting;
use crate::error::GatewayError;
use crate::json::{Document, Json, Patch};
use crate::provider::{OutputLimitField, Provider};

const LIMIT_FIELDS: [OutputLimitField; 2] =
    [OutputLimitField::MaxCompletionTokens, OutputLimitField::MaxTokens];

const THINKING_FIELDS: [&str; 3] = ["reasoning_effort", "reasoning", "thinking"];

const OBEYED_FIELDS: [&str; 8] = [
    "messages",
    "tools",
    "stream",
    "stream_options",
    "n",
    "max_tokens",
    "max_completion_tokens",
    "service_tier",
];

fn is_stored(request: &Document) -> bool {
    request.get("store").is_true()
}

pub struct Chat;

impl Protocol for Chat {
    fn name(&self) -> &'static str {
        "chat"
    }

    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn lists(&self) -> &'static [&'static str] {
        &["messages", "tools"]
    }

    fn read(&self, document: &Document) -> Result<RequestParams, String> {
        let model = read_model(document, &OBEYED_FIELDS)?;
        let messages = document.items("messages");
        if messages.is_empty() || !messages.iter().all(|message| document.item(message).is_object()) {
            return Err("`messages` must be a list of one or more objects".to_owned());
        }
        let answers = document.get("n").present().map_or(Some(1), Json::as_u64).filter(|n| *n > 0);
        // Of two limits the larger counts, and one that is no positive number may mean "no limit".
        let limits = LIMIT_FIELDS.iter().filter_map(|field| document.get(limit_field_name(*field)).present());
        let output_limit = limits.map(|limit| output_limit(limit).unwrap_or(Tokens::MAX)).max();
        Ok(RequestParams {
            model,
            stream: document.get("stream").is_true(),
            output_limit: output_limit.filter(|limit| *limit < Tokens::MAX),
            min_output: min_output(
                THINKING_FIELDS.iter().find_map(|name| document.get(name).present()).unwrap_or_default(),
            ),
            answers: answers.ok_or("`n` must be a whole number above 0")?,
            service_tier: super::service_tier(document.get("service_tier")).unwrap_or_default(),
        })
    }

    fn history(&self) -> Option<&'static dyn HistoryFormat> {
        Some(&history::ChatHistory)
    }

    fn storage(&self, document: &Document) -> Option<Storage> {
        // The provider also keeps the audio that it speaks.
        let (is_kept, may_speak) = (is_stored(document), !document.get("audio").is_null());
        (is_kept || may_speak).then(|| Storage {
            kind: ObjectKind::Completion,
            is_kept,
            ..Storage::default()
        })
    }

    fn frame(&self, document: &Document, counting: Counting, counts: &CountCache) -> Tokens {
        count::frame(document, counting, counts)
    }

    fn prepare(&self, patch: &mut Patch<'_>, provider: &Provider, cap: OutputCap) {
        let document = patch.document();
        if provider.stream_usage && lacks_stream_usage(document) {
            let others =
                document.get("stream_options").fields().filter(|(name, _)| !name.is("include_usage"));
            let others: String =
                others.map(|(name, value)| [name.source(), ":", value.source(), ","].concat()).collect();
            patch.set("stream_options", format!(r#"{{{others}"include_usage":true}}"#));
        }
        let OutputCap { tokens: Some(cap), field: provider_field } = cap else { return };
        if LIMIT_FIELDS.iter().all(|field| output_limit(document.get(limit_field_name(*field))) != Some(cap))
        {
            // Hosts of Claude take a budget for thinking in these two places.
            lower_thinking(patch, "thinking", "budget_tokens", cap);
            lower_thinking(patch, "reasoning", "max_tokens", cap);
        }
        let client_set_one =
            LIMIT_FIELDS.iter().any(|field| !document.get(limit_field_name(*field)).is_null());
        for kind in LIMIT_FIELDS {
            let field = limit_field_name(kind);
            let exceeds = match document.get(field).present() {
                Some(limit) => output_limit(limit).is_none_or(|limit| limit > cap),
                // Every provider reads `max_tokens` or refuses it, but some ignore the newer name.
                None => kind == provider_field && (!client_set_one || kind == OutputLimitField::MaxTokens),
            };
            if exceeds {
                patch.set(field, cap.to_string());
            }
        }
    }

    fn reply_decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::new(reply::ChatDecoder::default())
    }

    fn meter(&self, document: &Document, counting: Counting) -> Meter {
        Meter::new(Box::new(reply::ChatDecoder::new(lacks_stream_usage(document))), counting.encoding)
    }

    fn codec(&self) -> Option<&'static dyn Codec> {
        Some(&Self)
    }

    fn error(&self, error: &GatewayError) -> String {
        openai::error(error)
    }
}

fn limit_field_name(field: OutputLimitField) -> &'static str {
    match field {
        OutputLimitField::MaxCompletionTokens => "max_completion_tokens",
        OutputLimitField::MaxTokens => "max_tokens",
    }
}

fn output_limit(value: Json<'_>) -> Option<Tokens> {
    value.as_u64().filter(|limit| *limit > 0).map(Tokens)
}

fn lacks_stream_usage(document: &Document) -> bool {
    document.get("stream").is_true() && !document.get("stream_options").get("include_usage").is_true()
}

/// The body of a request with one instruction and one message.
pub fn text_request(model: &str, system: &str, user: &str) -> String {
    let message = |role, content| serde_json::json!({ "role": role, "content": content });
    serde_json::json!({ "model": model, "messages": [message("system", system), message("user", user)] })
        .to_string()
}
