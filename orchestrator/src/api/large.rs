//! Sends JSON of any size. A run shares its large values, so its text can be far larger than the memory it takes.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

/// Longer text is written as the client reads it.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// A client that reads nothing for this long is dropped, to free its thread.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(60);

pub type Chunks = BoxStream<'static, io::Result<Bytes>>;

pub struct LargeJson<T>(pub T);

impl<T: Serialize + Send + 'static> IntoResponse for LargeJson<T> {
    fn into_response(self) -> Response {
        let body = buffered(&self.0).map_or_else(|| Body::from_stream(chunks(self.0)), Body::from);
        ([(header::CONTENT_TYPE, "application/json")], body).into_response()
    }
}

/// Returns the JSON text, unless it is too long to buffer.
pub fn buffered(value: &impl Serialize) -> Option<Vec<u8>> {
    let mut text = BoundedBuffer(Vec::new());
    serde_json::to_writer(&mut text, value).ok().map(|()| text.0)
}

pub fn chunks(value: impl Serialize + Send + 'static) -> Chunks {
    let (sender, mut receiver) = mpsc::channel(4);
    let writer = ChunkSender { sender, runtime: Handle::current() };
    let writing = tokio::task::spawn_blocking(move || {
        let mut writer = BufWriter::with_capacity(CHUNK_BYTES, writer);
        serde_json::to_writer(&mut writer, &value)?;
        writer.flush()
    });
    // An error breaks the connection, so that the client does not mistake a partial body for a complete one.
    let failure = stream::once(writing)
        .filter_map(async |written| written.unwrap_or_else(|panic| Err(panic.into())).err().map(Err));
    stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok).chain(failure).boxed()
}

struct BoundedBuffer(Vec<u8>);

impl Write for BoundedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BUFFERED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkSender {
    sender: mpsc::Sender<Bytes>,
    runtime: Handle,
}

impl Write for ChunkSender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let sent =
            self.runtime.block_on(self.sender.send_timeout(Bytes::copy_from_slice(chunk), CLIENT_TIMEOUT));
        sent.map(|()| chunk.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
