//! What a provider's error body means. Vendors agree on no codes, so this is the one place that
//! reads their wording; everything after it reads fields.

use std::borrow::Cow;

use http::StatusCode;
use orkas_shared::tokens::Tokens;

use crate::json::Json;

const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "too_many_prompt_tokens",
    "maximum context length",
    "maximum prompt length",
    "max context length",
    "maximum model length",
    "longer than the model's context length",
    "exceeds the available context size",
    "context window",
    "exceeds the context length",
    "exceed context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "range of input length",
    "exceeds the maximum number of tokens",
    "reduce the length of the messages",
    "exceeded model token limit",
    "greater than max_model_len",
];

/// Each is followed by the size of the window.
const BEFORE_WINDOW: &[&str] = &[
    "context length is ",
    "prompt length is ",
    "context size (",
    "context length of ",
    "model length of ",
    "context length (",
    "configured limit of ",
    "tokens allowed (",
    "should be [1, ",
    "model with ",
    "token limit: ",
    "max_total_tokens=",
    "max_model_len=",
    " > ",
];

/// Each follows the size of the input alone.
const AFTER_INPUT: &[&str] =
    &[" in the messages", " in your prompt", " input tokens", " tokens from the input", " + "];

/// Each shows that the provider counted the output limit against the window.
const COUNTS_OUTPUT: &[&str] = &["requested", "max_tokens", "max_completion_tokens", "max_output_tokens"];

const OUT_OF_CREDIT: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "_spend_limit_",
    "organization_usage_limit_exceeded",
    "billing_hard_limit_reached",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credits",
    "specified api usage limits",
    "specified workspace api usage limits",
];

/// Errors are short; a long body echoes the request, whose words must not be taken for the provider's.
const MAX_WORDING_BYTES: usize = 600;
/// How much is quoted of a body that holds no message, such as a proxy's page.
const MAX_EXCERPT_BYTES: usize = 1000;

/// A request that was too long for the model, with the sizes that the provider named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overflow {
    pub window: Option<Tokens>,
    pub size: Option<Tokens>,
    /// The size of the input alone.
    pub input: Option<Tokens>,
    pub counts_output: bool,
}

impl Overflow {
    /// How many tokens, by the gateway's count, a provider that refused `sent` will take.
    pub fn window_in_our_count(self, sent: Tokens, output_limit: Option<Tokens>) -> Tokens {
        let estimate = self.window.map(|window| {
            let input = window - output_limit.unwrap_or_default().min(window / 2);
            let their_size = self.size.unwrap_or(sent).max(sent).max(Tokens(1));
            input * sent.0 / their_size.0 * 9 / 10
        });
        let Tokens(estimate) = estimate.filter(|estimate| *estimate < sent).unwrap_or(sent / 2);
        // Rounding keeps the budget, and so the compressed prefix, the same from one turn to the next.
        let step = 1 << estimate.max(8).ilog2().saturating_sub(2);
        Tokens(estimate / step * step)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCause {
    Overflow(Overflow),
    /// The account has no money or quota left.
    OutOfCredit,
    /// The body adds nothing to the status.
    Other,
}

/// A provider's error, from which a codec writes the client's.
pub struct ProviderError<'a> {
    pub status: StatusCode,
    pub cause: ErrorCause,
    pub message: Cow<'a, str>,
    /// The provider's own `type` for it, as a string or null.
    pub kind: Json<'a>,
}

impl<'a> ProviderError<'a> {
    pub fn decode(status: StatusCode, body: &'a [u8]) -> Self {
        let error = error_object(body);
        let [message, detail, kind] = error.pick(["message", "detail", "type"]);
        let excerpt = || String::from_utf8_lossy(&body[..body.len().min(MAX_EXCERPT_BYTES)]);
        let message = [message, detail, error].into_iter().find_map(Json::text).unwrap_or_else(excerpt);
        let kind = if kind.is_string() { kind } else { Json::NULL };
        Self { status, cause: cause(status, body), message, kind }
    }
}

pub fn cause(status: StatusCode, body: &[u8]) -> ErrorCause {
    let wording = wording(body);
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| wording.contains(phrase));
    if status == StatusCode::PAYMENT_REQUIRED || says(OUT_OF_CREDIT) {
        ErrorCause::OutOfCredit
    } else if status != StatusCode::TOO_MANY_REQUESTS && says(OVERFLOW) {
        ErrorCause::Overflow(sizes(&wording))
    } else {
        ErrorCause::Other
    }
}

