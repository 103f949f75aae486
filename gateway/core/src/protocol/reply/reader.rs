//! Runs a protocol's decoder. Most events of a stream differ from the one before only in their text,
//! and those are never parsed.

use super::{DeltaKind, EventSink, ReplyDecoder, ReplyEvent, Verdict};
use crate::json::{Json, Stencil};

const MAX_STENCIL_BYTES: usize = 1024;
/// Fields that change with each event, and that no decoder reads.
const UNREAD_FIELDS: [&str; 2] = ["obfuscation", "sequence_number"];

pub struct ReplyReader {
    pub decoder: Box<dyn ReplyDecoder>,
    is_metering: bool,
    /// The shape of the last event, if it held one delta and nothing else.
    last_delta: Option<(Stencil, DeltaKind)>,
}

impl ReplyReader {
    pub fn new(decoder: Box<dyn ReplyDecoder>) -> Self {
        Self { decoder, is_metering: false, last_delta: None }
    }

    pub fn for_metering(decoder: Box<dyn ReplyDecoder>) -> Self {
        Self { is_metering: true, ..Self::new(decoder) }
    }

    pub fn whole(&mut self, body: &[u8], mut consume: impl FnMut(ReplyEvent<'_>)) -> Verdict {
        let mut out = EventSink { is_whole: true, is_metering: self.is_metering, consume: &mut consume };
        self.decoder.decode(body, &mut out)
    }

    /// Reads the data of one event of a stream.
    pub fn event(&mut self, data: &[u8], mut consume: impl FnMut(ReplyEvent<'_>)) -> Verdict {
        if let Some((stencil, kind)) = &self.last_delta
            && let Some(piece) = stencil.fit(data)
        {
            if piece.has_text() {
                consume(ReplyEvent::Delta(*kind, piece));
            }
            return Verdict::Relay;
        }
        let (mut events, mut delta) = (0, None);
        let mut watch = |event: ReplyEvent<'_>| {
            // Chat repeats the tier in every chunk.
            events += usize::from(!matches!(event, ReplyEvent::ServiceTier(_) | ReplyEvent::Start { .. }));
            if let ReplyEvent::Delta(kind, piece) = event {
                delta = piece.span_in(data).filter(|_| piece.is_string()).map(|span| (span, kind));
            }
            consume(event);
        };
        let mut out = EventSink { is_whole: false, is_metering: self.is_metering, consume: &mut watch };
        let verdict = self.decoder.decode(data, &mut out);
        let may_repeat = events == 1 && verdict == Verdict::Relay && data.len() <= MAX_STENCIL_BYTES;
        self.last_delta = delta.filter(|_| may_repeat).and_then(|(span, kind)| {
            let (_, unread) = Json::parse_object(data, UNREAD_FIELDS)?;
            let unread = unread.into_iter().filter(|value| value.is_string() || value.is_number());
            Some((Stencil::new(data, span, unread.filter_map(|value| value.span_in(data))), kind))
        });
        verdict
    }
}
