//! The body of a client's request, which must keep arriving, and must fit if it is to be buffered.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use orkas_gateway_core::config::ServerSettings;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, Sleep};

use super::{BodyMemory, METRICS, Shed, scope};

/// Each byte extends the deadline by this much, so a client that sends less than 10 kB a second runs out of time.
const TIME_PER_BYTE: Duration = Duration::from_micros(100);

/// The buffer grows to this many times what has arrived, so a typical body is copied once.
const MAX_PREALLOCATION_FACTOR: usize = 32;
const MAX_DISCARDED_UPLOADS: usize = 1024;

pub struct Upload {
    /// `None` only while this is dropped.
    body: Option<Incoming>,
    is_unread: bool,
    max_body_bytes: usize,
    timeout: Duration,
    /// Runs down only while the gateway waits for the client, and is never more than `timeout`.
    time_left: Duration,
    /// Set only once the body has been waited for, since most arrive with their head.
    deadline: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

impl Upload {
    pub fn new(body: Incoming, server: &ServerSettings) -> Self {
        Self {
            is_unread: !body.is_end_stream(),
            body: Some(body),
            max_body_bytes: server.max_body_bytes,
            timeout: server.client_timeout,
            time_left: server.client_timeout,
            deadline: None,
            is_waiting: false,
        }
    }

    pub async fn whole(mut self) -> Result<Bytes, GatewayError> {
        let Some(body) = self.try_buffer().await? else {
            self.discard().await;
            return Err(Shed::Memory.refuse());
        };
        scope::on_body(body.len()).await;
        Ok(body)
    }

    /// Many clients read no answer until they have sent everything, and would see only a broken connection.
    pub async fn discard(mut self) {
        // These requests count against no tenant, so they need a limit of their own.
        static DISCARDING: Semaphore = Semaphore::const_new(MAX_DISCARDED_UPLOADS);
        self.is_unread = false;
        let Ok(_permit) = DISCARDING.try_acquire() else { return };
        let mut length = 0;
        while length <= self.max_body_bytes
            && let Some(Ok(frame)) = self.frame().await
        {
            length += frame.data_ref().map_or(0, Bytes::len);
        }
    }

    /// Returns `None` if there is no room. Only what has arrived is counted, so a declared length holds no memory.
    async fn try_buffer(&mut self) -> Result<Option<Bytes>, GatewayError> {
        let declared = usize::try_from(self.size_hint().lower()).unwrap_or(usize::MAX);
        self.check_length(declared)?;
        let (mut received, mut memory) = (BytesMut::new(), BodyMemory::default());
        while let Some(frame) = self.frame().await {
            let Ok(chunk) = frame?.into_data() else { continue };
            let length = received.len() + chunk.len();
            self.check_length(length)?;
            if !memory.has_room_for(length.max(declared)) {
                return Ok(None);
            }
            memory.grow_to(length);
            if received.is_empty() && self.is_end_stream() {
                return Ok(Some(memory.attach(chunk)));
            }
            if length > received.capacity() {
                received
                    .reserve(declared.min(length * MAX_PREALLOCATION_FACTOR).saturating_sub(received.len()));
            }
            received.extend_from_slice(&chunk);
        }
        Ok(Some(memory.attach(received.freeze())))
    }

    fn check_length(&self, length: usize) -> Result<(), GatewayError> {
        match self.max_body_bytes {
            limit if length <= limit => Ok(()),
            limit => {
                Err(ErrorKind::TooLarge
                    .error(format!("the body is over the gateway's limit of {limit} bytes")))
            }
        }
    }

    fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.time_left)));
        if !std::mem::replace(&mut self.is_waiting, true) {
            deadline.as_mut().reset(Instant::now() + self.time_left);
        }
        deadline.as_mut().poll(cx)
    }

    fn extend_deadline(&mut self, bytes: usize) {
        if let (true, Some(deadline)) = (std::mem::take(&mut self.is_waiting), &self.deadline) {
            self.time_left = deadline.deadline().saturating_duration_since(Instant::now());
        }
        let earned = TIME_PER_BYTE.saturating_mul(bytes.try_into().unwrap_or(u32::MAX));
        self.time_left = self.timeout.min(self.time_left + earned);
    }
}

/// A known key's request that is refused for its headers gets its reply at once, and its body is discarded meanwhile.
impl Drop for Upload {
    fn drop(&mut self) {
        if self.is_unread
            && self.size_hint().lower() <= self.max_body_bytes as u64
            && let Some((request, runtime)) = scope::extend_request().zip(Handle::try_current().ok())
        {
            let rest = Self { body: self.body.take(), is_unread: false, deadline: None, ..*self };
            runtime.spawn(async move {
                rest.discard().await;
                drop(request);
            });
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = GatewayError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, GatewayError>>> {
        let upload = self.get_mut();
        upload.is_unread = false;
        let Some(body) = &mut upload.body else { return Poll::Ready(None) };
        let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) else {
            ready!(upload.poll_deadline(cx));
            METRICS.slow_clients.with_label_values(&["sending"]).inc();
            return Poll::Ready(Some(Err(ErrorKind::SlowClient.error("the body arrived too slowly"))));
        };
        if let Some(Ok(frame)) = &frame {
            upload.extend_deadline(frame.data_ref().map_or(0, Bytes::len));
        }
        let broke_off = |error| ErrorKind::InvalidRequest.error(format!("the body broke off: {error}"));
        Poll::Ready(frame.map(|frame| frame.map_err(broke_off)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