/// Whether a stored object, such as a response or a job, may hold an error: one that has a message.
pub fn may_be_in(object: &[u8]) -> bool {
    memchr::memmem::find(object, br#""message":"#).is_some()
}

/// Whether the provider refused a thinking block because the history before it has changed.
pub fn is_about_bound_thinking(body: &[u8]) -> bool {
    wording(body).contains("bound to a different conversation")
}

/// Returns the status that an error inside a 200 stands for.
pub fn status_in_body(body: &[u8]) -> StatusCode {
    let [status, code, kind] = error_object(body).pick(["status_code", "code", "type"]);
    let number =
        [status, code].into_iter().find_map(|field| field.as_u64().filter(|n| (400..600).contains(n)));
    match number.and_then(|number| StatusCode::from_u16(number as u16).ok()) {
        Some(status) => status,
        None if kind.is("invalid_request_error") => StatusCode::BAD_REQUEST,
        None if kind.is("overloaded_error") => StatusCode::from_u16(529).unwrap_or(StatusCode::BAD_GATEWAY),
        None if kind.is("rate_limit_error") || code.is("rate_limit_exceeded") => {
            StatusCode::TOO_MANY_REQUESTS
        }
        None if cause(StatusCode::OK, body) == ErrorCause::OutOfCredit => StatusCode::TOO_MANY_REQUESTS,
        None if code.text().is_some_and(|code| blames_input(&code)) => StatusCode::BAD_REQUEST,
        None => StatusCode::BAD_GATEWAY,
    }
}

/// A failed response has only a code to tell that the request was at fault.
fn blames_input(code: &str) -> bool {
    ["invalid_prompt", "context_length_exceeded", "image", "_policy"].iter().any(|word| code.contains(word))
}

/// Vendors give it bare, under `error`, or as the first of a list.
pub fn error_object(body: &[u8]) -> Json<'_> {
    let root = Json::parse(body).unwrap_or(Json::NULL);
    let root = root.items().next().unwrap_or(root);
    root.get("error").present().unwrap_or(root)
}

pub(super) fn wording(body: &[u8]) -> String {
    let error = error_object(body);
    let [code, kind, details, message, detail, metadata] =
        error.pick(["code", "type", "details", "message", "detail", "metadata"]);
    let fields = [error, code, kind, details.get("error_code"), message, detail, metadata.get("raw")];
    let texts = fields.into_iter().filter_map(Json::text);
    let wording = if error.is_null() {
        String::from_utf8_lossy(body)
    } else {
        texts.collect::<Vec<_>>().join(" ").into()
    };
    wording[..wording.floor_char_boundary(MAX_WORDING_BYTES)].to_lowercase()
}

fn sizes(wording: &str) -> Overflow {
    let window = number_after(wording, BEFORE_WINDOW);
    let largest = wording.split([' ', '(']).filter_map(number).max();
    // vLLM stops counting once the window is full, and then says "at least".
    let before = AFTER_INPUT
        .iter()
        .find_map(|phrase| wording.split_once(phrase))
        .filter(|_| !wording.contains("at least"));
    Overflow {
        window,
        size: largest.filter(|size| window.is_some_and(|window| *size > window)),
        input: before.and_then(|(before, _)| number(before.rsplit([' ', '(']).next()?)),
        counts_output: COUNTS_OUTPUT.iter().any(|phrase| wording.contains(phrase)),
    }
}

pub(super) fn number_after(wording: &str, phrases: &[&str]) -> Option<Tokens> {
    phrases.iter().find_map(|phrase| number(wording.split_once(phrase)?.1))
}

