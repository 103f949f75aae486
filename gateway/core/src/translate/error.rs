//! A provider's error in the shape of the client's API.

use http::StatusCode;

use super::Translation;
use super::write::Object;
use crate::json::Json;
use crate::protocol::provider_error::{self, Meaning};

/// Of a body that holds no message, such as a proxy's page.
const LONGEST_EXCERPT: usize = 1000;

impl Translation {
    pub fn error(self, status: StatusCode, body: &[u8]) -> String {
        let error = provider_error::error_object(body);
        let [message, detail, kind] = error.pick(["message", "detail", "type"]);
        let excerpt = || String::from_utf8_lossy(&body[..body.len().min(LONGEST_EXCERPT)]);
        let message = [message, detail, error].into_iter().find_map(Json::text).unwrap_or_else(excerpt);
        let kind = if kind.is_string() { kind } else { Json::NULL };
        let meaning = provider_error::meaning(status, body);
        match self {
            Self::ToMessages => for_chat(status, meaning, &message, kind),
            Self::ToChat => for_messages(status, meaning, &message),
        }
    }

    /// For an error that came in the middle of a stream.
    pub(super) fn error_event(self, data: &[u8]) -> String {
        let name = if self == Self::ToChat { "event: error\n" } else { "" };
        format!("{name}data: {}\n\n", self.error(provider_error::hidden_status(data), data))
    }
}

fn for_chat(status: StatusCode, meaning: Meaning, message: &str, own_kind: Json<'_>) -> String {
    let (kind, code) = match (meaning, status.as_u16()) {
        (Meaning::Overflow(_), _) => ("invalid_request_error", r#""context_length_exceeded""#),
        (Meaning::Spent, _) => ("insufficient_quota", r#""insufficient_quota""#),
        (_, 429) => ("rate_limit_error", r#""rate_limit_exceeded""#),
        (_, ..500) => ("invalid_request_error", own_kind.source()),
        _ => ("server_error", own_kind.source()),
    };
    let error = Object::of_type(kind).text("message", message).raw("param", "null").raw("code", code);
    Object::default().raw("error", error.end()).end()
}

fn for_messages(status: StatusCode, meaning: Meaning, message: &str) -> String {
    let kind = match status.as_u16() {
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
    };
    // The API has no code for an overflow, so its clients look for these words before they compact.
    let opening = if matches!(meaning, Meaning::Overflow(_)) { "prompt is too long: " } else { "" };
    let error = Object::of_type(kind).text("message", &[opening, message].concat());
    Object::of_type("error").raw("error", error.end()).end()
}
