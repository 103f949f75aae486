//! One handle on Redis, whatever its topology, for use from any thread.
//!
//! Every command has a deadline, and fails at once while Redis is known to be down. A command that
//! failed may still run, and a cluster may run it twice, so scripts must be safe to repeat.

mod link;
mod topology;

use std::fmt::Display;
use std::sync::Arc;

use redis::{Cmd, FromRedisValue, RedisResult, ScriptInvocation};
use tokio_util::sync::CancellationToken;

pub use topology::Topology;

use super::{Background, StateError};
use link::Link;
use orkas_gateway_core::config::StateSettings;
use topology::Connection;

/// Part of every key, so that gateways with different layouts never read each other's.
const FORMAT: u32 = 1;

#[derive(Clone)]
pub struct Redis {
    link: Arc<Link>,
    prefix: Arc<str>,
}

impl Redis {
    /// `None` if the settings name no Redis. Waits for the first attempt to connect, which may fail.
    pub fn open(settings: &StateSettings, background: &Background) -> Result<Option<Self>, String> {
        let Some(topology) = Topology::of(settings)? else { return Ok(None) };
        // The `redis` crate takes the process's provider. This fails only if it is set already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let prefix = format!("{}:v{FORMAT}:", settings.prefix);
        let link = Arc::new(Link::new(topology, settings.timeout, format!("{prefix}probe")));
        let (kept, tried) = (link.clone(), CancellationToken::new());
        let first_attempt = tried.clone().cancelled_owned();
        background.spawn_detached(async move { kept.maintain(|| tried.cancel()).await });
        background.block_on(first_attempt);
        Ok(Some(Self { link, prefix: prefix.into() }))
    }

    /// The full name of a key. The keys of one script must share a `{hash tag}`, for a cluster's sake.
    pub fn key(&self, name: impl Display) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn is_up(&self) -> bool {
        self.link.connection.load().is_ok()
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StateError> {
        match self.connection()? {
            Connection::Node(mut node) => self.finish(command.query_async(&mut node)).await,
            Connection::Cluster(mut cluster) => self.finish(command.query_async(&mut cluster)).await,
        }
    }

    /// One round trip, unless the server has yet to learn the script.
    pub async fn script<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, StateError> {
        match self.connection()? {
            Connection::Node(mut node) => self.finish(script.invoke_async(&mut node)).await,
            Connection::Cluster(mut cluster) => self.finish(script.invoke_async(&mut cluster)).await,
        }
    }

    fn connection(&self) -> Result<Connection, StateError> {
        Result::clone(&self.link.connection.load()).map_err(StateError::Down)
    }

    async fn finish<T>(&self, work: impl Future<Output = RedisResult<T>>) -> Result<T, StateError> {
        // Boxed, so that a request that needs no Redis holds no room for it.
        self.link.in_time(Box::pin(work)).await.map_err(|error| {
            self.link.notice(&error);
            StateError::Failed(format!("Redis failed: {error}"))
        })
    }
}
