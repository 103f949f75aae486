//! Keeps a connection's read buffer small while there are many connections.
//!
//! Hyper grows that buffer whenever a read fills it, and keeps it for as long as a stream is open.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};

use crate::overload::METRICS;

const MANY_CONNECTIONS: i64 = 256;
/// One byte more would fill a buffer of 8 KiB, and so double it.
const SMALL_READ_BYTES: u64 = (8 << 10) - 1;

pub struct SmallReads<S>(Take<S>);

impl<S: AsyncRead + Unpin> SmallReads<S> {
    pub fn new(socket: S) -> Self {
        Self(socket.take(0))
    }

    fn socket(&mut self) -> Pin<&mut S> {
        Pin::new(self.0.get_mut())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for SmallReads<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        if METRICS.connections.get() <= MANY_CONNECTIONS {
            return self.socket().poll_read(cx, buffer);
        }
        self.0.set_limit(SMALL_READ_BYTES);
        Pin::new(&mut self.0).poll_read(cx, buffer)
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
        self.0.get_ref().is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.socket().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.socket().poll_shutdown(cx)
    }
}
