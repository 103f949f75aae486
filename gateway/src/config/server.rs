//! The `server` section, and the flags that beat it.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Fault;
use orkas_gateway_core::settings::Secret;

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
    #[schemars(with = "orkas_gateway_core::settings::DurationSchema")]
    pub client_timeout: Duration,
    /// How long new calls are still served after SIGTERM, while readiness fails.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "orkas_gateway_core::settings::DurationSchema")]
    pub shutdown_delay: Duration,
    /// How long open calls then have to finish.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "orkas_gateway_core::settings::DurationSchema")]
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
    pub(super) fn check(&self) -> Result<(), Fault> {
        if !(Duration::from_millis(100)..=DAY).contains(&self.client_timeout) {
            return Err(("server.client_timeout".to_owned(), "must be between 100ms and 24h".to_owned()));
        }
        if self.max_buffered_bytes < self.max_body_bytes {
            let cause = format!("must be at least `max_body_bytes`, which is {}", self.max_body_bytes);
            return Err(("server.max_buffered_bytes".to_owned(), cause));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct ServerFlags {
    /// Where clients connect [default: 127.0.0.1:6740]
    #[arg(long, env = "ORKAS_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where health, metrics, usage and keys are served [default: 127.0.0.1:6741]
    #[arg(long, env = "ORKAS_ADMIN", value_name = "ADDR")]
    admin: Option<SocketAddr>,
    /// Threads that serve clients [default: one for each core]
    #[arg(long, env = "ORKAS_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The folder for the gateway's state [default: orkas-data]
    #[arg(long, env = "ORKAS_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Serve anyone until there is a client key, even with providers' keys beyond loopback; or, if false, no one
    #[arg(long, env = "ORKAS_ALLOW_ANONYMOUS", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    allow_anonymous: Option<bool>,
    /// How long new calls are still served after SIGTERM, while readiness fails [default: 0s]
    #[arg(long, env = "ORKAS_SHUTDOWN_DELAY", value_name = "TIME", value_parser = humantime::parse_duration)]
    shutdown_delay: Option<Duration>,
    /// How long open calls then have to finish [default: 5m]
    #[arg(long, env = "ORKAS_SHUTDOWN_TIMEOUT", value_name = "TIME", value_parser = humantime::parse_duration)]
    shutdown_timeout: Option<Duration>,
}

impl ServerFlags {
    pub fn over(&self, file: ServerSettings) -> ServerSettings {
        ServerSettings {
            listen: self.listen.unwrap_or(file.listen),
            admin: self.admin.unwrap_or(file.admin),
            threads: self.threads.or(file.threads),
            data: self.data.clone().unwrap_or(file.data),
            allow_anonymous: self.allow_anonymous.or(file.allow_anonymous),
            // No flag, since other users can read a process's arguments.
            admin_token: std::env::var("ORKAS_ADMIN_TOKEN").ok().map(Secret::new).or(file.admin_token),
            shutdown_delay: self.shutdown_delay.unwrap_or(file.shutdown_delay),
            shutdown_timeout: self.shutdown_timeout.unwrap_or(file.shutdown_timeout),
            ..file
        }
    }
}
