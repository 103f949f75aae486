//! The configuration file as it is written. Each mechanism declares its own section.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use orkas_gateway_core::budget::{self, Budgets, Limits, TaskBudget, Team};
use orkas_gateway_core::catalogue;
use orkas_gateway_core::config::{ServerSettings, SharedObjects, StateSettings};
use orkas_gateway_core::context;
use orkas_gateway_core::failover::{BreakerSettings, RetrySettings, Timeouts};
use orkas_gateway_core::key::{Models, Moment};
use orkas_gateway_core::provider::{Api, OutputLimitField};
use orkas_gateway_core::route::{CanarySettings, MemorySettings, ShadowSettings};
use orkas_gateway_core::settings::Secret;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RawConfig {
    pub providers: BTreeMap<String, ProviderEntry>,
    /// Takes the calls that name no model.
    pub default_provider: Option<String>,
    /// The first route whose `model` matches is used.
    pub routes: Vec<RouteEntry>,
    /// With none, any client is served.
    pub keys: Vec<KeyEntry>,
    /// Ids of objects at providers that every key may use. A pattern covers only objects that no key owns.
    #[schemars(with = "Vec<String>")]
    pub shared_objects: SharedObjects,
    pub teams: Vec<Team>,
    pub budgets: budget::Settings,
    /// A price file, whose entries replace those of the built-in catalogue.
    pub prices: Option<PathBuf>,
    /// Overrides and extends the built-in catalogue.
    pub models: catalogue::Overrides,
    pub server: ServerSettings,
    pub state: StateSettings,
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

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteEntry {
    /// A name, or a glob with `*` and `?`.
    pub model: String,
    /// `provider/model`, or a bare provider to keep the client's model name. Tried in order.
    pub targets: Vec<String>,
    #[serde(default)]
    pub context: Option<context::ContextSettings>,
    #[serde(default)]
    pub retry: RetrySettings,
    #[serde(default)]
    pub breaker: BreakerSettings,
    #[serde(default)]
    pub timeouts: Timeouts,
    /// Mirrors a share of the calls to a candidate, and compares the answers.
    pub shadow: Option<ShadowSettings>,
    /// Gives a candidate a growing share of the calls, unless it does worse.
    pub canary: Option<CanarySettings>,
    /// The orchestrator that remembers for calls with `x-orkas-memory`.
    pub memory: Option<MemorySettings>,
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
    pub task_budget: Option<TaskBudget>,
    pub team: Option<String>,
    pub models: Option<Models>,
    pub expires: Option<Moment>,
    #[serde(default)]
    pub unmetered: bool,
}
