//! MCP servers. One task per server connects, checks its health, and connects again.
//!
//! A server's tools stay listed while it is down, so flows that use them still pass their check.

mod catalog;
mod connection;
mod http_client;
mod remote;

use std::sync::Arc;
use std::time::Duration;

pub use catalog::SEPARATOR;
use catalog::ToolCatalog;
use connection::{Connector, McpConnection, ServerError};
use orkas_core::run::RunError;
use parking_lot::Mutex;
pub use remote::McpTool;
use remote::{ServerLink, ServerState};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::ToolCall;
use super::callable::{DEFAULT_TIMEOUT, Tool, failure, positive};
use super::config::{McpServerConfig, SetupError};
use super::error::ToolError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const HEALTH_INTERVAL: Duration = Duration::from_secs(30);
const MIN_RECONNECT_DELAY: Duration = Duration::from_millis(200);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(30);

pub struct McpServer {
    pub name: String,
    connector: Connector,
    link: Arc<ServerLink>,
    catalog: Mutex<ToolCatalog>,
    call_timeout: Duration,
    connect_timeout: Duration,
    health_interval: Duration,
}

impl McpServer {
    pub fn new(name: &str, config: &McpServerConfig) -> Result<Self, SetupError> {
        super::templates::check_server(config)?;
        let (connector, secrets) = Connector::new(config)?;
        let link = Arc::new(ServerLink::new(name, secrets));
        Ok(Self {
            name: name.to_owned(),
            catalog: Mutex::new(ToolCatalog::new(config, link.clone())?),
            connector,
            link,
            call_timeout: positive("timeout", config.timeout, DEFAULT_TIMEOUT)?,
            connect_timeout: positive("connect_timeout", config.connect_timeout, CONNECT_TIMEOUT)?,
            health_interval: positive("health_interval", config.health_interval, HEALTH_INTERVAL)?,
        })
    }

    pub fn tools(&self) -> Vec<Arc<Tool>> {
        self.catalog.lock().tools.values().cloned().collect()
    }

    pub fn tool(&self, name: &str) -> Option<Arc<Tool>> {
        self.catalog.lock().tools.get(name).cloned()
    }

    /// Returns why the server is down, if it is.
    pub fn outage(&self) -> Option<String> {
        self.link.outage()
    }

    pub async fn first_attempt(&self) {
        self.link.attempted().await;
    }

    /// Waits for a connection if the tool is unknown, because a server that is down may have it.
    pub async fn find(&self, call: &ToolCall<'_>) -> Result<Option<Arc<Tool>>, RunError> {
        if self.tool(call.tool).is_none()
            && let Err(error) = self.link.session(call.timeout.unwrap_or(self.call_timeout)).await
        {
            let repeatable = self.catalog.lock().is_configured_repeatable(call.tool);
            let error = if call.again && !repeatable { ToolError::Interrupted } else { error };
            return Err(failure(call.tool, &error, repeatable, &self.link.secrets));
        }
        Ok(self.tool(call.tool))
    }

    pub async fn supervise(self: Arc<Self>, stop: CancellationToken) {
        let mut delay = MIN_RECONNECT_DELAY;
        while let Some(connected) = stop.run_until_cancelled(self.connect()).await {
            match connected {
                Ok(mut connection) => {
                    let began = Instant::now();
                    tracing::info!(server = self.name, tools = self.tools().len(), "MCP server is up");
                    self.link.set(ServerState::Up(connection.session.clone()));
                    let Some(cause) = stop.run_until_cancelled(self.watch(&mut connection)).await else {
                        self.link.set(ServerState::Stopped);
                        return connection.close().await;
                    };
                    self.mark_down(&connection.abandon(cause).await);
                    if began.elapsed() > MAX_RECONNECT_DELAY {
                        delay = MIN_RECONNECT_DELAY;
                    }
                }
                Err(cause) => self.mark_down(&cause),
            }
            stop.run_until_cancelled(self.back_off(delay)).await;
            delay = (delay * 2).min(MAX_RECONNECT_DELAY);
        }
        self.link.set(ServerState::Stopped);
    }

    async fn connect(&self) -> Result<McpConnection, ServerError> {
        let connect = async {
            let connection = self.connector.connect(&self.link).await?;
            match connection.session.list(self.connect_timeout).await {
                Ok(listed) => self.catalog.lock().update(listed),
                Err(cause) => return Err(connection.abandon(cause).await),
            }
            Ok(connection)
        };
        timeout(self.connect_timeout, connect)
            .await
            .unwrap_or_else(|_| Err(ServerError::TimedOut(self.connect_timeout)))
    }

    /// Returns once the connection is unusable. The health check lists the tools, which works in every revision of the
    /// protocol and keeps the catalog fresh.
    async fn watch(&self, connection: &mut McpConnection) -> ServerError {
        let session = connection.session.clone();
        let checks = async {
            loop {
                let _ = timeout(self.health_interval, self.link.check_requested.notified()).await;
                if let Some(reason) = session.closed_because() {
                    return ServerError::Closed { reason };
                }
                match session.list(self.connect_timeout).await {
                    Ok(listed) => self.catalog.lock().update(listed),
                    Err(cause) => return cause,
                }
                sleep(MIN_RECONNECT_DELAY).await;
            }
        };
        tokio::select! {
            cause = checks => cause,
            cause = connection.exited() => cause.into(),
        }
    }

    /// A call that needs the server shortens the delay, down to the minimum.
    async fn back_off(&self, delay: Duration) {
        sleep(MIN_RECONNECT_DELAY).await;
        let _ = timeout(delay - MIN_RECONNECT_DELAY, self.link.check_requested.notified()).await;
    }

    fn mark_down(&self, error: &ServerError) {
        let cause = self.link.secrets.redact(&error.to_string());
        if self.outage().as_ref() != Some(&cause) {
            tracing::warn!(server = self.name, cause, "MCP server is down; trying again");
        }
        self.link.set(ServerState::Down(cause));
    }
}
