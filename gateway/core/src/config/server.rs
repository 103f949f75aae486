//! The `server` section.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::settings::{FieldError, Secret};

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ServerSettings {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    /// One for each core, unless set.
    pub threads: Option<NonZeroUsize>,
    pub data: PathBuf,
    pub admin_token: Option<Secret>,
    /// Whether anyone is served until there is a key. Unless set, not with providers' keys beyond loopback.
    pub allow_anonymous: Option<bool>,
    pub tls: Option<TlsFiles>,
    pub max_body_bytes: usize,
    /// The most memory that all bodies in flight may hold together.
    pub max_buffered_bytes: usize,
    /// The most open connections, and the most requests in flight. Unless set, 10,000 or what open files allow.
    pub max_connections: Option<NonZeroUsize>,
    /// How long a client may go without sending its request, or without reading its answer.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub client_timeout: Duration,
    /// How long new calls are still served after SIGTERM, while readiness fails.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub shutdown_delay: Duration,
    /// How long open calls then have to finish.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub shutdown_timeout: Duration,
}

/// PEM files, read again when they change.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsFiles {
    /// The server's certificate, then any intermediate ones.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 6740).into(),
            admin: ([127, 0, 0, 1], 6741).into(),
            threads: None,
            data: "orkas-data".into(),
            admin_token: None,
            allow_anonymous: None,
            tls: None,
            max_body_bytes: 64 << 20,
            max_buffered_bytes: 256 << 20,
            max_connections: None,
            client_timeout: Duration::from_secs(60),
            shutdown_delay: Duration::ZERO,
            shutdown_timeout: Duration::from_secs(300),
        }
    }
}

impl ServerSettings {
    pub fn check(&self) -> Result<(), FieldError> {
        if !(Duration::from_millis(100)..=DAY).contains(&self.client_timeout) {
            return Err(FieldError::new("server.client_timeout", "must be between 100ms and 24h"));
        }
        if self.max_buffered_bytes < self.max_body_bytes {
            let cause = format!("must be at least `max_body_bytes`, which is {}", self.max_body_bytes);
            return Err(FieldError::new("server.max_buffered_bytes", cause));
        }
        Ok(())
    }
}
