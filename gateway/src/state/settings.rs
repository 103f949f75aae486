//! The `state` section.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::redis::Topology;
use orkas_gateway_core::settings::Secret;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(rename = "StateSettings")]
pub struct Settings {
    /// The server; or, with commas between them, some of a cluster's nodes or the sentinels.
    pub redis: Option<Secret>,
    /// These beat the URL's, and need no percent-encoding.
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub cluster: bool,
    pub sentinel: Option<Sentinel>,
    /// Keeps apart fleets that share a Redis.
    pub prefix: String,
    /// The deadline of each command.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "orkas_gateway_core::settings::DurationSchema")]
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sentinel {
    pub master: String,
    /// The sentinels' own, which are seldom the master's.
    pub username: Option<String>,
    pub password: Option<Secret>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            redis: None,
            username: None,
            password: None,
            cluster: false,
            sentinel: None,
            prefix: "orkas".to_owned(),
            timeout: Duration::from_secs(1),
        }
    }
}

impl Settings {
    /// Fails with a key of the file and what is wrong with it.
    pub fn check(&self) -> Result<(), (String, String)> {
        crate::config::check_name("state.prefix".to_owned(), &self.prefix)?;
        if !(Duration::from_millis(1)..=Duration::from_secs(10)).contains(&self.timeout) {
            return Err(("state.timeout".to_owned(), "must be between 1ms and 10s".to_owned()));
        }
        Topology::of(self).map(drop).map_err(|cause| ("state.redis".to_owned(), cause))
    }
}
