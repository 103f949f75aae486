//! Calls one tool of a server, on whichever session is current.

use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ErrorCode, RequestMetaObject};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::connection::McpSession;
use crate::error::root_cause;
use crate::tool::error::ToolError;
use crate::tool::output::{OutputParser, RawOutput};
use crate::tool::secret::Secrets;
use crate::tool::{ToolCall, http};

/// What a server's calls share with the task that keeps it connected.
pub struct ServerLink {
    pub server: String,
    pub secrets: Secrets,
    /// Asks that task to check the server, or to connect, now.
    pub check_requested: Arc<Notify>,
    state: watch::Sender<ServerState>,
}

#[derive(Clone)]
pub enum ServerState {
    Starting,
    Up(Arc<McpSession>),
    Down(String),
    Stopped,
}

pub struct McpTool {
    pub link: Arc<ServerLink>,
    /// The server's own name for the tool.
    pub name: String,
    pub wants_text: bool,
}

impl ServerLink {
    pub fn new(server: &str, secrets: Secrets) -> Self {
        let state = watch::Sender::new(ServerState::Starting);
        Self { server: server.to_owned(), secrets, check_requested: Arc::default(), state }
    }

    pub fn set(&self, state: ServerState) {
        self.state.send_replace(state);
    }

    pub fn outage(&self) -> Option<String> {
        match &*self.state.borrow() {
            ServerState::Down(cause) => Some(cause.clone()),
            _ => None,
        }
    }

    pub async fn attempted(&self) {
        let _ = self.state.subscribe().wait_for(|state| !matches!(state, ServerState::Starting)).await;
    }

    /// If there is no usable session, this waits for one attempt to connect.
    pub async fn session(&self, timeout_after: Duration) -> Result<Arc<McpSession>, ToolError> {
        let wait = async {
            let (mut states, mut was_down) = (self.state.subscribe(), false);
            loop {
                let state = states.borrow_and_update().clone();
                match state {
                    ServerState::Up(session) if session.closed_because().is_none() => return Ok(session),
                    ServerState::Down(cause) if was_down => return Err(cause),
                    ServerState::Stopped => return Err("Orkas is stopping".to_owned()),
                    state => was_down = matches!(state, ServerState::Down(_)),
                }
                self.check_requested.notify_one();
                let _ = states.changed().await;
            }
        };
        let late = |_| Err(self.outage().unwrap_or_else(|| "it is still connecting".into()));
        let session = tokio::time::timeout(timeout_after, wait).await.unwrap_or_else(late);
        session.map_err(|cause| {
            ToolError::NotDelivered(format!("MCP server {:?} is down: {cause}", self.server))
        })
    }
}

impl McpTool {
    pub async fn call(
        &self,
        call: &ToolCall<'_>,
        output: &OutputParser,
        timeout: Duration,
    ) -> Result<RawOutput, ToolError> {
        let began = Instant::now();
        let mut may_reconnect = true;
        loop {
            let session = self.link.session(timeout.saturating_sub(began.elapsed())).await?;
            let left = timeout.saturating_sub(began.elapsed());
            let _in_flight = session.begin_call(left);
            let sent = tokio::time::timeout(left, self.send(&session, call)).await;
            let error = match sent.unwrap_or(Err(ToolError::TimedOut(timeout))) {
                Ok(result) => return self.read(result, output),
                Err(error) => error,
            };
            self.link.check_requested.notify_one();
            let is_stale = matches!(error, ToolError::NotDelivered(_)) && session.closed_because().is_some();
            if !(is_stale && std::mem::take(&mut may_reconnect)) {
                return Err(error);
            }
        }
    }

