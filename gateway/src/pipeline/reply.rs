//! The one place where results and errors become replies.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::Stream;
use futures_util::stream::BoxStream;
use http::response::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use orkas_gateway_core::failover::CallError;
use orkas_gateway_core::protocol::Protocol;
use orkas_shared::headers;

use super::ActiveCall;
use crate::telemetry::CallRecord;

pub type Reply = Response<ReplyBody>;

pub enum ReplyBody {
    Whole(Full<Bytes>),
    /// An error in it breaks the client's connection.
    Stream(BoxStream<'static, io::Result<Bytes>>),
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(whole) => Pin::new(whole).poll_frame(cx).map_err(|never| match never {}),
            Self::Stream(stream) => stream.as_mut().poll_next(cx).map_ok(Frame::data),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(whole) if whole.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(whole) => whole.size_hint(),
            Self::Stream(_) => SizeHint::default(),
        }
    }
}

pub fn json_reply(status: StatusCode, json: String) -> Response<Bytes> {
    let mut reply = Response::new(json.into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

/// Ends the call with a reply that is held whole.
pub fn whole(reply: Response<Bytes>, mut active: Box<ActiveCall>) -> Reply {
    let (mut head, mut body) = reply.into_parts();
    if !head.status.is_success() {
        if active.record.outcome.error.is_none() && active.record.delivery.provider_error.is_none() {
            active.on_provider_error(&body, None);
        }
        active.hide_keys_in_headers(&mut head.headers);
        body = active.hide_keys(body);
    }
    add_headers(&mut head, &mut active.record);
    Response::from_parts(head, ReplyBody::Whole(Full::new(body)))
}

pub fn stream(head: Parts, body: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Reply {
    Response::from_parts(head, ReplyBody::Stream(Box::pin(body)))
}

/// Ends the call with an error: the provider's as it came, or the gateway's in the client's protocol.
pub fn error(error: CallError, protocol: &dyn Protocol, mut active: Box<ActiveCall>) -> Reply {
    let error = match error {
        CallError::Provider(reply) => return whole(*reply, active),
        CallError::Gateway(error) => error,
    };
    let mut reply = json_reply(error.kind.status(), protocol.error(&error));
    if let Some(wait) = error.retry_after {
        reply.headers_mut().insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil().max(1.0) as u64).into());
    }
    if error.kind.is_final() {
        reply.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    active.record.outcome.set_error(error);
    whole(reply, active)
}

/// Adds the `x-orkas-*` headers, and records the reply's status.
pub fn add_headers(reply: &mut Parts, record: &mut CallRecord) {
    record.outcome.status = Some(reply.status);
    let CallRecord { id, request, compression, delivery, outcome, .. } = record;
    reply.headers.reserve(7);
    let mut set = |name: HeaderName, value: Option<HeaderValue>| {
        if let Some(value) = value {
            reply.headers.insert(name, value);
        }
    };
    let text = |text: &str| if text.is_empty() { None } else { HeaderValue::from_str(text).ok() };
    set(const { HeaderName::from_static(headers::REQUEST_ID) }, text(id));
    set(const { HeaderName::from_static(headers::TARGET) }, text(&delivery.target));
    set(const { HeaderName::from_static(headers::DEPLOYMENT) }, text(&delivery.deployment));
    set(
        const { HeaderName::from_static(headers::CANARY) },
        request.is_canary.then(|| HeaderValue::from_static("true")),
    );
    set(const { HeaderName::from_static(headers::ATTEMPTS) }, Some(delivery.attempts.into()));
    if let Some(compression) = compression {
        set(const { HeaderName::from_static(headers::TOKENS_IN) }, Some(compression.tokens_in.0.into()));
        set(const { HeaderName::from_static(headers::TOKENS_SENT) }, Some(compression.tokens_sent.0.into()));
        set(const { HeaderName::from_static(headers::COMPRESSION) }, text(&compression.stages));
    }
    set(
        const { HeaderName::from_static(headers::COST_USD) },
        outcome.cost.and_then(|cost| cost.to_string().try_into().ok()),
    );
    set(
        const { HeaderName::from_static(headers::INTERRUPTED) },
        (delivery.interrupted_attempts > 0).then(|| HeaderValue::from_static("true")),
    );
    set(const { HeaderName::from_static(headers::MEMORY) }, request.memory.as_deref().and_then(text));
    set(const { HeaderName::from_static(headers::SKIPPED) }, text(&delivery.skipped));
    set(const { HeaderName::from_static(headers::OMITTED) }, text(&delivery.omitted));
}
