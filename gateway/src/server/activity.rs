//! Detects a stalled connection: one that sends no request, or whose client has stopped reading.
//!
//! It tracks replies and not the socket, since an HTTP/2 client can stall a reply while it reads the socket.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};

use crate::overload::METRICS;

/// Longer than load balancers keep an idle connection, so they close first.
const KEEP_ALIVE: Duration = Duration::from_secs(620);
const CHECKS_PER_TIMEOUT: u32 = 4;

#[derive(Default)]
pub struct Activity {
    open_requests: AtomicUsize,
    unsent_chunks: AtomicUsize,
    /// Increases whenever a request begins or ends, or part of a reply is written.
    steps: AtomicUsize,
}

impl Activity {
    pub fn begin_request(self: &Arc<Self>) -> RequestGuard {
        self.open_requests.fetch_add(1, Relaxed);
        self.step();
        RequestGuard(self.clone())
    }

    /// Returns once the connection should be closed. While `is_crowded`, an idle one is closed sooner.
    pub async fn stalled(&self, timeout: Duration, is_crowded: impl Fn() -> bool) {
        let (pause, mut seen, mut quiet) = (timeout / CHECKS_PER_TIMEOUT, 0, Duration::ZERO);
        loop {
            tokio::time::sleep(pause).await;
            let steps = self.steps.load(Relaxed);
            quiet = if std::mem::replace(&mut seen, steps) == steps { quiet + pause } else { Duration::ZERO };
            if quiet < timeout {
                continue;
            }
            if self.unsent_chunks.load(Relaxed) > 0 {
                return METRICS.slow_clients.with_label_values(&["reading"]).inc();
            }
            if self.open_requests.load(Relaxed) == 0 && (steps == 0 || quiet >= KEEP_ALIVE || is_crowded()) {
                return;
            }
        }
    }

    fn step(&self) {
        self.steps.fetch_add(1, Relaxed);
    }
}

pub struct RequestGuard(Arc<Activity>);

impl RequestGuard {
    pub fn track<B>(self, body: B) -> TrackedBody<B> {
        TrackedBody { body, call: self }
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.0.open_requests.fetch_sub(1, Relaxed);
        self.0.step();
    }
}

pub struct TrackedBody<B> {
    body: B,
    call: RequestGuard,
}

impl<B: Body<Data = Bytes> + Unpin> Body for TrackedBody<B> {
    type Data = TrackedChunk;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<TrackedChunk>, B::Error>>> {
        let Self { body, call: RequestGuard(activity) } = self.get_mut();
        let chunk = |bytes| {
            if activity.unsent_chunks.fetch_add(1, Relaxed) == 0 {
                activity.step();
            }
            TrackedChunk { bytes, activity: activity.clone() }
        };
        Poll::Ready(ready!(Pin::new(body).poll_frame(cx)).map(|frame| Ok(frame?.map_data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Part of a reply, which hyper holds until it is written.
pub struct TrackedChunk {
    bytes: Bytes,
    activity: Arc<Activity>,
}

impl Buf for TrackedChunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if count > 0 {
            self.activity.step();
        }
    }
}

impl Drop for TrackedChunk {
    fn drop(&mut self) {
        self.activity.unsent_chunks.fetch_sub(1, Relaxed);
    }
}
