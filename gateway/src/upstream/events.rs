//! A provider's event stream, metered as it passes. Only whole events come out, so that an error
//! event can always follow them.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::protocol::meter::StreamState;
use orkas_gateway_core::protocol::meter::{Meter, Verdict};
use orkas_gateway_core::sse::{self, Framer};
use orkas_gateway_core::translate::ResponseTranslator;
use orkas_shared::tokens::Tokens;

use super::download::{Download, within_limit};
use crate::workers::{self, LARGE_BODY_BYTES};

/// What comes after this much, and before the answer, can only be pings.
const MAX_PREAMBLE_BYTES: usize = 1 << 20;
/// Translating an event takes about this many times its size.
const COPIES_IN_TRANSLATION: usize = 4;

pub struct Events {
    /// `None` once nothing more is to be read.
    download: Option<Download>,
    framer: Framer,
    meter: Meter,
    state: StreamState,
    has_begun: bool,
    has_preamble: bool,
    /// Read while waiting for the first good chunk, and not yet handed on.
    opening: Bytes,
    /// With the input as it was counted, for a provider that reports none.
    translation: Option<Box<(ResponseTranslator, Tokens)>>,
}

impl Events {
    pub fn new(download: Download, meter: Meter) -> Self {
        let (framer, opening) = (Framer::default(), Bytes::new());
        Self {
            download: Some(download),
            framer,
            meter,
            state: StreamState::Open,
            has_begun: false,
            has_preamble: false,
            opening,
            translation: None,
        }
    }

    /// Reads up to the first good chunk. False if the stream ended before it, as [`Self::state`] tells.
    pub async fn begin(&mut self, mut on_preamble: impl FnMut()) -> bool {
        let mut preamble = Vec::new();
        while let Some(run) = poll_fn(|cx| self.poll_next(cx)).await {
            if self.has_begun {
                self.opening = if preamble.is_empty() { run } else { [&preamble, &run[..]].concat().into() };
                break;
            }
            if self.has_preamble && preamble.len() < MAX_PREAMBLE_BYTES {
                preamble.extend_from_slice(&run);
                on_preamble();
            }
        }
        self.has_begun
    }

    /// The events that [`Self::begin`] read, until they are handed on.
    pub fn opening(&self) -> Bytes {
        self.opening.clone()
    }

    pub fn state(&self) -> &StreamState {
        &self.state
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    /// Has the events come out in the client's API.
    pub fn translate(&mut self, translator: ResponseTranslator, counted_input: Tokens) {
        self.translation = Some(Box::new((translator, counted_input)));
    }

    /// The next run of whole events.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        loop {
            let run = ready!(self.poll_untranslated(cx));
            let Some((translator, input)) = self.translation.as_deref_mut() else { return Poll::Ready(run) };
            let (mut out, usage) = (String::new(), || self.meter.usage(*input));
            if let Err(error) =
                translator.stream(run.as_deref().unwrap_or_default(), &self.state, usage, &mut out)
            {
                (self.download, self.state) = (None, StreamState::Died(error));
            }
            if !out.is_empty() || run.is_none() {
                return Poll::Ready((!out.is_empty()).then(|| out.into()));
            }
        }
    }

    fn poll_untranslated(&mut self, cx: &mut Context<'_>) -> Poll<Option<Bytes>> {
        ready!(workers::poll_move_if(self.opening.len() > LARGE_BODY_BYTES, cx));
        let mut run = std::mem::take(&mut self.opening);
        while run.is_empty() {
            let Some(download) = &mut self.download else { return Poll::Ready(None) };
            let copies = if self.translation.is_some() { COPIES_IN_TRANSLATION } else { 1 };
            ready!(download.poll_memory(cx, copies * self.framer.buffered()));
            let chunk = ready!(download.poll_chunk(cx));
            run = match within_limit(self.framer.buffered()).and(chunk) {
                Ok(Some(chunk)) => {
                    let whole = self.framer.push(chunk);
                    self.inspect(whole)
                }
                Ok(None) => self.end(
                    ErrorKind::UpstreamFailed.error("the provider's stream ended before the answer did"),
                ),
                Err(error) => self.end(error),
            };
        }
        Poll::Ready(Some(run))
    }

    fn end(&mut self, unless_complete: GatewayError) -> Bytes {
        self.download = None;
        let rest = self.framer.finish();
        let rest = self.inspect(rest);
        if matches!(self.state, StreamState::Open) {
            self.state = if self.meter.is_complete() {
                StreamState::Complete
            } else {
                StreamState::Died(unless_complete)
            };
        }
        rest
    }

    /// Shows each event to the meter, and returns those that the client is to get.
    fn inspect(&mut self, run: Bytes) -> Bytes {
        let (mut kept, mut start, mut at) = (Vec::new(), 0, 0);
        for event in sse::events(&run) {
            at += event.len();
            let Some(data) = sse::data(event) else { continue };
            let mut hide =
                || kept.extend_from_slice(&run[std::mem::replace(&mut start, at)..at - event.len()]);
            match self.meter.read_event(&data) {
                Verdict::Relay => self.has_begun = true,
                Verdict::Preamble => self.has_preamble = true,
                Verdict::Last => (self.has_begun, self.state) = (true, StreamState::Complete),
                Verdict::Hide => hide(),
                // At the end of the stream, that is an event which was cut short.
                Verdict::Unreadable if self.download.is_none() => hide(),
                Verdict::Unreadable => {}
                Verdict::Error => {
                    (self.download, self.state) = (None, StreamState::Failed(self.meter.error_reply(&data)));
                    break;
                }
            }
        }
        if start == 0 { run.slice(..at) } else { [&kept, &run[start..at]].concat().into() }
    }
}
