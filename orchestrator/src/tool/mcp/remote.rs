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

use super::connection::Session;
use crate::error::root_cause;
use crate::tool::fault::Fault;
use crate::tool::output::{Output, Reply};
use crate::tool::secret::Secrets;
use crate::tool::{ToolCall, http};

/// What a server's calls share with the task that keeps it connected.
pub struct Link {
    pub server: String,
    pub secrets: Secrets,
    /// Asks that task to check the server, or to connect, now.
    pub attention: Arc<Notify>,
    state: watch::Sender<State>,
}

#[derive(Clone)]
pub enum State {
    Starting,
    Up(Arc<Session>),
    Down(String),
    Stopped,
}

pub struct Remote {
    pub link: Arc<Link>,
    /// The server's own name for the tool.
    pub name: String,
    pub wants_text: bool,
}

impl Link {
    pub fn new(server: &str, secrets: Secrets) -> Self {
        let state = watch::Sender::new(State::Starting);
        Self { server: server.to_owned(), secrets, attention: Arc::default(), state }
    }

    pub fn set(&self, state: State) {
        self.state.send_replace(state);
    }

    pub fn outage(&self) -> Option<String> {
        match &*self.state.borrow() {
            State::Down(cause) => Some(cause.clone()),
            _ => None,
        }
    }

    pub async fn attempted(&self) {
        let _ = self.state.subscribe().wait_for(|state| !matches!(state, State::Starting)).await;
    }

    /// If there is no sound session, waits for one attempt at connecting.
    pub async fn session(&self, patience: Duration) -> Result<Arc<Session>, Fault> {
        let wait = async {
            let (mut states, mut was_down) = (self.state.subscribe(), false);
            loop {
                let state = states.borrow_and_update().clone();
                match state {
                    State::Up(session) if session.condemned().is_none() => return Ok(session),
                    State::Down(cause) if was_down => return Err(cause),
                    State::Stopped => return Err("Orkas is stopping".to_owned()),
                    state => was_down = matches!(state, State::Down(_)),
                }
                self.attention.notify_one();
                let _ = states.changed().await;
            }
        };
        let late = |_| Err(self.outage().unwrap_or_else(|| "it is still connecting".into()));
        let session = tokio::time::timeout(patience, wait).await.unwrap_or_else(late);
        session.map_err(|cause| Fault::Unreached(format!("MCP server {:?} is down: {cause}", self.server)))
    }
}

impl Remote {
    pub async fn call(
        &self,
        call: &ToolCall<'_>,
        output: &Output,
        timeout: Duration,
    ) -> Result<Reply, Fault> {
        let began = Instant::now();
        let mut may_reconnect = true;
        loop {
            let session = self.link.session(timeout.saturating_sub(began.elapsed())).await?;
            let left = timeout.saturating_sub(began.elapsed());
            let _in_flight = session.begin_call(left);
            let sent = tokio::time::timeout(left, self.send(&session, call)).await;
            let fault = match sent.unwrap_or(Err(Fault::TimedOut(timeout))) {
                Ok(result) => return self.read(result, output),
                Err(fault) => fault,
            };
            self.link.attention.notify_one();
            let is_stale = matches!(fault, Fault::Unreached(_)) && session.condemned().is_some();
            if !(is_stale && std::mem::take(&mut may_reconnect)) {
                return Err(fault);
            }
        }
    }

    async fn send(&self, session: &Session, call: &ToolCall<'_>) -> Result<CallToolResult, Fault> {
        let mut meta = RequestMetaObject::new();
        meta.set_traceparent(call.traceparent);
        meta.insert("orkas/idempotency-key".into(), call.key.into());
        let mut request = CallToolRequestParams::new(self.name.clone());
        (request.arguments, request.meta) = (call.args.as_object().cloned(), Some(meta));
        let error = match session.client.call_tool(request).await {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        let fault = fault(&error);
        // A restarted server should answer an old session with 404, but many say 400. The call was turned away
        // unread if a listing is turned away in the very same words.
        if matches!(fault, Fault::Failed(_))
            && let Err(listing) = session.client.list_tools(None).await
            && self::fault(&listing) == fault
        {
            session.condemn(&fault.to_string());
            return Err(Fault::Unreached(fault.to_string()));
        }
        Err(fault)
    }

    /// Structured content if there is any, else the text, else the blocks as the server sent them.
    fn read(&self, result: CallToolResult, output: &Output) -> Result<Reply, Fault> {
        let texts: Vec<_> = result.content.iter().filter_map(text_of).collect();
        if result.is_error == Some(true) {
            let said = Some(texts.join("\n")).filter(|text| !text.is_empty());
            let said = said.or_else(|| result.structured_content.as_ref().map(Value::to_string));
            return Err(Fault::RanAndFailed(said.unwrap_or_else(|| "it failed, and gave no cause".into())));
        }
        let value = match result.structured_content {
            Some(value) if !self.wants_text => value,
            _ if self.wants_text || texts.len() == result.content.len() => {
                let text = texts.join("\n");
                return output.admit(text.len()).map(|()| Reply::Bytes(text.into()));
            }
            _ => {
                serde_json::to_value(&result.content).map_err(|error| Fault::BadOutput(error.to_string()))?
            }
        };
        let text = value.to_string();
        output.admit(text.len()).map(|()| Reply::Json(text.into()))
    }
}

fn text_of(block: &ContentBlock) -> Option<&str> {
    match block {
        ContentBlock::Text(block) => Some(&block.text),
        _ => None,
    }
}

pub fn fault(error: &ServiceError) -> Fault {
    match error {
        // The client library also uses this code, for an answer that a new session cut off.
        ServiceError::McpError(error) if error.code == ErrorCode::INTERNAL_ERROR => {
            Fault::Lost(format!("the server had an internal error: {}", error.message))
        }
        ServiceError::McpError(error) => Fault::Failed(format!("{} ({})", error.message, error.code.0)),
        ServiceError::TransportSend(error) => transport_fault(error),
        ServiceError::TransportClosed => Fault::Lost("the connection closed".into()),
        ServiceError::ResponseTooLarge { max_line_length } => too_large(*max_line_length),
        other => Fault::Lost(other.to_string()),
    }
}

pub fn transport_fault(error: &DynamicTransportError) -> Fault {
    let answered = |status| StatusCode::from_u16(status).map(|status| http::answered(status, "")).ok();
    let fault = match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => Some(http::broken(error)),
        Some(StreamableHttpError::HttpStatus(error)) => answered(error.status),
        Some(StreamableHttpError::AuthRequired(_)) => answered(401),
        Some(StreamableHttpError::InsufficientScope(_)) => answered(403),
        Some(StreamableHttpError::SessionExpired) => Some(Fault::Unreached("the session has expired".into())),
        Some(StreamableHttpError::ResponseBodyTooLarge { max_size }) => Some(too_large(*max_size)),
        // The library gives these statuses only as text.
        Some(StreamableHttpError::UnexpectedServerResponse(said))
            if said.starts_with("HTTP 3") || said.starts_with("HTTP 4") =>
        {
            Some(Fault::Failed(format!("it answered {said}")))
        }
        _ => None,
    };
    fault.unwrap_or_else(|| Fault::Lost(format!("the connection broke: {}", root_cause(error))))
}

fn too_large(max_bytes: usize) -> Fault {
    Fault::BadOutput(format!("its answer is over {max_bytes} bytes, far past output.max_bytes"))
}
