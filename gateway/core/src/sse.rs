//! Server-sent events: writes them, and cuts a stream of bytes into whole ones however it was split.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

/// A comment, which keeps a connection alive.
pub const PING: &str = ": ping\n\n";

/// An event to send. Its data is one line.
pub struct Event {
    pub name: Option<&'static str>,
    pub data: String,
}

impl Event {
    pub fn unnamed(data: String) -> Self {
        Self { name: None, data }
    }

    pub fn encode(&self) -> String {
        match self.name {
            Some(name) => ["event: ", name, "\ndata: ", &self.data, "\n\n"].concat(),
            None => ["data: ", &self.data, "\n\n"].concat(),
        }
    }
}

#[derive(Default)]
pub struct Framer {
    partial: BytesMut,
}

impl Framer {
    /// The whole events that `chunk` completes, which may be none.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        if self.partial.is_empty() && chunk.ends_with(b"\n\n") {
            return chunk;
        }
        // A blank line may have begun in the bytes before.
        let unsearched = self.partial.len().saturating_sub(2);
        self.partial.extend_from_slice(&chunk);
        let whole: usize = events(&self.partial[unsearched..]).map(<[u8]>::len).sum();
        if whole == 0 {
            return Bytes::new();
        }
        // A new buffer for the rest, so that a stream does not keep the memory of its largest event.
        let rest = BytesMut::from(&self.partial[unsearched + whole..]);
        self.partial.truncate(unsearched + whole);
        std::mem::replace(&mut self.partial, rest).freeze()
    }

    pub fn buffered(&self) -> usize {
        self.partial.len()
    }

    /// What is left when the stream ends, closed as an event.
    pub fn finish(&mut self) -> Bytes {
        if self.partial.trim_ascii().is_empty() {
            return Bytes::new();
        }
        [self.partial.split().trim_ascii_end(), b"\n\n"].concat().into()
    }
}

/// Each whole event in `bytes`, with the blank line that ends it.
pub fn events(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = memchr::memchr2_iter(b'\n', b'\r', bytes).find_map(|at| match bytes[at..] {
            [b'\n' | b'\r', b'\r', b'\n', ..] => Some(at + 3),
            [b'\n', b'\n' | b'\r', ..] | [b'\r', b'\r', ..] => Some(at + 2),
            _ => None,
        })?;
        bytes.split_off(..end)
    })
}

/// An event's data; `None` for a comment or an event without any.
pub fn data(event: &[u8]) -> Option<Cow<'_, [u8]>> {
    let event = event.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(event);
    let mut start = 0;
    let lines = memchr::memchr2_iter(b'\n', b'\r', event)
        .map(|end| &event[std::mem::replace(&mut start, end + 1)..end]);
    let values = lines
        .filter_map(|line| line.strip_prefix(b"data:"))
        .map(<[u8]>::trim_ascii)
        .filter(|value| !value.is_empty());
    values.map(Cow::Borrowed).reduce(|mut joined, value| {
        joined.to_mut().push(b'\n');
        joined.to_mut().extend_from_slice(&value);
        joined
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_and_every_split_gives_the_same_data() {
        let clean = "\u{feff}data: é\n\n: ping\n\nevent: x\ndata:a\ndata: b\n\n\ndata: last";
        for line_end in ["\n", "\r\n", "\r"] {
            let stream = clean.replace('\n', line_end);
            for size in 1..=stream.len() {
                let mut framer = Framer::default();
                let mut runs: Vec<_> =
                    stream.as_bytes().chunks(size).map(|piece| framer.push(piece.to_vec().into())).collect();
                runs.push(framer.finish());
                let found: Vec<_> = runs.iter().flat_map(|run| events(run)).filter_map(data).collect();
                assert_eq!(
                    found,
                    ["é", "a\nb", "last"].map(str::as_bytes),
                    "{line_end:?} in pieces of {size}"
                );
            }
        }
    }
}
