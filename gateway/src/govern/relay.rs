//! Hands an answer to the client, and bills it however it ends.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;

use super::reply::{self, Reply, ReplyBody};
use crate::report::Report;
use crate::upstream::{Events, ProviderReply, ReplyContent};
use orkas_gateway_core::error::ErrorKind;
use orkas_gateway_core::protocol::Protocol;
use orkas_gateway_core::protocol::meter::StreamState;

pub fn relay(
    ProviderReply { mut head, content }: ProviderReply,
    protocol: &'static dyn Protocol,
    mut report: Report,
) -> Reply {
    match content {
        ReplyContent::Whole(body, meter) => {
            report.hear(&body);
            report.bill(&*meter);
            reply::whole(Response::from_parts(head, body), report)
        }
        ReplyContent::Stream(events) => {
            report.stream_began();
            report.stamp(&mut head);
            Response::from_parts(
                head,
                ReplyBody::Stream(Relay { events, protocol, report: Some(Box::new(report)) }.into()),
            )
        }
    }
}

/// A stream on its way to the client. Dropping it cancels the provider's call.
pub struct Relay {
    events: Box<Events>,
    protocol: &'static dyn Protocol,
    /// `None` once the call is settled.
    report: Option<Box<Report>>,
}

impl Relay {
    pub fn lacks_only_its_end(&self) -> bool {
        matches!(self.events.flow(), StreamState::Open) && self.events.meter().is_complete()
    }

    fn settle(&mut self) {
        let Some(mut report) = self.report.take() else { return };
        report.bill(self.events.meter());
        match self.events.flow() {
            StreamState::Open if !self.events.meter().is_complete() => report.abandoned(),
            StreamState::Open | StreamState::Complete => {}
            StreamState::Failed(_) => {
                report.refused(&ErrorKind::UpstreamFailed.error("the provider sent an error mid-stream"))
            }
            StreamState::Died(refusal) => report.refused(refusal),
        }
    }

    /// The next run of events, and an error event if the provider's stream died.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        let run = ready!(self.events.poll_next(cx));
        if let Some((report, run)) = self.report.as_mut().zip(run.as_ref()) {
            report.hear(run);
        }
        let error = match self.events.flow() {
            StreamState::Open => return Poll::Ready(run),
            StreamState::Died(_) if run.is_some() => return Poll::Ready(run),
            StreamState::Died(refusal) if self.report.is_some() => {
                Some(self.protocol.error_event(refusal).into())
            }
            _ => None,
        };
        // Before the client sees the end, so that its next call finds the slot free.
        self.settle();
        Poll::Ready(run.or(error))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.settle();
    }
}
