//! A checked JSON text with holes in it. Another text that differs only in those holes is known to be
//! JSON, and to say the same elsewhere, at the cost of comparing bytes.

use std::ops::Range;

use super::Json;
use super::scan::{Scanner, check_utf8};

pub struct Stencil {
    text: Vec<u8>,
    /// Each is a string or a number, in order.
    holes: Vec<Range<usize>>,
    /// The start of the hole whose value is wanted.
    wanted: usize,
}

impl Stencil {
    /// `text` is checked JSON, and the holes are the spans of different strings or numbers in it.
    pub fn new(text: &[u8], wanted: Range<usize>, ignored: impl Iterator<Item = Range<usize>>) -> Self {
        let mut holes: Vec<_> = ignored.chain([wanted.clone()]).collect();
        holes.sort_unstable_by_key(|hole| hole.start);
        Self { text: text.to_vec(), holes, wanted: wanted.start }
    }

    /// Returns what `other` has in the wanted hole, if it fits: a string for a string, and a number for a number.
    pub fn fit<'a>(&self, other: &'a [u8]) -> Option<Json<'a>> {
        let (mut rest, mut at, mut found) = (other, 0, None);
        for hole in &self.holes {
            rest = rest.strip_prefix(&self.text[at..hole.start])?;
            let mut scanner = Scanner::new(rest);
            match (self.text[hole.start], rest.first()?) {
                (b'"', b'"') => scanner.string().ok()?,
                (b'"', _) => return None,
                _ => scanner.number().ok()?,
            }
            let value = rest.split_off(..scanner.at)?;
            check_utf8(value, 0).ok()?;
            if hole.start == self.wanted {
                found = Some(Json(value));
            }
            at = hole.end;
        }
        found.filter(|_| *rest == self.text[at..])
    }
}
