//! The settings that a model accepts. Providers refuse a request that has any others.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepts {
    pub thinking: Thinking,
    pub reasoning_effort: ReasoningEffort,
    /// Whether it takes the effort `xhigh`.
    pub xhigh_effort: bool,
    /// Whether it thinks when a Messages request does not ask it to.
    pub thinks_by_default: bool,
    /// Whether it takes `temperature` and `top_p`.
    pub sampling: bool,
    /// Whether it refuses a history in which a step's first tool call has no thought signature.
    pub signs_tool_calls: bool,
    /// Whether it refuses its earlier thinking once anything before that has changed.
    pub binds_thinking: bool,
}

/// Other vendors' models behind the Messages API copy the settings of Claude 4.
impl Default for Accepts {
    fn default() -> Self {
        Self {
            thinking: Thinking::Budget,
            reasoning_effort: ReasoningEffort::Never,
            xhigh_effort: false,
            thinks_by_default: false,
            sampling: true,
            signs_tool_calls: false,
            binds_thinking: false,
        }
    }
}

/// The form of `thinking` that a model takes in the Messages API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Thinking {
    Never,
    /// A budget of tokens.
    Budget,
    /// An effort, from which the model decides how long to think.
    Adaptive,
}

/// When a model takes `reasoning_effort` in the chat API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReasoningEffort {
    Never,
    Always,
    /// A request with tools must say `none`.
    WithoutTools,
}

/// The settings that a model accepts. A field left out keeps its value.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptsOverride {
    thinking: Option<Thinking>,
    reasoning_effort: Option<ReasoningEffort>,
    xhigh_effort: Option<bool>,
    thinks_by_default: Option<bool>,
    sampling: Option<bool>,
    signs_tool_calls: Option<bool>,
    binds_thinking: Option<bool>,
}

impl AcceptsOverride {
    pub fn over(self, known: Accepts) -> Accepts {
        Accepts {
            thinking: self.thinking.unwrap_or(known.thinking),
            reasoning_effort: self.reasoning_effort.unwrap_or(known.reasoning_effort),
            xhigh_effort: self.xhigh_effort.unwrap_or(known.xhigh_effort),
            thinks_by_default: self.thinks_by_default.unwrap_or(known.thinks_by_default),
            sampling: self.sampling.unwrap_or(known.sampling),
            signs_tool_calls: self.signs_tool_calls.unwrap_or(known.signs_tool_calls),
            binds_thinking: self.binds_thinking.unwrap_or(known.binds_thinking),
        }
    }
}
