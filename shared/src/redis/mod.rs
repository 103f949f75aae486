//! One connection to Redis, whatever its topology, which a background task checks and replaces.
//!
//! Every command has a deadline, and fails at once while Redis is known to be down. A command that
//! failed may still run, and a cluster may run it twice, so scripts must be safe to repeat.

mod topology;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::{
    Cmd, ConnectionAddr, ErrorKind, FromRedisValue, RedisError, RedisResult, ScriptInvocation,
    ServerErrorKind,
};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use topology::Connection;
pub use topology::{Credentials, Mode, Topology, TopologyError};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT_DELAY: Duration = Duration::from_millis(200);
/// Connecting takes several round trips, so it gets longer than a short command timeout would give it.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// Nothing was sent, so nothing changed.
    #[error("Redis is unreachable: {0}")]
    Down(#[source] Arc<ConnectionError>),
    /// The command may have run, or may yet run.
    #[error("Redis failed: {0}")]
    Failed(#[source] RedisError),
}

/// Why there is no connection.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error("no connection has been made yet")]
    NotYetConnected,
    #[error("the sentinels have chosen another master")]
    MasterChanged,
    #[error("the server is a read-only replica")]
    ReadOnly,
    #[error("{0}{hint}", hint = if .0.is_cluster_error() { "; a cluster needs `cluster: true`" } else { "" })]
    Redis(#[from] RedisError),
}

pub struct RedisClient {
    topology: Topology,
    timeout: Duration,
    connection: ArcSwap<Result<Connection, Arc<ConnectionError>>>,
    probe_key: String,
    check_requested: Notify,
    /// Notified after each successful heartbeat and each attempt to connect.
    checked: Notify,
    became_read_only: Notify,
}

impl RedisClient {
    /// Nothing connects until [`Self::maintain`] runs. Heartbeats read `probe_key`, which need not exist.
    pub fn new(topology: Topology, timeout: Duration, probe_key: String) -> Self {
        // The `redis` crate uses the process's TLS provider. This fails only if one is set already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Self {
            topology,
            timeout,
            connection: ArcSwap::from_pointee(Err(Arc::new(ConnectionError::NotYetConnected))),
            probe_key,
            check_requested: Notify::new(),
            checked: Notify::new(),
            became_read_only: Notify::new(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.connection.load().is_ok()
    }

    pub async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CommandError> {
        self.run(|connection| connection.command(command)).await
    }

    /// Takes one round trip, unless the server has yet to learn the script.
    pub async fn script<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T, CommandError> {
        self.run(|connection| connection.script(script)).await
    }

    /// Waits until the connection has passed a heartbeat, or an attempt to connect has succeeded or failed.
    pub async fn check_now(&self) {
        let checked = self.checked.notified();
        self.check_requested.notify_one();
        checked.await;
    }

    /// Connects, and reconnects whenever the connection fails. It never returns, so run it as a task.
    pub async fn maintain(&self) {
        let mut last_logged = None;
        loop {
            let error = match self.connect().await {
                Ok((connection, master)) => {
                    tracing::info!("connected to Redis");
                    last_logged = None;
                    self.connection.store(Arc::new(Ok(connection.clone())));
                    self.checked.notify_waiters();
                    tokio::select! {
                        Err(error) = self.heartbeat(&connection) => error.into(),
                        () = self.master_changed(master) => ConnectionError::MasterChanged,
                        () = self.became_read_only.notified() => ConnectionError::ReadOnly,
                    }
                }
                Err(error) => error.into(),
            };
            let cause = error.to_string();
            let was_up = self.connection.swap(Arc::new(Err(Arc::new(error)))).is_ok();
            if last_logged.as_ref() != Some(&cause) {
                tracing::warn!(cause, "Redis is unreachable");
                last_logged = Some(cause);
            }
            if !was_up {
                self.checked.notify_waiters();
                let _ = timeout(RECONNECT_DELAY, self.check_requested.notified()).await;
            }
        }
    }

    async fn run<T, F>(&self, send: impl FnOnce(Connection) -> F) -> Result<T, CommandError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let connection = Result::clone(&self.connection.load()).map_err(CommandError::Down)?;
        // The future is boxed so that it adds nothing to the size of a request that needs no Redis.
        self.with_timeout(Box::pin(send(connection))).await.map_err(|error| {
            if error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly) {
                self.became_read_only.notify_waiters();
            } else if error.is_io_error() {
                // One slow command does not mark Redis as down. It only brings the next heartbeat forward.
                self.check_requested.notify_one();
            }
            CommandError::Failed(error)
        })
    }

    async fn with_timeout<T>(&self, work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        let timed_out = |_| Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into());
        timeout(self.timeout, work).await.unwrap_or_else(timed_out)
    }

    fn connect_timeout(&self) -> Duration {
        self.timeout.max(MIN_CONNECT_TIMEOUT)
    }

    async fn connect(&self) -> RedisResult<(Connection, Option<ConnectionAddr>)> {
        let (connection, master) = self.topology.connect(self.connect_timeout()).await?;
        self.probe(&connection).await?;
        Ok((connection, master))
    }

    /// Unlike `PING`, a command with a key also fails on a cluster that is down or was not expected.
    async fn probe(&self, connection: &Connection) -> RedisResult<()> {
        self.with_timeout(connection.clone().command(redis::cmd("EXISTS").arg(&self.probe_key))).await
    }

    async fn heartbeat(&self, connection: &Connection) -> RedisResult<Infallible> {
        loop {
            let _ = timeout(HEARTBEAT_INTERVAL, self.check_requested.notified()).await;
            self.probe(connection).await?;
            self.checked.notify_waiters();
        }
    }

    /// A replaced master goes on taking writes, which are then lost, so the sentinels are polled.
    async fn master_changed(&self, master: Option<ConnectionAddr>) {
        let Some(master) = master else { return std::future::pending().await };
        while !self.topology.find_master(self.connect_timeout()).await.is_ok_and(|now| *now.addr() != master)
        {
            sleep(HEARTBEAT_INTERVAL).await;
        }
    }
}
