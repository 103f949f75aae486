//! The shared Redis client, with this fleet's key prefix.

use std::fmt::Display;
use std::sync::Arc;

use orkas_gateway_core::config::StateSettings;
use orkas_gateway_core::settings::{FieldError, Secret};
use orkas_shared::redis::{Credentials, Mode, RedisClient, Topology, TopologyError};
use redis::{Cmd, FromRedisValue, ScriptInvocation};

use super::{Background, OpenError, StateError};

/// The format is part of every key, so that gateways with different layouts never read each other's data.
const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Redis {
    client: Arc<RedisClient>,
    prefix: Arc<str>,
}

impl Redis {
    /// Returns `None` if the settings name no Redis. Waits for the first attempt to connect, which may fail.
    pub fn open(settings: &StateSettings, background: &Background) -> Result<Option<Self>, OpenError> {
        let Some(topology) = redis_topology(settings)? else { return Ok(None) };
        let prefix = format!("{}:v{FORMAT}:", settings.prefix);
        let client = Arc::new(RedisClient::new(topology, settings.timeout, format!("{prefix}probe")));
        let maintained = client.clone();
        background.spawn_detached(async move { maintained.maintain().await });
        background.block_on(client.check_now());
        Ok(Some(Self { client, prefix: prefix.into() }))
    }

    /// Returns the full name of a key. In a cluster, the keys of one script must share a `{hash tag}`.
    pub fn key(&self, name: impl Display) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn is_up(&self) -> bool {
        self.client.is_up()
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StateError> {
        Ok(self.client.command(command).await?)
    }

    /// A script that failed may still run, and a cluster may run one twice, so it must be safe to repeat.
    pub async fn script<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, StateError> {
        Ok(self.client.script(script).await?)
    }
}

/// Returns `None` if the settings name no Redis.
pub fn redis_topology(settings: &StateSettings) -> Result<Option<Topology>, FieldError> {
    let invalid = |cause: &str| FieldError::new("state.redis", cause);
    let Some(urls) = &settings.redis else {
        let is_needed = settings.cluster || settings.sentinel.is_some() || settings.password.is_some();
        return if is_needed { Err(invalid("is missing")) } else { Ok(None) };
    };
    let mode = match (&settings.sentinel, settings.cluster) {
        (Some(_), true) => return Err(invalid("cannot have both `cluster` and `sentinel`")),
        (Some(sentinel), false) => Mode::Sentinel {
            master: &sentinel.master,
            credentials: credentials(&sentinel.username, &sentinel.password),
        },
        (None, true) => Mode::Cluster,
        (None, false) => Mode::Standalone,
    };
    let urls: Vec<_> = urls.expose().split(',').collect();
    match Topology::new(&urls, mode, credentials(&settings.username, &settings.password)) {
        Ok(topology) => Ok(Some(topology)),
        Err(error @ TopologyError::InvalidUrl) => {
            Err(invalid(&format!("{error}; put a password that has punctuation in `state.password`")))
        }
        Err(error) => Err(invalid(&error.to_string())),
    }
}

fn credentials<'a>(username: &'a Option<String>, password: &'a Option<Secret>) -> Credentials<'a> {
    Credentials { username: username.as_deref(), password: password.as_ref().map(Secret::expose) }
}
