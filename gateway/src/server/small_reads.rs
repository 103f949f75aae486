//! Keeps connections' read buffers small, since no limit on bodies counts them.
//!
//! Hyper grows a buffer whenever a read fills it, and keeps it for as long as a stream is open. So reads are small
//! while there are many connections, and only a few connections at a time may send a large head or TLS handshake.

use std::io::{Error, IoSlice, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::overload::{Activity, METRICS};

/// One byte more would fill a buffer of 8 KiB, and so double it.
const SMALL_READ_BYTES: u64 = (8 << 10) - 1;
const LARGE_HEAD_BYTES: usize = 16 << 10;

static LARGE_HEADS: Semaphore = Semaphore::const_new(256);

pub struct SmallReads<S> {
    socket: Take<S>,
    activity: Arc<Activity>,
    head: PartialHead,
}

/// What has been read since the connection's last request.
#[derive(Default)]
struct PartialHead {
    /// What [`Activity::between_requests`] returned when this head began.
    id: Option<usize>,
    bytes: usize,
    permit: Option<SemaphorePermit<'static>>,
}

impl<S: AsyncRead + Unpin> SmallReads<S> {
    pub fn new(socket: S, activity: Arc<Activity>) -> Self {
        Self { socket: socket.take(0), activity, head: PartialHead::default() }
    }

    fn socket(&mut self) -> Pin<&mut S> {
        Pin::new(self.socket.get_mut())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for SmallReads<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        let id = self.activity.between_requests();
        if id.is_none() || id != self.head.id {
            self.head = PartialHead { id, ..PartialHead::default() };
        } else if self.head.bytes > LARGE_HEAD_BYTES && self.head.permit.is_none() {
            self.head.permit = Some(LARGE_HEADS.try_acquire().map_err(Error::other)?);
        }
        let filled = buffer.filled().len();
        let read = if !METRICS.has_many_connections() {
            self.socket().poll_read(cx, buffer)
        } else {
            self.socket.set_limit(SMALL_READ_BYTES);
            Pin::new(&mut self.socket).poll_read(cx, buffer)
        };
        self.head.bytes += buffer.filled().len() - filled;
        read
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for SmallReads<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        self.socket().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        self.socket().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.get_ref().is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.socket().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.socket().poll_shutdown(cx)
    }
}
