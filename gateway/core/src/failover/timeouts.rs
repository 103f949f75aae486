//! How long an attempt waits for its provider.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{ErrorKind, GatewayError};

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Timeouts {
    /// From sending until the reply starts, or until a stream's first good chunk.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub first_byte: Duration,
    /// The longest silence after that.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub idle: Duration,
}

impl Default for Timeouts {
    /// A reasoning model may think for minutes before it sends anything.
    fn default() -> Self {
        Self { first_byte: Duration::from_secs(600), idle: Duration::from_secs(300) }
    }
}

impl Timeouts {
    pub fn check(&self) -> Result<(), String> {
        let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
        let wrong = [("first_byte", self.first_byte), ("idle", self.idle)]
            .into_iter()
            .find(|(_, t)| !allowed.contains(t));
        wrong.map_or(Ok(()), |(name, _)| Err(format!("`{name}` must be between 1ms and 24h")))
    }

    pub fn first_byte_error(&self) -> GatewayError {
        let limit = humantime::format_duration(self.first_byte);
        ErrorKind::UpstreamTimeout.error(format!("the provider did not answer within {limit}"))
    }
}
