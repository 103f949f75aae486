//! The body of a client's request, which must keep arriving, and must fit if it is to be held whole.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep};

use super::{Charge, METRICS, Shed};
use orkas_gateway_core::config::ServerSettings;
use orkas_gateway_core::error::{ErrorKind, GatewayError};

/// What each byte earns, so a client that sends less than 10 kB a second runs out of time.
const TIME_PER_BYTE: Duration = Duration::from_micros(100);

/// Room is made for this many times what has arrived, so a usual body is copied once.
const ROOM_AHEAD: usize = 32;

pub struct Upload {
    body: Incoming,
    max_body_bytes: usize,
    max_buffered_bytes: usize,
    timeout: Duration,
    /// Spent only while the gateway waits for the client, and never more than `timeout`.
    patience: Duration,
    /// Set only once the body has been waited for, since most arrive with their head.
    deadline: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
}

impl Upload {
    pub fn new(body: Incoming, server: &ServerSettings) -> Self {
        Self {
            body,
            max_body_bytes: server.max_body_bytes,
            max_buffered_bytes: server.max_buffered_bytes,
            timeout: server.client_timeout,
            patience: server.client_timeout,
            deadline: None,
            is_waiting: false,
        }
    }

    pub async fn whole(mut self) -> Result<Bytes, GatewayError> {
        let held = self.hold().await?;
        if held.is_none() {
            self.discard().await;
        }
        held.ok_or_else(|| Shed::Memory.refuse())
    }

    /// Many clients read no answer until they have sent everything, and would see only a broken connection.
    pub async fn discard(mut self) {
        let mut length = 0;
        while length <= self.max_body_bytes
            && let Some(Ok(frame)) = self.frame().await
        {
            length += frame.data_ref().map_or(0, Bytes::len);
        }
    }

    /// `None` if there is no room. Only what has arrived is charged, so a declared length holds none.
    async fn hold(&mut self) -> Result<Option<Bytes>, GatewayError> {
        let declared = usize::try_from(self.size_hint().lower()).unwrap_or(usize::MAX);
        self.check_length(declared)?;
        let (mut received, mut charge) = (BytesMut::new(), Charge::default());
        while let Some(frame) = self.frame().await {
            let Ok(chunk) = frame?.into_data() else { continue };
            let length = received.len() + chunk.len();
            self.check_length(length)?;
            if !charge.would_fit(length.max(declared), self.max_buffered_bytes) {
                return Ok(None);
            }
            charge.grow_to(length);
            if received.is_empty() && self.is_end_stream() {
                return Ok(Some(charge.tie(chunk)));
            }
            if length > received.capacity() {
                received.reserve(declared.min(length * ROOM_AHEAD).saturating_sub(received.len()));
            }
            received.extend_from_slice(&chunk);
        }
        Ok(Some(charge.tie(received.freeze())))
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

    fn poll_patience(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = self.deadline.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.patience)));
        if !std::mem::replace(&mut self.is_waiting, true) {
            deadline.as_mut().reset(Instant::now() + self.patience);
        }
        deadline.as_mut().poll(cx)
    }

    fn earn(&mut self, bytes: usize) {
        if let (true, Some(deadline)) = (std::mem::take(&mut self.is_waiting), &self.deadline) {
            self.patience = deadline.deadline().saturating_duration_since(Instant::now());
        }
        let earned = TIME_PER_BYTE.saturating_mul(bytes.try_into().unwrap_or(u32::MAX));
        self.patience = self.timeout.min(self.patience + earned);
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
        let Poll::Ready(frame) = Pin::new(&mut upload.body).poll_frame(cx) else {
            ready!(upload.poll_patience(cx));
            METRICS.slow_clients.with_label_values(&["sending"]).inc();
            return Poll::Ready(Some(Err(ErrorKind::SlowClient.error("the body arrived too slowly"))));
        };
        if let Some(Ok(frame)) = &frame {
            upload.earn(frame.data_ref().map_or(0, Bytes::len));
        }
        let broke_off = |error| ErrorKind::InvalidRequest.error(format!("the body broke off: {error}"));
        Poll::Ready(frame.map(|frame| frame.map_err(broke_off)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
