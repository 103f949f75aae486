//! Anthropic's Messages API.

mod blocks;
mod codec;
mod count;
mod count_tokens;
pub mod history;
mod reply;
pub mod unsigned;
mod usage;

pub use count_tokens::CountTokens;
use http::StatusCode;
use orkas_shared::tokens::Tokens;
pub use usage::usage;

use super::codec::Codec;
use super::counts::CountCache;
use super::history::HistoryFormat;
use super::object::{ObjectKind, Storage};
use super::output_limit::{OutputCap, lower_thinking, min_output};
use super::references::places::{IdLayout, MODEL_REQUEST};
use super::reply::ReplyDecoder;
use super::{Protocol, RequestParams, read_model};
use crate::catalogue::{Counting, ServiceTier};
use crate::error::{ErrorKind, GatewayError};
use crate::json::{Document, Patch};
use crate::provider::{Api, Provider};
use crate::sse;

const OBEYED_FIELDS: [&str; 8] =
    ["messages", "system", "tools", "stream", "max_tokens", "thinking", "speed", "service_tier"];

/// Claude Code opens `system` with this line, which changes on every call and is not part of the prompt.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

pub struct Messages;

impl Protocol for Messages {
    fn name(&self) -> &'static str {
        "messages"
    }

    fn api(&self) -> Api {
        Api::Anthropic
    }

    fn path(&self) -> &'static str {
        "/messages"
    }

    fn lists(&self) -> &'static [&'static str] {
        &["messages", "tools"]
    }

    fn read(&self, document: &Document) -> Result<RequestParams, String> {
        let params = read_prompt(document)?;
        let limit =
            document.get("max_tokens").as_u64().ok_or("`max_tokens` must be given, as a whole number")?;
        // A limit of 0 only warms the provider's cache.
        let output_limit = Some(Tokens(limit.max(1)));
        Ok(RequestParams { stream: document.get("stream").is_true(), output_limit, answers: 1, ..params })
    }

    fn announces_hosted_calls(&self) -> bool {
        true
    }

    fn history(&self) -> Option<&'static dyn HistoryFormat> {
        Some(&history::MessagesHistory)
    }

    /// What follows a thread's history may answer calls in it.
    fn may_compress(&self, document: &Document) -> bool {
        document.get("thread").get("previous_message_id").is_null()
    }

    fn id_places(&self) -> &'static IdLayout {
        &MODEL_REQUEST
    }

    fn storage(&self, document: &Document) -> Option<Storage> {
        let [is_kept, is_compared] = ["thread", "diagnostics"].map(|field| document.get(field).is_object());
        Some(Storage { kind: ObjectKind::Thread, is_kept, is_compared, ..Storage::default() })
    }

    fn frame(&self, document: &Document, counting: Counting, counts: &CountCache) -> Tokens {
        count::frame(document, counting, counts)
    }

    /// Usage is always reported, and `max_tokens` covers thinking too.
    fn prepare(&self, patch: &mut Patch<'_>, _: &Provider, cap: OutputCap) {
        let asked = patch.document().get("max_tokens").as_u64().map(Tokens);
        if let Some(cap) = cap.tokens.filter(|cap| Some(*cap) < asked) {
            patch.set("max_tokens", cap.to_string());
            lower_thinking(patch, "thinking", "budget_tokens", cap);
        }
    }

    fn reply_decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::new(reply::MessagesDecoder::default())
    }

    fn codec(&self) -> Option<&'static dyn Codec> {
        Some(&Self)
    }

    fn error(&self, error: &GatewayError) -> String {
        let kind = if error.kind == ErrorKind::StateUnavailable {
            "api_error"
        } else {
            error_type(error.kind.status())
        };
        let (message, code) = (&error.message, error.kind.code());
        let mut body = serde_json::json!({ "type": kind, "message": message, "code": code });
        // On this code, clients send the whole conversation again.
        if error.kind == ErrorKind::NoThread {
            body["details"] = serde_json::json!({ "error_code": code });
        }
        serde_json::json!({ "type": "error", "error": body }).to_string()
    }

    fn error_event(&self, error: &GatewayError) -> sse::Event {
        sse::Event { name: Some("error"), data: self.error(error) }
    }
}

fn error_type(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        504 => "timeout_error",
        503 | 529 => "overloaded_error",
        ..500 => "invalid_request_error",
        _ => "api_error",
    }
}

/// The larger window that a client may ask Claude for, in a header.
pub fn long_window(headers: &http::HeaderMap) -> Option<Tokens> {
    let mut betas = headers.get_all("anthropic-beta").iter().filter_map(|value| value.to_str().ok());
    betas.any(|names| names.contains("context-1m")).then_some(Tokens(1_000_000))
}

/// Whether a cache mark may ask for the longer lifetime.
pub fn may_cache_for_an_hour(document: &Document) -> bool {
    memchr::memmem::find(document.bytes(), br#""1h""#).is_some()
}

/// Reads a request as one that asks for no answer.
fn read_prompt(document: &Document) -> Result<RequestParams, String> {
    let model = read_model(document, &OBEYED_FIELDS)?;
    let messages = document.items("messages");
    if messages.is_empty() || !messages.iter().all(|message| document.item(message).is_object()) {
        return Err("`messages` must be a list of one or more objects".to_owned());
    }
    // Anthropic sells its speed by `speed`, and some who resell it by `service_tier`.
    let mut tiers =
        ["speed", "service_tier"].into_iter().filter_map(|name| super::service_tier(document.get(name)));
    let service_tier = tiers.find(|tier| *tier != ServiceTier::Standard).unwrap_or_default();
    let min_output = min_output(document.get("thinking"));
    Ok(RequestParams { model, stream: false, output_limit: None, min_output, answers: 0, service_tier })
}

#[cfg(test)]
mod tests;
