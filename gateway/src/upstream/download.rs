//! The body of a provider's reply: unzipped, and never silent for longer than the idle timeout.

use std::error::Error;
use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use http::header;
use http::response::Parts;
use http_body::Body;
use hyper::body::Incoming;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use tokio::time::{Instant, Sleep};

use super::client::PoolSlot;
use crate::overload::{self, BodyMemory};
use crate::workers::{self, LARGE_BODY_BYTES};

/// The most that is held of a whole reply, or of one event.
pub const MAX_REPLY_BYTES: usize = 256 << 20;
const UNZIP_STEP_BYTES: usize = 64 << 10;
const MEMORY_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Download {
    body: Incoming,
    unzip: Option<Box<Unzip>>,
    is_error: bool,
    memory: BodyMemory,
    memory_pause: Option<Pin<Box<Sleep>>>,
    idle: Duration,
    /// Set only once the body has been waited for, since most replies arrive with their head.
    silence: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
    _slot: PoolSlot,
}

impl Download {
    pub fn new(
        Parts { status, headers, .. }: &mut Parts,
        body: Incoming,
        slot: PoolSlot,
        idle: Duration,
    ) -> Self {
        let is_zipped = headers
            .get(header::CONTENT_ENCODING)
            .is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"gzip"));
        let unzip = is_zipped.then(|| {
            headers.remove(header::CONTENT_ENCODING);
            Box::new(Unzip {
                decoder: MultiGzDecoder::new(Vec::new()),
                input: Bytes::new(),
                has_yielded: false,
            })
        });
        let (is_error, memory) = (!status.is_success(), BodyMemory::default());
        Self {
            body,
            unzip,
            is_error,
            memory,
            memory_pause: None,
            idle,
            silence: None,
            is_waiting: false,
            _slot: slot,
        }
    }

    /// The next bytes; `None` at the end. They stay counted, since a stream's client may never read them.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, GatewayError>> {
        let chunk = ready!(self.poll_unzipped(cx))?;
        self.memory.grow_to(chunk.as_ref().map_or(0, Bytes::len));
        Poll::Ready(Ok(chunk))
    }

    fn poll_unzipped(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, GatewayError>> {
        loop {
            if let Some(unzip) = &mut self.unzip
                && let Some(chunk) = ready!(unzip.poll_next(cx)).transpose()
            {
                let damaged = |error| transport_error("the provider's gzip is damaged", &error);
                return Poll::Ready(chunk.map(Some).map_err(damaged));
            }
            let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
                ready!(self.poll_silence(cx));
                let idle = humantime::format_duration(self.idle);
                return Poll::Ready(Err(
                    ErrorKind::UpstreamTimeout.error(format!("the provider went silent for {idle}"))
                ));
            };
            self.is_waiting = false;
            let Some(frame) = frame else { return Poll::Ready(Ok(None)) };
            let frame = frame.map_err(|error| transport_error("the provider's reply broke off", &error))?;
            match (frame.into_data(), &mut self.unzip) {
                (Ok(chunk), Some(unzip)) => unzip.input = chunk,
                (Ok(chunk), None) => return Poll::Ready(Ok(Some(chunk))),
                (Err(_trailers), _) => {}
            }
        }
    }

    /// Counts the `length` bytes that the caller holds of this reply, and leaves the serving thread if they are many.
    ///
    /// A reply is paid for, so it is never shed. While memory is full, its rest waits at the provider.
    pub fn poll_memory(&mut self, cx: &mut Context<'_>, length: usize) -> Poll<()> {
        ready!(workers::poll_move_if(length > LARGE_BODY_BYTES, cx));
        // An error is kept while the next target is tried, so it must not take the turn of that target's reply.
        if self.is_error {
            self.memory.grow_to(length);
        }
        while !self.is_error && !self.memory.try_resize_reply(length) {
            let pause =
                self.memory_pause.get_or_insert_with(|| Box::pin(tokio::time::sleep(MEMORY_POLL_INTERVAL)));
            ready!(pause.as_mut().poll(cx));
            (self.memory_pause, self.is_waiting) = (None, false);
        }
        Poll::Ready(())
    }

    pub async fn whole(mut self) -> Result<Bytes, GatewayError> {
        let declared = usize::try_from(self.body.size_hint().lower()).unwrap_or(usize::MAX);
        within_limit(declared)?;
        let (declared, mut body) = (if self.unzip.is_none() { declared } else { 0 }, Vec::new());
        while let Some(chunk) = poll_fn(|cx| self.poll_unzipped(cx)).await? {
            let length = declared.max(body.len() + chunk.len());
            within_limit(length)?;
            poll_fn(|cx| self.poll_memory(cx, length)).await;
            if declared > 0 && chunk.len() == declared {
                return Ok(self.finish(chunk).await);
            }
            if length > body.capacity() {
                // Spare capacity takes no memory until it is written, and saves moving a long reply often.
                body.reserve_exact(if declared > 0 { length } else { 4 * length } - body.len());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(self.finish(body.into()).await)
    }

    async fn finish(self, body: Bytes) -> Bytes {
        overload::on_body(body.len()).await;
        self.memory.attach(body)
    }

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let silence = self.silence.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.idle)));
        if !std::mem::replace(&mut self.is_waiting, true) {
            silence.as_mut().reset(Instant::now() + self.idle);
        }
        silence.as_mut().poll(cx)
    }
}

/// Unzips in small steps, since a little gzip can be a great deal of text.
struct Unzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    input: Bytes,
    has_yielded: bool,
}

impl Unzip {
    /// Returns the next of the output, or `None` if it needs more input.
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if self.input.is_empty() {
            return Poll::Ready(Ok(None));
        }
        // Other connections get their turn before each step.
        if !std::mem::replace(&mut self.has_yielded, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.has_yielded = false;
        while !self.input.is_empty() && self.decoder.get_ref().len() < UNZIP_STEP_BYTES {
            match self.decoder.write(&self.input)? {
                0 => return Poll::Ready(Err(io::ErrorKind::InvalidData.into())),
                read => self.input.advance(read),
            }
        }
        self.decoder.flush()?;
        Poll::Ready(Ok(Some(std::mem::take(self.decoder.get_mut()).into())))
    }
}

pub fn within_limit(length: usize) -> Result<(), GatewayError> {
    if length > MAX_REPLY_BYTES {
        return Err(ErrorKind::UpstreamFailed.error("the provider's reply is over 256 MiB"));
    }
    Ok(())
}

/// Names the innermost cause, which is the one that an operator can act on.
pub fn transport_error(what: &str, error: &(dyn Error + 'static)) -> GatewayError {
    let innermost = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    // A client's upload that is handed on as it comes may be what failed.
    let clients = innermost.downcast_ref().cloned();
    clients.unwrap_or_else(|| ErrorKind::UpstreamFailed.error(format!("{what}: {innermost}")))
}
