//! The `tools:` and `mcp:` maps, as an operator writes them.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use orkas_core::run::Domain;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::secret::Secret;

pub type ToolsConfig = BTreeMap<String, ToolConfig>;
pub type McpConfig = BTreeMap<String, McpServerConfig>;

/// An error in the configuration at `key`, such as `tools.send.http.url`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct SetupError {
    pub key: String,
    pub cause: String,
}

impl SetupError {
    pub(super) fn at(key: &str, cause: impl ToString) -> Self {
        Self { key: key.to_owned(), cause: cause.to_string() }
    }

    pub(super) fn under(self, parent: &str) -> Self {
        let key = if self.key.is_empty() { parent.to_owned() } else { format!("{parent}.{}", self.key) };
        Self { key, ..self }
    }
}

/// A tool has either `http` or `command`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolConfig {
    pub http: Option<HttpConfig>,
    pub command: Option<CommandConfig>,
    /// What a model is told that the tool does.
    #[serde(default)]
    pub description: String,
    /// A JSON Schema for the arguments. Without one, any object is taken.
    pub parameters: Option<Value>,
    /// `business_write` unless given.
    pub domain: Option<Domain>,
    /// Whether a call repeated with its idempotency key is harmless. False unless given.
    pub idempotent: Option<bool>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    /// Calls at once, across all runs.
    pub max_concurrency: Option<NonZeroU32>,
    #[serde(default)]
    pub output: OutputConfig,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpConfig {
    /// `{{ name }}` in the path or query stands for that argument.
    pub url: Secret,
    #[serde(default)]
    pub method: Method,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[serde(alias = "get")]
    Get,
    #[default]
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandConfig {
    /// The program and its arguments, in which `{{ name }}` stands for that argument of the call.
    pub run: Vec<String>,
    /// What the program reads. Without it, the call's arguments as JSON.
    pub stdin: Option<String>,
    #[serde(default)]
    pub env: BTreeMap<String, Secret>,
    pub cwd: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputConfig {
    pub format: Option<Format>,
    /// A JSON Schema that the output must match.
    pub schema: Option<Value>,
    pub max_bytes: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Json,
    Text,
}

/// An MCP server has either `command` or `url`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ServerConfig")]
pub struct McpServerConfig {
    /// The program and arguments of a server that speaks over stdio.
    pub command: Option<Vec<String>>,
    #[serde(default)]
    pub env: BTreeMap<String, Secret>,
    pub cwd: Option<PathBuf>,
    /// A server that speaks streamable HTTP.
    pub url: Option<Secret>,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// The domain of the server's tools: `business_write` unless given.
    pub domain: Option<Domain>,
    /// Believe the server when it calls a tool read-only or idempotent.
    #[serde(default)]
    pub trust_hints: bool,
    /// For each call.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    /// For each of the server's tools.
    pub max_concurrency: Option<NonZeroU32>,
    /// How long the server may take to start and list its tools, or to answer a health check.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub connect_timeout: Option<Duration>,
    /// The time between health checks.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub health_interval: Option<Duration>,
    /// The tools to offer, by the server's names. Without it, all are.
    pub only: Option<Vec<String>>,
    /// Settings for single tools, by the server's names.
    #[serde(default)]
    pub tools: BTreeMap<String, ToolSettings>,
}

/// What can be set for any one tool, whatever carries its calls.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolSettings {
    pub domain: Option<Domain>,
    pub idempotent: Option<bool>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    pub max_concurrency: Option<NonZeroU32>,
    #[serde(default)]
    pub output: OutputConfig,
}

impl ToolConfig {
    pub(super) fn settings(&self) -> ToolSettings {
        ToolSettings {
            domain: self.domain,
            idempotent: self.idempotent,
            timeout: self.timeout,
            max_concurrency: self.max_concurrency,
            output: self.output.clone(),
        }
    }
}
