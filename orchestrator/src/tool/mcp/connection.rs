//! Opens and closes one connection to a server, over stdio or streamable HTTP.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Url;
use reqwest::header::HeaderMap;
use rmcp::model::{
    ClientCapabilities, ClientConfig, Implementation, PaginatedRequestParams, ProtocolVersion, Tool as Listed,
};
use rmcp::service::{ClientInitializeError, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientCacheConfig, ClientHandler, ClientLifecycleMode, ClientServiceExt, RoleClient};
use rustix::process::Signal;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::http_client::McpHttpClient;
use super::remote::{ServerLink, service_error, transport_error};
use crate::tool::config::{McpServerConfig, SetupError};
use crate::tool::error::ToolError;
use crate::tool::http;
use crate::tool::output::DEFAULT_MAX_BYTES;
use crate::tool::process::{Process, Program, last_lines};
use crate::tool::secret::Secrets;

/// How long a server gets for each step of its shutdown.
const SHUTDOWN_STEP_TIMEOUT: Duration = Duration::from_secs(1);
/// A call that begins this soon after a request may still reach the server before it.
const REORDERING_WINDOW: Duration = Duration::from_millis(200);
const MAX_PAGES: usize = 100;
/// After this many attempts to resume a broken event stream, its call is lost.
const MAX_RESUMES: usize = 2;

/// Why a server has no usable connection.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(transparent)]
    Tool(#[from] ToolError),
    #[error("it hung up before the handshake")]
    HungUp,
    #[error(transparent)]
    Handshake(Box<ClientInitializeError>),
    #[error("cannot list its tools: {0}")]
    Listing(#[source] ToolError),
    #[error("cannot list its tools: they take over {MAX_PAGES} pages")]
    TooManyPages,
    #[error("no answer within {} (connect_timeout)", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("{reason}")]
    Closed { reason: String },
    #[error("{source}; its stderr ends: {stderr}")]
    WithStderr { source: Box<Self>, stderr: String },
}

pub struct Connector {
    transport: McpTransport,
    /// The largest message that is read. A result may hold its output twice, as text and as JSON.
    max_bytes: usize,
}

enum McpTransport {
    Stdio { program: Program, args: Vec<String> },
    Http { url: Url, headers: HeaderMap },
}

pub struct McpConnection {
    pub session: Arc<McpSession>,
    local: Option<ServerProcess>,
}

/// A server that we started.
struct ServerProcess {
    process: Process,
    stderr_tail: JoinHandle<Vec<u8>>,
}

/// A session lives until its last call has ended.
pub struct McpSession {
    pub client: RunningService<RoleClient, ToolListListener>,
    calls: Mutex<Vec<Weak<CallDeadline>>>,
    closed_because: Mutex<Option<String>>,
}

pub struct CallDeadline {
    began: Instant,
    timeout: Duration,
}

/// Offers a server nothing: no sampling, roots or elicitation.
pub struct ToolListListener(Arc<Notify>);

impl ClientHandler for ToolListListener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }

    fn get_info(&self) -> ClientConfig {
        let us = Implementation::new("orkas", env!("CARGO_PKG_VERSION"));
        let mut info = ClientConfig::new(ClientCapabilities::default(), us);
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        info
    }
}

impl Connector {
    pub fn new(config: &McpServerConfig) -> Result<(Self, Secrets), SetupError> {
        let (transport, secrets) = match (&config.command, &config.url) {
            (Some(_), None) if !config.headers.is_empty() => {
                return Err(SetupError::at("headers", "are for a server with a `url`; use `env`"));
            }
            (None, Some(_)) if !config.env.is_empty() || config.cwd.is_some() => {
                return Err(SetupError::at("", "`env` and `cwd` are for a server with a `command`"));
            }
            (Some(line), None) => {
                let program = Program::new("command", line, &config.env, config.cwd.as_ref())?;
                (
                    McpTransport::Stdio { program, args: line[1..].to_vec() },
                    Secrets::of(config.env.values(), None),
                )
            }
            (None, Some(url)) => {
                let url = http::parse_url(url)?;
                let secrets = Secrets::of(config.headers.values(), Some(&url));
                (McpTransport::Http { url, headers: http::parse_headers(&config.headers)? }, secrets)
            }
            _ => return Err(SetupError::at("", "a server has either `command` or `url`")),
        };
        let limits = config.tools.values().filter_map(|tool| tool.output.max_bytes).map(usize::from);
        Ok((
            Self { transport, max_bytes: limits.fold(DEFAULT_MAX_BYTES, usize::max).saturating_mul(3) },
            secrets,
        ))
    }

    /// Tries the newest protocol revision first. Some older servers exit on that request, so they are started again.
    pub async fn connect(&self, link: &ServerLink) -> Result<McpConnection, ServerError> {
        let newest = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        match self.open(link, newest).await {
            Ok(connection) => Ok(connection),
            Err(_) => self.open(link, ClientLifecycleMode::Initialize).await,
        }
    }

