//! What the log says of a provider's error: its code, and its message without any text of the request.
//!
//! Providers quote a request in many ways, so the message is not searched for quotations. Instead, each of its
//! words that occurs anywhere in the request is removed, unless errors commonly use that word.

use memchr::memmem;

use super::provider_error::error_object;
use crate::json::Json;

const MAX_MESSAGE_BYTES: usize = 400;
const MAX_CODE_BYTES: usize = 64;
/// A larger request is not searched, and every uncommon word is taken to be in it.
const MAX_SEARCHED_BYTES: usize = 1 << 20;
const REMOVED: &str = "…";

/// In alphabetical order.
const COMMON_WORDS: &str = "a access account after again all allowed an and any api are argument arguments array as \
    assistant at authentication available bad balance be been before between billing block blocks but by cache call \
    calls can cannot capacity check code completion contain content context could credit current currently day did \
    do does each either empty enabled endpoint error exceed exceeded exceeds exist expected failed field file filter \
    first followed for format found from function functions given got greater has have however id ids if image in \
    incorrect input instead integer internal invalid is it item items its json key large last later least length \
    less limit limits long match max maximum may message messages min minimum minute missing model models more most \
    must name no non not null number object of on one only or organization output overloaded parameter parameters \
    per permission plan please policy processing prompt properties property provided quota rate reached reasoning \
    reduce request requested requests required response result retry role schema server service should signature \
    size stream string support supported system temperature text than that the thinking this time timeout to token \
    tokens too tool tools try type unavailable unexpected unknown unrecognized unsupported url usage use used user \
    valid value values was were when which while window with without you your";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ErrorSummary {
    pub code: String,
    pub message: String,
}

impl ErrorSummary {
    /// `request` is `None` where its body is no longer at hand.
    pub fn of(error_body: &[u8], request: Option<&[u8]>) -> Self {
        let error = error_object(error_body);
        let [code, kind, status, message, detail] =
            error.pick(["code", "type", "status", "message", "detail"]);
        let is_code = |text: &str| {
            text.len() <= MAX_CODE_BYTES
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        };
        let code = [code, status, kind].into_iter().filter_map(Json::text).find(|text| is_code(text));
        let message = [message, detail, error].into_iter().find_map(Json::text).unwrap_or_default();
        let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        let request = request.filter(|body| body.len() <= MAX_SEARCHED_BYTES).map(<[u8]>::to_ascii_lowercase);
        Self { code: code.unwrap_or_default().into_owned(), message: redact(message, request.as_deref()) }
    }
}

/// `request` is in lower case.
fn redact(message: &str, request: Option<&[u8]>) -> String {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii();
    let may_stay = |word: &str| {
        let word = word.to_ascii_lowercase();
        // A request may spell other letters as escapes, so a search would miss them.
        let is_absent = |request| word.is_ascii() && memmem::find(request, word.as_bytes()).is_none();
        COMMON_WORDS.split(' ').any(|common| common == word) || request.is_some_and(is_absent)
    };
    let (mut redacted, mut rest, mut follows_removed) = (String::new(), message, false);
    while !rest.is_empty() {
        let (separator, from_word) = rest.split_at(rest.find(is_in_word).unwrap_or(rest.len()));
        let (word, after) = from_word.split_at(from_word.find(|c| !is_in_word(c)).unwrap_or(from_word.len()));
        // A provider may quote the request's other letters as escapes, such as `\u00eb`.
        let is_escape = separator.ends_with('\\') && word.starts_with(['u', 'U', 'x']);
        let is_removed = !word.is_empty() && (is_escape || !may_stay(word));
        if !(is_removed && follows_removed) {
            redacted.extend([separator, if is_removed { REMOVED } else { word }]);
        }
        (rest, follows_removed) = (after, is_removed);
    }
    redacted
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_message_keeps_the_providers_words_and_loses_the_requests() {
        let request =
            br#"{"messages":[{"content":"Is this valid?\nZebra earns 91000, ann@example.com, Zo\u00eb"}]}"#;
        for (message, request, expected) in [
            (
                "Invalid schema: 'minLength' is misplaced",
                Some(request),
                "Invalid schema: 'minLength' is misplaced",
            ),
            ("Invalid content: 'ZEBRA earns 910'.", Some(request), "Invalid content: '…'."),
            ("Flagged ann@example.com, Zoë (policy 7)", Some(request), "Flagged … (policy 7)"),
            (r"Bad: \u041f\u0430 here", Some(request), r"Bad: \… here"),
            ("Invalid value: Zebra is too long", None, "Invalid value: … is too long"),
        ] {
            let body =
                json!({"error": {"message": message, "type": "invalid_request_error", "code": "bad_schema"}});
            let summary = ErrorSummary::of(body.to_string().as_bytes(), request.map(|it| &it[..]));
            assert_eq!(summary, ErrorSummary { code: "bad_schema".into(), message: expected.into() });
        }
    }

    #[test]
    fn the_code_is_found_in_each_vendors_shape() {
        for (body, code) in [
            (r#"{"type":"error","error":{"type":"overloaded_error"}}"#, "overloaded_error"),
            (r#"[{"error":{"code":400,"status":"INVALID_ARGUMENT"}}]"#, "INVALID_ARGUMENT"),
            (r#"{"error":{"code":"a whole sentence","type":"server_error"}}"#, "server_error"),
            ("<html>Bad gateway</html>", ""),
        ] {
            assert_eq!(ErrorSummary::of(body.as_bytes(), None).code, code, "{body}");
        }
    }
}
