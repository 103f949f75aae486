//! Calls one tool of a server, on whichever session is current.

use std::sync::Arc;
use std::time::Duration;

use orkas_core::run::RunErrorKind;
use reqwest::StatusCode;
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, RequestMetaObject};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::connection::McpSession;

use crate::tool::error::OutputError;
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
    pub async fn session(&self, timeout: Duration) -> Result<Arc<McpSession>, ToolError> {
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
        let session = tokio::time::timeout(timeout, wait).await.unwrap_or_else(late);
        session.map_err(|outage| ToolError::ServerDown { server: self.server.clone(), outage })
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
            let was_delivered = error.kind(false) != RunErrorKind::Unavailable;
            let is_stale = !was_delivered && session.closed_because().is_some();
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
            Err(error) => service_error(error),
        };
        // A restarted server should answer an old session with 404, but many send 400. If listing the tools fails with
        // the same error, the session is stale and the call never ran.
        if error.kind(false) == RunErrorKind::Failed
            && let Err(listing) = session.client.list_tools(None).await
            && service_error(listing).to_string() == error.to_string()
        {
            session.mark_closed(&error);
            return Err(ToolError::SessionExpired { reply: error.to_string() });
        }
        Err(error)
    }

    /// Returns the structured content if there is any, or else the text, or else the blocks as the server sent them.
    fn read(&self, result: CallToolResult, output: &OutputParser) -> Result<RawOutput, ToolError> {
        let texts: Vec<_> = result.content.iter().filter_map(text_of).collect();
        if result.is_error == Some(true) {
            let message = Some(texts.join("\n")).filter(|text| !text.is_empty());
            let message = message.or_else(|| result.structured_content.as_ref().map(Value::to_string));
            return Err(ToolError::Reported {
                message: message.unwrap_or_else(|| "it failed, and gave no cause".into()),
            });
        }
        let value = match result.structured_content {
            Some(value) if !self.wants_text => value,
            _ if self.wants_text || texts.len() == result.content.len() => {
                let text = texts.join("\n");
                return output.check_size(text.len()).map(|()| RawOutput::Bytes(text.into()));
            }
            _ => serde_json::to_value(&result.content).map_err(OutputError::from)?,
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

pub fn service_error(error: ServiceError) -> ToolError {
    match error {
        ServiceError::McpError(error) => ToolError::Rpc(error),
        ServiceError::TransportSend(error) => transport_error(error),
        ServiceError::TransportClosed => ToolError::ConnectionClosed,
        ServiceError::ResponseTooLarge { max_line_length } => {
            OutputError::MessageTooLarge { max_bytes: max_line_length }.into()
        }
        other => ToolError::ConnectionBroke(other.into()),
    }
}

pub fn transport_error(error: DynamicTransportError) -> ToolError {
    let error = match error.error.downcast::<StreamableHttpError<reqwest::Error>>() {
        Ok(error) => *error,
        Err(other) => return ToolError::ConnectionBroke(other),
    };
    let status_error = |status, body: &str| {
        http::status_error(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), body)
    };
    match error {
        StreamableHttpError::Client(error) => ToolError::Request(error),
        StreamableHttpError::HttpStatus(error) => status_error(error.status, ""),
        StreamableHttpError::AuthRequired(_) => status_error(401, ""),
        StreamableHttpError::InsufficientScope(_) => status_error(403, ""),
        StreamableHttpError::SessionExpired => ToolError::SessionExpired { reply: String::new() },
        StreamableHttpError::ResponseBodyTooLarge { max_size } => {
            OutputError::MessageTooLarge { max_bytes: max_size }.into()
        }
        // The library gives these statuses only as text.
        StreamableHttpError::UnexpectedServerResponse(reply)
            if reply.starts_with("HTTP 3") || reply.starts_with("HTTP 4") =>
        {
            ToolError::Rejected { reply: reply.into() }
        }
        other => ToolError::ConnectionBroke(other.into()),
    }
}
