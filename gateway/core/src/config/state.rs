//! The `state` section.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::settings::{FieldError, Secret, check_name};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct StateSettings {
    /// The server; or, with commas between them, some of a cluster's nodes or the sentinels.
    pub redis: Option<Secret>,
    /// These override the URL's, and need no percent-encoding.
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub cluster: bool,
    pub sentinel: Option<Sentinel>,
    /// Keeps apart fleets that share a Redis.
    pub prefix: String,
    /// The deadline of each command.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sentinel {
    pub master: String,
    /// The sentinels' own credentials, which are seldom the master's.
    pub username: Option<String>,
    pub password: Option<Secret>,
}

impl Default for StateSettings {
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

impl StateSettings {
    pub fn check(&self) -> Result<(), FieldError> {
        check_name("state.prefix", &self.prefix)?;
        if !(Duration::from_millis(1)..=Duration::from_secs(10)).contains(&self.timeout) {
            return Err(FieldError::new("state.timeout", "must be between 1ms and 10s"));
        }
        Ok(())
    }
}
