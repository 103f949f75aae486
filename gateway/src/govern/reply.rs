//! The one place where results and errors become replies.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;

use super::linger::Lingering;
use super::pass::Transfer;
use super::stored::Recording;
use crate::report::Report;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::failover::CallError;
use orkas_gateway_core::protocol::Protocol;

pub type Reply = Response<ReplyBody>;

pub enum ReplyBody {
    Whole(Full<Bytes>),
    Stream(Lingering),
    Passed(Box<Transfer>),
    Recorded(Recording),
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(whole) => Pin::new(whole).poll_frame(cx).map_err(|never| match never {}),
            Self::Passed(transfer) => transfer.poll_next(cx).map_ok(Frame::data),
            Self::Recorded(events) => events.poll_next(cx).map(|run| run.map(|run| Ok(Frame::data(run)))),
            Self::Stream(relay) => relay.poll_next(cx).map(|run| run.map(|run| Ok(Frame::data(run)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(whole) if whole.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(whole) => whole.size_hint(),
            Self::Stream(_) | Self::Passed(_) | Self::Recorded(_) => SizeHint::default(),
        }
    }
}

pub fn json_reply(status: StatusCode, json: String) -> Response<Bytes> {
    let mut reply = Response::new(json.into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}

pub fn whole(reply: Response<Bytes>, mut report: Report) -> Reply {
    let (mut head, body) = reply.into_parts();
    report.stamp(&mut head);
    Response::from_parts(head, ReplyBody::Whole(Full::new(body)))
}

pub fn failed(evidence: CallError, protocol: &dyn Protocol, mut report: Report) -> Reply {
    match evidence {
        CallError::Provider(reply) => whole(*reply, report),
        CallError::Gateway(refusal) => {
            report.refused(&refusal);
            whole(refusal_reply(&refusal, protocol), report)
        }
    }
}

fn refusal_reply(refusal: &GatewayError, protocol: &dyn Protocol) -> Response<Bytes> {
    let mut reply = json_reply(refusal.kind.status(), protocol.error(refusal));
    if let Some(wait) = refusal.retry_after {
        reply.headers_mut().insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil().max(1.0) as u64).into());
    }
    if refusal.kind.is_final() {
        reply.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    reply
}
