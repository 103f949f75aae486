//! The flags that override the `server` section.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use orkas_gateway_core::config::ServerSettings;
use orkas_gateway_core::settings::Secret;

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
