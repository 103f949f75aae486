//! The configuration file as it is written. Each mechanism declares its own section.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::quota::{self, Budgets, Limits};
use crate::upstream::{BreakerSettings, RetrySettings, Timeouts};
use crate::{catalogue, context, memory, rollout};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct File {
    pub providers: BTreeMap<String, ProviderEntry>,
    /// Takes the calls that name no model.
    pub default_provider: Option<String>,
    /// The first route whose `model` matches is used.
    pub routes: Vec<RouteEntry>,
    /// With none, any client is served.
    pub keys: Vec<KeyEntry>,
    pub teams: Vec<quota::Team>,
    pub budgets: quota::Settings,
    /// Overrides and extends the built-in catalogue.
    pub models: catalogue::Overrides,
    pub server: super::ServerSettings,
    pub state: crate::state::Settings,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProviderEntry {
    pub preset: Option<super::preset::Preset>,
    pub base_url: Option<String>,
    /// A dated version of Azure's API, which puts the deployment's name in the URL.
    pub api_version: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    #[serde(default)]
    pub deployments: BTreeMap<String, DeploymentEntry>,
    pub api: Option<Api>,
    /// Set for `--upstream`, which relays each call in the API that it came in.
    #[serde(skip)]
    pub speaks_any_api: bool,
    /// Without one, the client's own credential is passed on, unless `keys` is set.
    pub api_key: Option<Secret>,
    /// The field through which this provider takes an output limit.
    pub output_limit_field: Option<OutputLimitField>,
    /// `false` for a provider that refuses `stream_options`.
    pub stream_usage: Option<bool>,
}

/// What is left out is the provider's.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DeploymentEntry {
    pub base_url: Option<String>,
    pub api_key: Option<Secret>,
    pub headers: BTreeMap<String, Secret>,
    pub weight: Option<u32>,
}

/// A family of endpoints, with its own way to present a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    OpenAi,
    Anthropic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputLimitField {
    #[default]
    MaxCompletionTokens,
    MaxTokens,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteEntry {
    /// A name, or a glob with `*` and `?`.
    pub model: String,
    /// `provider/model`, or a bare provider to keep the client's model name. Tried in order.
    pub targets: Vec<String>,
    #[serde(default)]
    pub context: Option<context::Settings>,
    #[serde(default)]
    pub retry: RetrySettings,
    #[serde(default)]
    pub breaker: BreakerSettings,
    #[serde(default)]
    pub timeouts: Timeouts,
    /// Mirrors a share of the calls to a candidate, and compares the answers.
    pub shadow: Option<rollout::ShadowSettings>,
    /// Gives a candidate a growing share of the calls, unless it does worse.
    pub canary: Option<rollout::CanarySettings>,
    /// The orchestrator that remembers for calls with `x-orkas-memory`.
    pub memory: Option<memory::Settings>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyEntry {
    pub name: String,
    pub key: Secret,
    #[serde(default)]
    pub limits: Limits,
    #[serde(default)]
    pub budget: Budgets,
    pub team: Option<String>,
    pub models: Option<super::Models>,
    pub expires: Option<super::Moment>,
    #[serde(default)]
    pub unmetered: bool,
}

/// A credential, which no log or message shows.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn from_environment(name: &str) -> Option<Self> {
        std::env::var(name).ok().map(Self)
    }

    /// Without the line end that a secret read from a file often has.
    pub fn expose(&self) -> &str {
        self.0.trim()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
