//! MCP servers. One task per server connects, checks its health, and connects again.
//!
//! A server's tools stay listed while it is down, so flows that use them still pass their check.

mod catalog;
mod connection;
mod poster;
mod remote;

use std::sync::Arc;
use std::time::Duration;

use catalog::Catalog;
pub use catalog::SEPARATOR;
use connection::{Connection, Reach, silence};
use orkas_core::run::RunError;
use parking_lot::Mutex;
pub use remote::Remote;
use remote::{Link, State};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::ToolCall;
use super::callable::{DEFAULT_TIMEOUT, Tool, failure, positive};
use super::config::{ServerConfig, SetupError};
use super::fault::Fault;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const HEALTH_INTERVAL: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Server {
    pub name: String,
    reach: Reach,
    link: Arc<Link>,
    catalog: Mutex<Catalog>,
    call_timeout: Duration,
    connect_timeout: Duration,
    health_interval: Duration,
}

impl Server {
    pub fn new(name: &str, config: &ServerConfig) -> Result<Self, SetupError> {
        super::braces::check_server(config)?;
        let (reach, secrets) = Reach::new(config)?;
        let link = Arc::new(Link::new(name, secrets));
        Ok(Self {
            name: name.to_owned(),
            catalog: Mutex::new(Catalog::new(config, link.clone())?),
            reach,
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

    /// Why the server cannot be reached, if it cannot.
    pub fn outage(&self) -> Option<String> {
        self.link.outage()
    }

    pub async fn first_attempt(&self) {
        self.link.attempted().await;
    }

    /// A server that is down may have a tool that we have not yet heard of.
    pub async fn find(&self, call: &ToolCall<'_>) -> Result<Option<Arc<Tool>>, RunError> {
        if self.tool(call.tool).is_none()
            && let Err(fault) = self.link.session(call.timeout.unwrap_or(self.call_timeout)).await
        {
            let repeatable = self.catalog.lock().is_surely_repeatable(call.tool);
            let fault = if call.again && !repeatable { Fault::Interrupted } else { fault };
            return Err(failure(call.tool, &fault, repeatable, &self.link.secrets));
        }
        Ok(self.tool(call.tool))
    }

    pub async fn supervise(self: Arc<Self>, stop: CancellationToken) {
        let mut pause = FIRST_PAUSE;
        while let Some(connected) = stop.run_until_cancelled(self.connect()).await {
            match connected {
                Ok(mut connection) => {
                    let began = Instant::now();
                    tracing::info!(server = self.name, tools = self.tools().len(), "MCP server is up");
                    self.link.set(State::Up(connection.session.clone()));
                    let Some(cause) = stop.run_until_cancelled(self.watch(&mut connection)).await else {
                        self.link.set(State::Stopped);
                        return connection.close().await;
                    };
                    self.went_down(&connection.abandon(cause).await);
                    if began.elapsed() > LONGEST_PAUSE {
                        pause = FIRST_PAUSE;
                    }
                }
                Err(cause) => self.went_down(&cause),
            }
            stop.run_until_cancelled(self.rest(pause)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        self.link.set(State::Stopped);
    }

    async fn connect(&self) -> Result<Connection, String> {
        let connect = async {
            let connection = self.reach.connect(&self.link).await?;
            match connection.session.list(self.connect_timeout).await {
                Ok(listed) => self.catalog.lock().update(listed),
                Err(cause) => return Err(connection.abandon(cause).await),
            }
            Ok(connection)
        };
        timeout(self.connect_timeout, connect).await.unwrap_or_else(|_| Err(silence(self.connect_timeout)))
    }

    /// Returns once the connection is of no more use. The health check is a listing of the tools, which every
    /// revision of the protocol has, and which keeps the catalog fresh.
    async fn watch(&self, connection: &mut Connection) -> String {
        let session = connection.session.clone();
        let checks = async {
            loop {
                let _ = timeout(self.health_interval, self.link.attention.notified()).await;
                if let Some(cause) = session.condemned() {
                    return cause;
                }
                match session.list(self.connect_timeout).await {
                    Ok(listed) => self.catalog.lock().update(listed),
                    Err(cause) => return cause,
                }
                sleep(FIRST_PAUSE).await;
            }
        };
        tokio::select! {
            cause = checks => cause,
            cause = connection.exited() => cause,
        }
    }

    /// A call that needs the server cuts the pause short, though never to nothing.
    async fn rest(&self, pause: Duration) {
        sleep(FIRST_PAUSE).await;
        let _ = timeout(pause - FIRST_PAUSE, self.link.attention.notified()).await;
    }

    fn went_down(&self, cause: &str) {
        let cause = self.link.secrets.conceal(cause);
        if self.outage().as_ref() != Some(&cause) {
            tracing::warn!(server = self.name, cause, "MCP server is down; trying again");
        }
        self.link.set(State::Down(cause));
    }
}
