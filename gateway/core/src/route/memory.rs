//! A route's `memory:` section, and the orchestrator that it names.

use std::time::Duration;

use http::HeaderValue;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::provider::Address;
use crate::settings::{FieldError, Secret};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MemorySettings {
    /// The orchestrator, such as `http://127.0.0.1:6742`.
    url: String,
    /// One of its tokens, if it has any.
    token: Option<Secret>,
    /// How long a call waits for its memory before it goes on without.
    #[serde(default = "default_timeout", with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    timeout: Duration,
    /// The most tokens that memory adds to a call. The default is the orchestrator's.
    pub budget: Option<u32>,
    /// The most items that are recalled. The default is the orchestrator's.
    pub k: Option<u8>,
    /// `false` only recalls.
    record: Option<bool>,
}

fn default_timeout() -> Duration {
    Duration::from_millis(500)
}

#[derive(Debug)]
pub struct Orchestrator {
    pub address: Address,
    pub bearer: Option<HeaderValue>,
    pub settings: MemorySettings,
}

impl Orchestrator {
    pub fn new(settings: &MemorySettings) -> Result<Self, FieldError> {
        if !(Duration::from_millis(1)..=Duration::from_mins(1)).contains(&settings.timeout) {
            return Err(FieldError::new("timeout", "must be between 1ms and 1m"));
        }
        if settings.k.is_some_and(|k| !(1..=100).contains(&k)) {
            return Err(FieldError::new("k", "must be from 1 to 100"));
        }
        if settings.budget.is_some_and(|budget| !(1..=100_000).contains(&budget)) {
            return Err(FieldError::new("budget", "must be from 1 to 100000"));
        }
        let bearer = settings.token.as_ref().map(|token| format!("Bearer {}", token.expose()).parse());
        let mut bearer: Option<HeaderValue> = bearer
            .transpose()
            .map_err(|_| FieldError::new("token", "has a character that a header cannot carry"))?;
        bearer.iter_mut().for_each(|value| value.set_sensitive(true));
        let root = settings.url.trim().trim_end_matches('/').trim_end_matches("/v1");
        Ok(Self {
            address: Address::parse(root).map_err(|cause| FieldError::new("url", cause))?,
            bearer,
            settings: settings.clone(),
        })
    }

    pub fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    pub fn records(&self) -> bool {
        self.settings.record != Some(false)
    }
}
