//! Tracks what a connection is doing, to close one that sends no request or whose client has stopped reading.
//!
//! It tracks replies and not the socket, since an HTTP/2 client can stall a reply while it reads the socket.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use tokio::sync::Notify;

use super::{METRICS, PoolShare};

/// Longer than load balancers keep an idle connection, so they close first.
const KEEP_ALIVE: Duration = Duration::from_secs(620);
const CHECKS_PER_TIMEOUT: u32 = 4;
/// An HTTP/2 client with no key could leave hundreds of refusals unread on each of its connections.
const MAX_UNREAD_REFUSALS: usize = 8;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Default)]
pub struct Activity {
    open_requests: AtomicUsize,
    /// The open requests that count against a tenant. Others, such as those with no key, do not keep it open.
    admitted_requests: AtomicUsize,
    unsent_chunks: AtomicUsize,
    /// Increases whenever a request begins or ends, or part of a reply is written.
    steps: AtomicUsize,
    /// When it opened or last served a tenant, in microseconds since `EPOCH`.
    last_used: AtomicU64,
    eviction: Notify,
}

impl Activity {
    pub fn new() -> Arc<Self> {
        let activity = Arc::<Self>::default();
        activity.touch();
        activity
    }

    /// Returns `None` while it serves a tenant's request.
    pub fn idle_since(&self) -> Option<Instant> {
        let is_idle = self.admitted_requests.load(Relaxed) == 0;
        is_idle.then(|| *EPOCH + Duration::from_micros(self.last_used.load(Relaxed)))
    }

    /// Whether its client has yet to read part of a reply.
    pub fn is_writing(&self) -> bool {
        self.unsent_chunks.load(Relaxed) > 0
    }

    /// While it has no open request, returns a number that changes when it has had another.
    pub fn between_requests(&self) -> Option<usize> {
        (self.open_requests.load(Relaxed) == 0).then(|| self.steps.load(Relaxed))
    }

    /// Asks the connection's task to close it.
    pub fn evict(&self) {
        self.eviction.notify_one();
    }

    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }

    pub fn begin_request(self: &Arc<Self>) -> RequestGuard {
        self.open_requests.fetch_add(1, Relaxed);
        self.step();
        RequestGuard { activity: self.clone(), slot: None }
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
            if self.is_writing() {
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

    fn touch(&self) {
        self.last_used.store(EPOCH.elapsed().as_micros() as u64, Relaxed);
    }
}

/// Counts a request as open until its reply has been handed to hyper.
pub struct RequestGuard {
    activity: Arc<Activity>,
    /// Its place among the requests in flight, once it is admitted.
    slot: Option<PoolShare>,
}

impl RequestGuard {
    pub(super) fn admit(&mut self, slot: PoolShare) {
        if self.slot.replace(slot).is_none() {
            self.activity.admitted_requests.fetch_add(1, Relaxed);
        }
    }

    /// Returns a second guard for this request, which counts against no tenant.
    pub(super) fn extend(&self) -> Self {
        self.activity.begin_request()
    }

    pub fn track<B>(self, body: B) -> TrackedBody<B> {
        let Activity { open_requests, admitted_requests, unsent_chunks, .. } = &*self.activity;
        if admitted_requests.load(Relaxed) == 0
            && open_requests.load(Relaxed) + unsent_chunks.load(Relaxed) > MAX_UNREAD_REFUSALS
            && METRICS.has_many_connections()
        {
            self.activity.evict();
        }
        TrackedBody { body, request: self }
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        if self.slot.is_some() {
            self.activity.touch();
            self.activity.admitted_requests.fetch_sub(1, Relaxed);
        }
        self.activity.open_requests.fetch_sub(1, Relaxed);
        self.activity.step();
    }
}

pub struct TrackedBody<B> {
    body: B,
    request: RequestGuard,
}

impl<B: Body<Data = Bytes> + Unpin> Body for TrackedBody<B> {
    type Data = TrackedChunk;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<TrackedChunk>, B::Error>>> {
        let Self { body, request: RequestGuard { activity, .. } } = self.get_mut();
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
            // A client that is still reading a large reply is not idle.
            if !self.bytes.is_empty() {
                self.activity.touch();
            }
        }
    }
}

impl Drop for TrackedChunk {
    fn drop(&mut self) {
        self.activity.unsent_chunks.fetch_sub(1, Relaxed);
    }
}