    async fn send(&self, session: &McpSession, call: &ToolCall<'_>) -> Result<CallToolResult, ToolError> {
        let mut meta = RequestMetaObject::new();
        meta.set_traceparent(call.traceparent);
        meta.insert("orkas/idempotency-key".into(), call.key.into());
        let mut request = CallToolRequestParams::new(self.name.clone());
        (request.arguments, request.meta) = (call.args.as_object().cloned(), Some(meta));
        let error = match session.client.call_tool(request).await {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        let error = service_error(&error);
        // A restarted server should answer an old session with 404, but many send 400. If listing the tools fails with
        // the same error, the session is stale and the call never ran.
        if matches!(error, ToolError::Failed(_))
            && let Err(listing) = session.client.list_tools(None).await
            && service_error(&listing) == error
        {
            session.mark_closed(&error.to_string());
            return Err(ToolError::NotDelivered(error.to_string()));
        }
        Err(error)
    }

    /// Returns the structured content if there is any, or else the text, or else the blocks as the server sent them.
    fn read(&self, result: CallToolResult, output: &OutputParser) -> Result<RawOutput, ToolError> {
        let texts: Vec<_> = result.content.iter().filter_map(text_of).collect();
        if result.is_error == Some(true) {
            let message = Some(texts.join("\n")).filter(|text| !text.is_empty());
            let message = message.or_else(|| result.structured_content.as_ref().map(Value::to_string));
            return Err(ToolError::RanAndFailed(
                message.unwrap_or_else(|| "it failed, and gave no cause".into()),
            ));
        }
        let value = match result.structured_content {
            Some(value) if !self.wants_text => value,
            _ if self.wants_text || texts.len() == result.content.len() => {
                let text = texts.join("\n");
                return output.check_size(text.len()).map(|()| RawOutput::Bytes(text.into()));
            }
            _ => serde_json::to_value(&result.content)
                .map_err(|error| ToolError::BadOutput(error.to_string()))?,
        };
        let text = value.to_string();
        output.check_size(text.len()).map(|()| RawOutput::Json(text.into()))
    }
}

fn text_of(block: &ContentBlock) -> Option<&str> {
    match block {
        ContentBlock::Text(block) => Some(&block.text),
        _ => None,
    }
}

pub fn service_error(error: &ServiceError) -> ToolError {
    match error {
        // The client library also uses this code for a reply that a new session cut off.
        ServiceError::McpError(error) if error.code == ErrorCode::INTERNAL_ERROR => {
            ToolError::OutcomeUnknown(format!("the server had an internal error: {}", error.message))
        }
        ServiceError::McpError(error) => ToolError::Failed(format!("{} ({})", error.message, error.code.0)),
        ServiceError::TransportSend(error) => transport_error(error),
        ServiceError::TransportClosed => ToolError::OutcomeUnknown("the connection closed".into()),
        ServiceError::ResponseTooLarge { max_line_length } => too_large(*max_line_length),
        other => ToolError::OutcomeUnknown(other.to_string()),
    }
}

pub fn transport_error(error: &DynamicTransportError) -> ToolError {
    let status_error =
        |status| StatusCode::from_u16(status).map(|status| http::status_error(status, "")).ok();
    let error = match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => Some(http::request_error(error)),
        Some(StreamableHttpError::HttpStatus(error)) => status_error(error.status),
        Some(StreamableHttpError::AuthRequired(_)) => status_error(401),
        Some(StreamableHttpError::InsufficientScope(_)) => status_error(403),
        Some(StreamableHttpError::SessionExpired) => {
            Some(ToolError::NotDelivered("the session has expired".into()))
        }
        Some(StreamableHttpError::ResponseBodyTooLarge { max_size }) => Some(too_large(*max_size)),
        // The library gives these statuses only as text.
        Some(StreamableHttpError::UnexpectedServerResponse(message))
            if message.starts_with("HTTP 3") || message.starts_with("HTTP 4") =>
        {
            Some(ToolError::Failed(format!("it answered {message}")))
        }
        _ => None,
    };
    error.unwrap_or_else(|| ToolError::OutcomeUnknown(format!("the connection broke: {}", root_cause(error))))
}

fn too_large(max_bytes: usize) -> ToolError {
    ToolError::BadOutput(format!("its answer is over {max_bytes} bytes, far past output.max_bytes"))
}