    async fn open(&self, link: &ServerLink, mode: ClientLifecycleMode) -> Result<McpConnection, ServerError> {
        let listener = ToolListListener(link.check_requested.clone());
        let (client, local) = match &self.transport {
            McpTransport::Stdio { program, args } => {
                let (process, pipes) = program.start(args, &[])?;
                let local = ServerProcess { process, stderr_tail: tokio::spawn(last_lines(pipes.stderr)) };
                let transport = AsyncRwTransport::new_client(pipes.stdout, pipes.stdin)
                    .with_max_line_length(self.max_bytes);
                match listener.serve_with_lifecycle(transport, mode).await {
                    Ok(client) => (client, Some(local)),
                    Err(error) => return Err(local.kill(handshake_error(error)).await),
                }
            }
            McpTransport::Http { url, headers } => {
                let client = http::client(false)?.clone();
                let http_client = McpHttpClient { client, max_bytes: self.max_bytes };
                let transport =
                    StreamableHttpClientTransport::with_client(http_client, self.http(url, headers));
                let client = listener.serve_with_lifecycle(transport, mode).await;
                (client.map_err(handshake_error)?, None)
            }
        };
        // The cache is off, because a health check must reach the server.
        client.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let session = McpSession { client, calls: Mutex::default(), closed_because: Mutex::default() };
        Ok(McpConnection { session: Arc::new(session), local })
    }

    fn http(&self, url: &Url, headers: &HeaderMap) -> StreamableHttpClientTransportConfig {
        let mut resumes = ExponentialBackoff::default();
        resumes.max_times = Some(MAX_RESUMES);
        let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .custom_headers(headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect())
            // Only `max_concurrency` limits calls. A queue here would use up the timeouts of unsent calls.
            .max_concurrent_requests(u16::MAX.into())
            .max_sse_event_size(self.max_bytes)
            .max_json_response_size(self.max_bytes);
        config.retry_config = Arc::new(resumes);
        config
    }
}

impl McpConnection {
    pub async fn exited(&mut self) -> ToolError {
        let Some(local) = &mut self.local else { return std::future::pending().await };
        match local.process.child.wait().await {
            Ok(status) => ToolError::Exited { status, output: String::new() },
            Err(error) => error.into(),
        }
    }

    /// Drops the connection, and adds the end of the server's stderr to `cause`. HTTP calls in flight may still finish.
    pub async fn abandon(self, cause: ServerError) -> ServerError {
        self.session.mark_closed(&cause);
        match self.local {
            Some(local) => local.kill(cause).await,
            None => cause,
        }
    }

    /// Ends the session or the server's input, then asks its processes to stop, then kills them.
    pub async fn close(self) {
        match Arc::try_unwrap(self.session) {
            Ok(mut session) => drop(session.client.close_with_timeout(SHUTDOWN_STEP_TIMEOUT).await),
            Err(in_use) => in_use.client.cancellation_token().cancel(),
        }
        if let Some(ServerProcess { mut process, .. }) = self.local
            && timeout(SHUTDOWN_STEP_TIMEOUT, process.child.wait()).await.is_err()
        {
            process.signal(Signal::TERM);
            let _ = timeout(SHUTDOWN_STEP_TIMEOUT, process.child.wait()).await;
        }
    }
}

impl ServerProcess {
    async fn kill(self, cause: ServerError) -> ServerError {
        drop(self.process);
        let message = timeout(SHUTDOWN_STEP_TIMEOUT, self.stderr_tail)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
        match String::from_utf8_lossy(&message).trim() {
            "" => cause,
            stderr => ServerError::WithStderr { source: cause.into(), stderr: stderr.to_owned() },
        }
    }
}

impl McpSession {
    /// Each page gets the whole `page_timeout`, because calls can begin between pages.
    pub async fn list(&self, page_timeout: Duration) -> Result<Vec<Listed>, ServerError> {
        let (mut tools, mut cursor) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let request = PaginatedRequestParams::default().with_cursor(cursor);
            let page = tokio::select! {
                page = self.client.list_tools(Some(request)) => page,
                () = self.overdue(page_timeout) => return Err(ServerError::TimedOut(page_timeout)),
            };
            let page = page.map_err(|error| ServerError::Listing(service_error(error)))?;
            tools.extend(page.tools);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(ServerError::TooManyPages)
    }

    /// Waits for the calls in flight and then for `page_timeout`, because a single-threaded server answers those calls
    /// first. Later calls add no time, or steady traffic would keep a hung server from being replaced.
    async fn overdue(&self, page_timeout: Duration) {
        sleep(REORDERING_WINDOW).await;
        sleep(self.busy_for().saturating_add(page_timeout)).await;
    }

    /// The call counts as in flight until the returned value is dropped.
    pub fn begin_call(&self, timeout: Duration) -> Arc<CallDeadline> {
        let deadline = Arc::new(CallDeadline { began: Instant::now(), timeout });
        let mut calls = self.calls.lock();
        if calls.len() == calls.capacity() {
            calls.retain(|call| call.strong_count() > 0);
        }
        calls.push(Arc::downgrade(&deadline));
        deadline
    }

    /// Returns how long the calls in flight may still take.
    fn busy_for(&self) -> Duration {
        let left = |call: Arc<CallDeadline>| call.timeout.saturating_sub(call.began.elapsed());
        self.calls.lock().iter().filter_map(Weak::upgrade).map(left).max().unwrap_or_default()
    }

    /// No new call will use this session.
    pub fn mark_closed(&self, cause: &dyn std::error::Error) {
        self.closed_because.lock().get_or_insert_with(|| cause.to_string());
    }

    pub fn closed_because(&self) -> Option<String> {
        let closed = || self.client.is_transport_closed().then(|| "the connection closed".to_owned());
        self.closed_because.lock().clone().or_else(closed)
    }
}

fn handshake_error(error: ClientInitializeError) -> ServerError {
    match error {
        ClientInitializeError::TransportError { error, .. } => transport_error(error).into(),
        ClientInitializeError::ConnectionClosed(_) => ServerError::HungUp,
        other => ServerError::Handshake(other.into()),
    }
}
