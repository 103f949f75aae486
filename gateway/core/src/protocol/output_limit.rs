//! Lowers a request's output limit, and reads a provider's complaint about one.

use orkas_shared::tokens::Tokens;

use super::provider_error::{number_after, wording};
use crate::catalogue::{Accepts, ReasoningEffort};
use crate::json::{Json, Patch};
use crate::provider::OutputLimitField;

/// Anthropic refuses a smaller `thinking.budget_tokens`.
pub const MIN_THINKING_TOKENS: u64 = 1024;
/// An answer shorter than this is not worth a call's input.
pub const MIN_ANSWER: Tokens = Tokens(16);
const MIN_ANSWER_WITH_THINKING: Tokens = Tokens(MIN_THINKING_TOKENS + 256);
/// Each is followed by the largest limit that a model takes.
const BEFORE_MAX_LIMIT: [&str; 5] =
    ["supports at most ", "less than or equal to `", "less than or equal to ", "[1, ", " > "];

/// The most that each choice of a reply may hold, and where a chat provider reads that.
#[derive(Clone, Copy, Debug)]
pub struct OutputCap {
    /// `None` leaves the request as it is.
    pub tokens: Option<Tokens>,
    pub field: OutputLimitField,
}

/// The lowest limit that is worth a call, given its `thinking`, `reasoning` or `reasoning_effort`.
pub fn min_output(setting: Json<'_>) -> Tokens {
    let [kind, effort, budget] = setting.pick(["type", "effort", "max_tokens"]);
    let is_on = |value: Json<'_>| value.has_text() && !value.is("none") && !value.is("disabled");
    let thinks = [setting, kind, effort].into_iter().any(is_on) || budget.is_number();
    if thinks { MIN_ANSWER_WITH_THINKING } else { MIN_ANSWER }
}

/// Keeps the thinking budget at `object.field` valid under a lowered limit, with room left for the answer.
pub fn lower_thinking(patch: &mut Patch<'_>, object: &'static str, field: &str, limit: Tokens) {
    let settings = patch.document().get(object);
    let (budget, room) = (settings.get(field), (limit.0 / 4 * 3).max(MIN_THINKING_TOKENS));
    if let Some(span) = budget.span_in(settings.raw()).filter(|_| budget.as_u64() > Some(room)) {
        // Each change of the budget empties the prompt cache, so it moves in large steps.
        let (source, lowered) = (settings.source(), 1u64 << room.ilog2());
        patch.set(object, format!("{}{lowered}{}", &source[..span.start], &source[span.end..]));
    }
}

/// The field to use at a provider that names none. Some servers read only `max_tokens`, and only OpenAI's
/// reasoning models refuse it.
pub fn usual_field(model: Accepts) -> OutputLimitField {
    let refuses_max_tokens = !model.sampling && model.reasoning_effort != ReasoningEffort::Never;
    if refuses_max_tokens { OutputLimitField::MaxCompletionTokens } else { OutputLimitField::MaxTokens }
}

/// Why a provider refused an output limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitError {
    /// The model never writes more than this.
    Above(Tokens),
    /// The model takes `max_completion_tokens` alone.
    MaxTokensUnsupported,
}

impl LimitError {
    pub fn in_body(body: &[u8]) -> Option<Self> {
        let wording = wording(body);
        let names =
            ["max_tokens", "max_completion_tokens", "max_output_tokens"].map(|name| wording.contains(name));
        if names[0] && names[1] && wording.contains("not supported") {
            return Some(Self::MaxTokensUnsupported);
        }
        number_after(&wording, &BEFORE_MAX_LIMIT).filter(|_| names.contains(&true)).map(Self::Above)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_about_the_limit_is_read_in_each_vendors_words() {
        let above = |tokens| Some(LimitError::Above(Tokens(tokens)));
        for (message, expected) in [
            (
                "max_tokens is too large: 99000. This model supports at most 16384 completion tokens",
                above(16_384),
            ),
            (
                "max_tokens: 99000 > 64000, which is the maximum allowed number of output tokens",
                above(64_000),
            ),
            ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", above(8192)),
            ("`max_completion_tokens` must be less than or equal to `8192`", above(8192)),
            (
                "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
                Some(LimitError::MaxTokensUnsupported),
            ),
            ("temperature must be less than or equal to 2", None),
        ] {
            let body = serde_json::json!({"error": {"message": message}}).to_string();
            assert_eq!(LimitError::in_body(body.as_bytes()), expected, "{message}");
        }
    }
}
