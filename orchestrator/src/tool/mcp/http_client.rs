//! The HTTP client under an MCP session.
//!
//! A server that rejects a request unread, as after a restart, often sends an error with no id. `rmcp` drops those, so
//! the call would wait until its timeout. This client gives such an error the id of its request.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpResult<T> = Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub struct McpHttpClient {
    pub client: reqwest::Client,
    /// The largest message that is read.
    pub max_bytes: usize,
}

impl StreamableHttpClient for McpHttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        auth: Option<String>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        let id = match &message {
            JsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_sse_event_size, limits.max_json_response_size) = (self.max_bytes, self.max_bytes);
        let answer =
            self.client.post_message_with_response_limits(uri, message, session, auth, headers, limits);
        let mut answer = answer.await.map_err(without_url)?;
        if let StreamableHttpPostResponse::Json(JsonRpcMessage::Error(error), _) = &mut answer {
            error.id = id;
        }
        Ok(answer)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        auth: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        self.client.delete_session(uri, session, auth, headers).await.map_err(without_url)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        auth: Option<String>,
        headers: Headers,
    ) -> HttpResult<BoxStream<'static, Result<sse_stream::Sse, SseError>>> {
        (self.client)
            .get_stream_with_max_sse_event_size(uri, session, last_event, auth, headers, self.max_bytes)
            .await
            .map_err(without_url)
    }
}

/// `rmcp` logs these errors, and a URL may hold a key.
fn without_url(error: StreamableHttpError<reqwest::Error>) -> StreamableHttpError<reqwest::Error> {
    match error {
        StreamableHttpError::Client(error) => StreamableHttpError::Client(error.without_url()),
        other => other,
    }
}
