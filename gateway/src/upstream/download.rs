//! The body of a provider's reply: unzipped, and never silent for longer than the idle timeout.

use std::error::Error;
use std::future::poll_fn;
use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http::{HeaderMap, header};
use http_body::Body;
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep};

use super::client::PoolSlot;
use crate::overload::Charge;
use orkas_gateway_core::error::{ErrorKind, GatewayError};

/// The most that is held of a whole reply, or of one event.
pub const MAX_REPLY_BYTES: usize = 256 << 20;

pub struct Download {
    body: Incoming,
    unzip: Option<Box<MultiGzDecoder<Vec<u8>>>>,
    idle: Duration,
    /// Set only once the body has been waited for, since most replies arrive with their head.
    silence: Option<Pin<Box<Sleep>>>,
    is_waiting: bool,
    _slot: PoolSlot,
}

impl Download {
    pub fn new(headers: &mut HeaderMap, body: Incoming, slot: PoolSlot, idle: Duration) -> Self {
        let is_zipped = headers
            .get(header::CONTENT_ENCODING)
            .is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"gzip"));
        let unzip = is_zipped.then(|| {
            headers.remove(header::CONTENT_ENCODING);
            Box::new(MultiGzDecoder::new(Vec::new()))
        });
        Self { body, unzip, idle, silence: None, is_waiting: false, _slot: slot }
    }

    /// The next bytes; `None` at the end.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, GatewayError>> {
        loop {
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
            if let Ok(chunk) = frame.into_data() {
                return Poll::Ready(self.unzipped(chunk).map(Some));
            }
        }
    }

    pub async fn whole(mut self) -> Result<Bytes, GatewayError> {
        let (mut chunks, mut length, mut charge) = (Vec::new(), 0, Charge::default());
        while let Some(chunk) = poll_fn(|cx| self.poll_chunk(cx)).await? {
            length += chunk.len();
            within_limit(length)?;
            // A reply is paid for, so it is never shed. It makes new requests wait instead.
            charge.grow_to(length);
            chunks.push(chunk);
        }
        Ok(charge.tie(if chunks.len() == 1 { chunks.swap_remove(0) } else { chunks.concat().into() }))
    }

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let silence = self.silence.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.idle)));
        if !std::mem::replace(&mut self.is_waiting, true) {
            silence.as_mut().reset(Instant::now() + self.idle);
        }
        silence.as_mut().poll(cx)
    }

    fn unzipped(&mut self, chunk: Bytes) -> Result<Bytes, GatewayError> {
        let Some(unzip) = &mut self.unzip else { return Ok(chunk) };
        for piece in chunk.chunks(4096) {
            let written = unzip.write_all(piece).and_then(|()| unzip.flush());
            written.map_err(|error| transport_error("the provider's gzip is damaged", &error))?;
            within_limit(unzip.get_ref().len())?;
        }
        Ok(std::mem::take(unzip.get_mut()).into())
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
