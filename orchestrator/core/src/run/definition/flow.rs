//! A flow as people write it. The comments on fields become the published JSON Schema.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A graph of nodes that `orkas` runs durably.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a flow, which has `nodes`")]
#[schemars(title = "Orkas flow")]
pub struct FlowDefinition {
    /// Where an editor finds this schema.
    #[serde(rename = "$schema")]
    pub schema: Option<String>,
    /// What lists show, and what other flows call this one.
    pub name: Option<String>,
    /// Makes a named flow a skill.
    pub version: Option<NonZeroU32>,
    pub description: Option<String>,
    /// A JSON Schema for each input. One without a `default` is required.
    #[serde(default)]
    pub inputs: BTreeMap<String, Map<String, Value>>,
    pub budget: Option<BudgetDefinition>,
    /// How many calls and child runs go at once. The default is 8.
    pub concurrency: Option<NonZeroU32>,
    #[schemars(with = "BTreeMap<String, NodeDefinition>")]
    pub nodes: IndexMap<String, NodeDefinition>,
    /// The run's result. Strings in it are templates.
    #[serde(default)]
    pub output: Value,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a budget such as `{ tokens: 50000 }`")]
#[schemars(rename = "Budget")]
pub struct BudgetDefinition {
    /// Input and output tokens, over every node and child.
    pub tokens: NonZeroU64,
}

/// Has exactly one of `tool`, `model`, `agent`, `approval`, `timer`, `callback`, `flow`, `skill`, `value`,
/// `recall`, `remember`, `propose` and `scratchpad`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a node such as `{ tool: NAME }`")]
#[schemars(rename = "NodeFile")]
pub struct NodeDefinition {
    pub description: Option<String>,
    /// The nodes that must end first.
    #[serde(default)]
    pub needs: Vec<String>,
    /// An expression. The node is skipped if it is false.
    #[schemars(extend("type" = ["string", "boolean"]))]
    pub when: Option<Value>,
    /// A list, or an expression that gives one. The node runs once for each `item`.
    #[schemars(extend("type" = ["string", "array"]))]
    pub map: Option<Value>,
    /// The limit on one attempt, such as `30s`.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    pub retry: Option<Retry>,
    #[serde(default)]
    pub on_failure: FailurePolicy,

    /// Calls this tool or skill with `args`.
    pub tool: Option<String>,
    /// Runs this named flow with `args` as its inputs.
    pub flow: Option<String>,
    /// Runs this skill, `NAME` or `NAME@VERSION`, with `args` as its inputs.
    pub skill: Option<String>,
    /// An object, or one template that gives an object.
    #[schemars(extend("type" = ["object", "string"]))]
    pub args: Option<Value>,

    /// Runs this agent on `prompt`.
    pub agent: Option<String>,
    /// Sends `prompt` to this model.
    pub model: Option<String>,
    pub prompt: Option<String>,
    pub system: Option<String>,
    /// Makes the output JSON that fits this JSON Schema.
    pub schema: Option<Map<String, Value>>,
    pub max_tokens: Option<NonZeroU64>,
    /// Takes text that the output limit cut short, which otherwise fails the attempt.
    pub allow_truncated: Option<bool>,
    /// Other fields of the chat request, such as `temperature`.
    pub settings: Option<Map<String, Value>>,

    /// Searches memory for this text, or with `query` and `k`.
    #[schemars(extend("type" = ["object", "string"]))]
    pub recall: Option<Value>,
    /// Keeps this text as a fact, or `text` on a `topic`.
    #[schemars(extend("type" = ["object", "string"]))]
    pub remember: Option<Value>,
    /// Proposes a document for permanent memory, with `name`, `kind` and `text`.
    #[schemars(extend("type" = "object"))]
    pub propose: Option<Value>,
    /// Changes the session's tasks and variables with `pop`, `push` and `set`, and gives them.
    #[schemars(extend("type" = "object"))]
    pub scratchpad: Option<Value>,
    /// Whose memory the node or its child uses. With it, a model is given what that recalls.
    pub memory: Option<MemoryDefinition>,

    /// Asks a person this question.
    pub approval: Option<String>,
    /// Waits this long, such as `2h`, or until this RFC 3339 time.
    pub timer: Option<String>,
    /// Waits for data to be posted to the node.
    pub callback: Option<bool>,
    /// Gives this value. Strings in it are templates.
    pub value: Option<Value>,
}

impl NodeDefinition {
    /// Returns the template of the node's own memory scope.
    pub fn scope(&self) -> Option<&str> {
        self.memory.as_ref()?.scope.as_deref()
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MemoryFile")]
pub struct MemoryDefinition {
    /// A template. It lies under the run's scope, if that has one.
    pub scope: Option<String>,
    /// A template, in place of the run's session.
    pub session: Option<String>,
    /// The most items that a model node is given. The default is 8.
    pub k: Option<usize>,
    /// The most tokens that they may take. The default is 1500.
    pub budget: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a rule such as `{ max: 2, backoff: 1s }`")]
pub struct Retry {
    /// Attempts after the first.
    pub max: u32,
    /// The first wait, which then doubles. The default is `1s`.
    #[serde(default = "first_backoff", with = "humantime_serde")]
    #[schemars(with = "String")]
    pub backoff: Duration,
}

fn first_backoff() -> Duration {
    Duration::from_secs(1)
}

/// What happens when the last attempt has failed.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "OnFailure")]
pub enum FailurePolicy {
    /// Fails the run.
    #[default]
    Abort,
    /// Runs what needs this node all the same.
    Continue,
    /// Runs this other node, whose output stands in.
    Run(String),
}
