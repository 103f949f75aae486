//! Hands a provider's reply to the client, and bills its usage however it ends.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use http::Response;
use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::protocol::Protocol;
use orkas_gateway_core::protocol::meter::StreamState;
use tokio::runtime::Handle;

use super::ActiveCall;
use super::reply::{self, Reply};
use crate::upstream::{Events, ProviderReply, ReplyContent};

/// How long a finished stream is still read for its usage after the client has left.
const USAGE_WAIT: Duration = Duration::from_secs(2);

pub fn relay(reply: ProviderReply, protocol: &'static dyn Protocol, mut active: Box<ActiveCall>) -> Reply {
    let ProviderReply { mut head, content } = reply;
    match content {
        ReplyContent::Whole(body, meter) => {
            active.on_reply_bytes(&body);
            active.on_metered(&meter);
            reply::whole(Response::from_parts(head, body), active)
        }
        ReplyContent::Stream(events) => {
            active.on_stream_start();
            reply::add_headers(&mut head, &mut active.record);
            reply::stream(head, Relay(Some(MeteredStream { events, protocol, active: Some(active) })))
        }
    }
}

/// Dropping it cancels the provider's call.
struct MeteredStream {
    events: Box<Events>,
    protocol: &'static dyn Protocol,
    /// `None` once the call has been settled.
    active: Option<Box<ActiveCall>>,
}

impl MeteredStream {
    /// The next run of events, or an error event if the provider's stream broke off.
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let mut run = ready!(self.events.poll_next(cx));
        if let Some((active, run)) = self.active.as_mut().zip(run.as_mut()) {
            if let StreamState::Failed(error) = self.events.state() {
                active.on_provider_error(error, None);
                *run = active.hide_keys(std::mem::take(run));
            }
            active.on_reply_bytes(run);
        }
        let error = match self.events.state() {
            StreamState::Open => return Poll::Ready(run),
            StreamState::Died(_) if run.is_some() => return Poll::Ready(run),
            StreamState::Died(error) if self.active.is_some() => {
                Some(self.protocol.error_event(error).encode().into())
            }
            _ => None,
        };
        // This comes before the client sees the end, so that its next call finds the concurrency slot free.
        self.settle();
        Poll::Ready(run.or(error))
    }

    fn settle(&mut self) {
        let Some(mut active) = self.active.take() else { return };
        active.on_metered(self.events.meter());
        let is_whole =
            self.events.meter().is_complete() && !matches!(self.events.state(), StreamState::Failed(_));
        if let Some(bill) = active.bill.as_mut().filter(|_| !is_whole) {
            bill.on_stream_interrupted(self.events.meter());
        }
        let outcome = &mut active.record.outcome;
        match self.events.state() {
            StreamState::Open if !is_whole => outcome.status = None,
            StreamState::Open | StreamState::Complete => {}
            StreamState::Failed(_) => {
                outcome.set_error(ErrorKind::UpstreamFailed.error("the provider sent an error mid-stream"));
            }
            StreamState::Died(error) => outcome.set_error(error.clone()),
        }
    }
}

impl Drop for MeteredStream {
    fn drop(&mut self) {
        self.settle();
    }
}

/// A client may leave once it has the whole answer, just before the provider reports the usage. Only the
/// provider can count hidden reasoning, so such a stream is read to its end even when this is dropped.
struct Relay(Option<MeteredStream>);

impl Stream for Relay {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.as_mut().map_or(Poll::Ready(None), |stream| stream.poll_next(cx)).map(|run| run.map(Ok))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(mut stream) = self.0.take()
            && matches!(stream.events.state(), StreamState::Open)
            && stream.events.meter().is_complete()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(tokio::time::timeout(USAGE_WAIT, async move {
                while poll_fn(|cx| stream.poll_next(cx)).await.is_some() {}
            }));
        }
    }
}