/// Reads the number that `text` starts with.
fn number(text: &str) -> Option<Tokens> {
    let digits = text.chars().take_while(|c| c.is_ascii_digit() || *c == ',').filter(|c| *c != ',');
    digits.collect::<String>().parse().ok().map(Tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_message(status: u16, message: &str) -> ErrorCause {
        let body = serde_json::json!({ "error": { "message": message } }).to_string();
        cause(StatusCode::from_u16(status).unwrap(), body.as_bytes())
    }

    #[test]
    fn an_overflow_is_recognised_with_its_sizes() {
        for (message, window, size) in [
            (
                "This model's maximum context length is 4,096 tokens. You requested 5000 tokens (4500 in the messages).",
                Some(4096),
                Some(5000),
            ),
            (
                "request (700 tokens) exceeds the available context size (512 tokens) exceed_context_size_error",
                Some(512),
                Some(700),
            ),
            ("prompt is too long: 250000 tokens > 200000 maximum", Some(200_000), Some(250_000)),
            (
                "The decoder prompt (length 5951) is longer than the maximum model length of 4096.",
                Some(4096),
                Some(5951),
            ),
            (
                "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]",
                Some(30720),
                None,
            ),
            (
                "Prompt contains 40000 tokens and 0 draft tokens, too large for model with 32768 maximum context length",
                Some(32768),
                Some(40000),
            ),
            (
                "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
                Some(1_048_576),
                Some(1_200_000),
            ),
            (
                "This endpoint's maximum context length is 8192 tokens. However, you requested about 9000 tokens",
                Some(8192),
                Some(9000),
            ),
            ("Please reduce the length of the messages or completion.", None, None),
            ("the input length exceeds the context length", None, None),
            ("prompt too long; exceeded max context length by 900 tokens", None, None),
        ] {
            let ErrorCause::Overflow(read) = of_message(400, message) else { panic!("{message}") };
            assert_eq!((read.window, read.size), (window.map(Tokens), size.map(Tokens)), "{message}");
        }
    }

    #[test]
    fn after_an_overflow_the_aim_is_below_the_window_as_the_provider_counts() {
        for (sent, output_limit, window, size, expected) in [
            (30_000, None, Some(8192), Some(30_000), 7168),
            (31_000, None, Some(8192), Some(31_200), 7168),
            (30_000, None, Some(8192), Some(60_000), 3584),
            (30_000, Some(4000), Some(8192), None, 3584),
            (30_000, None, None, None, 14_336),
            (4000, None, Some(8192), None, 1792),
        ] {
            let overflow =
                Overflow { window: window.map(Tokens), size: size.map(Tokens), ..Overflow::default() };
            assert_eq!(
                overflow.window_in_our_count(Tokens(sent), output_limit.map(Tokens)),
                Tokens(expected)
            );
        }
    }

    #[test]
    fn a_spent_account_is_told_from_a_rate_limit() {
        for (status, error, expected) in [
            (429, r#""code":"credit_balance_exhausted""#, ErrorCause::OutOfCredit),
            (429, r#""code":"project_spend_limit_exceeded""#, ErrorCause::OutOfCredit),
            (429, r#""code":"organization_usage_limit_exceeded""#, ErrorCause::OutOfCredit),
            (429, r#""details":{"error_code":"enforced_spend_limit_reached"}"#, ErrorCause::OutOfCredit),
            (
                400,
                r#""message":"You have reached your specified workspace API usage limits.""#,
                ErrorCause::OutOfCredit,
            ),
            (429, r#""type":"rate_limit_error","code":"slow_down""#, ErrorCause::Other),
        ] {
            let body = format!(r#"{{"error":{{{error}}}}}"#);
            assert_eq!(cause(StatusCode::from_u16(status).unwrap(), body.as_bytes()), expected, "{body}");
        }
    }

    #[test]
    fn text_that_a_provider_echoes_is_not_its_verdict() {
        let body = br#"{"error":{"message":"Tool call failed","failed_generation":"insufficient_quota"}}"#;
        assert_eq!(cause(StatusCode::BAD_REQUEST, body), ErrorCause::Other);
        assert_eq!(of_message(429, "You hit insufficient_quota"), ErrorCause::OutOfCredit);
    }

    #[test]
    fn an_error_inside_a_200_gets_the_status_that_it_names() {
        assert_eq!(status_in_body(br#"{"error":{"code":429}}"#), 429);
        assert_eq!(status_in_body(br#"{"error":{"type":"invalid_request_error"}}"#), 400);
        assert_eq!(status_in_body(br#"{"error":{"code":"project_spend_limit_exceeded"}}"#), 429);
        assert_eq!(status_in_body(br#"{"error":"it broke"}"#), 502);
    }
}
