//! What OpenAI's APIs, and the vendors who copy them, have in common: usage and errors.

use orkas_shared::tokens::Tokens;

use crate::error::{ErrorKind, GatewayError};
use crate::json::Json;
use crate::usage::Usage;

pub fn error(error: &GatewayError) -> String {
    let kind = match error.kind {
        ErrorKind::BudgetSpent => "insufficient_quota",
        ErrorKind::RateLimited | ErrorKind::OverRate => "rate_limit_error",
        cause if cause.status().is_client_error() => "invalid_request_error",
        _ => "server_error",
    };
    let (message, code) = (&error.message, error.kind.code());
    serde_json::json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })
        .to_string()
}

/// A `usage` object in any vendor's spelling; `None` if it reports nothing.
pub fn usage(report: Json<'_>) -> Option<Usage> {
    let [mut input, mut output, mut total, mut cached, mut cache_write, mut audio] = [Tokens::ZERO; 6];
    let mut long_write = Tokens::ZERO;
    let mut take = |name: Json<'_>, value: Json<'_>| {
        let figure = match name.raw() {
            br#""prompt_tokens""# | br#""input_tokens""# => &mut input,
            br#""completion_tokens""# | br#""output_tokens""# => &mut output,
            br#""total_tokens""# => &mut total,
            br#""cached_tokens""#
            | br#""prompt_cache_hit_tokens""#
            | br#""cache_read_input_tokens""#
            | br#""num_cached_tokens""# => &mut cached,
            br#""cache_write_tokens""# | br#""cache_creation_input_tokens""# => &mut cache_write,
            br#""audio_tokens""# => &mut audio,
            br#""cache_write_tokens_details""# => {
                return long_write = Tokens(value.get("ttl_12h_tokens").as_u64().unwrap_or(0));
            }
            _ => return,
        };
        *figure = Tokens(value.as_u64().unwrap_or(0)).max(*figure);
    };
    for (name, value) in report.fields() {
        if name.is("prompt_tokens_details") || name.is("input_tokens_details") {
            value.fields().for_each(|(name, value)| take(name, value));
        } else {
            take(name, value);
        }
    }
    // Some vendors bill audio input or reasoning in the total alone, and some give only a total.
    let unlisted = total - input - output;
    let unlisted_input = if input == Tokens::ZERO { unlisted } else { unlisted.min(audio) };
    let (input, output) = (input + unlisted_input, output + (unlisted - unlisted_input));
    let cached = cached.min(input);
    let cache_write = cache_write.min(input - cached);
    let usage = Usage { input, output, cached, cache_write, cache_write_hour: long_write.min(cache_write) };
    (usage.total() > Tokens::ZERO).then_some(usage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_vendors_spelling_of_usage_is_read() {
        for (report, expected) in [
            (
                r#"{"prompt_tokens":9,"completion_tokens":4,"prompt_tokens_details":{"cached_tokens":6}}"#,
                Some([9, 4, 6]),
            ),
            (r#"{"prompt_tokens":9,"completion_tokens":4,"prompt_cache_hit_tokens":5}"#, Some([9, 4, 5])),
            (r#"{"input_tokens":9,"output_tokens":4.0,"input_tokens_details":null}"#, Some([9, 4, 0])),
            (r#"{"prompt_tokens":9,"completion_tokens":4,"total_tokens":50}"#, Some([9, 41, 0])),
            (
                r#"{"prompt_tokens":9,"completion_tokens":4,"total_tokens":50,"prompt_tokens_details":{"audio_tokens":37}}"#,
                Some([46, 4, 0]),
            ),
            (r#"{"prompt_tokens":9,"prompt_tokens_details":{"cached_tokens":99}}"#, Some([9, 0, 9])),
            (r#"{"total_tokens":7}"#, Some([7, 0, 0])),
            (r#"{"prompt_tokens":-1,"completion_tokens":"x","total_tokens":0}"#, None),
        ] {
            let read = usage(Json::parse(report.as_bytes()).unwrap());
            assert_eq!(read.map(|read| [read.input.0, read.output.0, read.cached.0]), expected, "{report}");
        }
    }
}
