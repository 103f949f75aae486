//! A changed body as slices of the received one and a few new pieces.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};

use super::Document;

/// Below this, copying a piece costs less than writing it on its own.
const MIN_SHARED_BYTES: usize = 8 * 1024;

/// Bytes in pieces, which is also an HTTP body.
#[derive(Clone, Debug, Default)]
pub struct Spliced {
    pieces: VecDeque<Bytes>,
    tail: BytesMut,
}

impl Spliced {
    /// Makes room for pieces of these lengths, each with one byte after it.
    pub fn reserve(&mut self, lengths: impl Iterator<Item = usize>) {
        self.tail.reserve(
            lengths.map(|length| 1 + if length < MIN_SHARED_BYTES { length } else { 0 }).sum::<usize>() + 1,
        );
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    pub fn share(&mut self, source: &Bytes, span: Range<usize>) {
        if span.len() < MIN_SHARED_BYTES {
            return self.write(&source[span]);
        }
        self.flush_tail();
        self.pieces.push_back(source.slice(span));
    }

    pub fn append(&mut self, mut other: Self) {
        if other.tail.len() >= MIN_SHARED_BYTES {
            other.flush_tail();
        }
        other.pieces.iter().for_each(|piece| self.share(piece, 0..piece.len()));
        self.write(&other.tail);
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.pieces.iter().map(|piece| &piece[..]).chain([&self.tail[..]]).collect::<Vec<_>>().concat()
    }

    fn flush_tail(&mut self) {
        if !self.tail.is_empty() {
            self.pieces.push_back(self.tail.split().freeze());
        }
    }
}

impl<T: Into<Bytes>> From<T> for Spliced {
    fn from(whole: T) -> Self {
        Self { pieces: [whole.into()].into(), tail: BytesMut::new() }
    }
}

impl Body for Spliced {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.flush_tail();
        Poll::Ready(self.pieces.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty() && self.tail.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact((self.pieces.iter().map(Bytes::len).sum::<usize>() + self.tail.len()) as u64)
    }
}

/// New values for some top-level fields of a document, each set at most once.
pub struct Patch<'a> {
    document: &'a Document,
    changes: Vec<(Range<usize>, Spliced)>,
}

impl<'a> Patch<'a> {
    pub fn of(document: &'a Document) -> Self {
        Self { document, changes: Vec::new() }
    }

    pub fn document(&self) -> &'a Document {
        self.document
    }

    /// Replaces the field's value where it stands, or adds the field after the last one.
    pub fn set(&mut self, name: &'static str, json: impl Into<Spliced>) {
        if let Some(span) = self.document.span_of(name) {
            self.changes.push((span, json.into()));
        } else if let Some(end) = self.document.end_of_fields() {
            let mut field = Spliced::default();
            field.tail.reserve(64);
            [",\"", name, "\":"].iter().for_each(|piece| field.write(piece.as_bytes()));
            field.append(json.into());
            self.changes.push((end..end, field));
        }
    }

    pub fn apply(mut self) -> Spliced {
        let source = self.document.bytes();
        if self.changes.is_empty() {
            return source.clone().into();
        }
        self.changes.sort_by_key(|(span, _)| span.start);
        let (mut body, mut at) = (Spliced::default(), 0);
        if source.len() < MIN_SHARED_BYTES {
            body.tail.reserve(source.len() + 64 * self.changes.len());
        }
        for (span, json) in self.changes {
            body.share(source, at..span.start);
            body.append(json);
            at = span.end;
        }
        body.share(source, at..source.len());
        body
    }
}
