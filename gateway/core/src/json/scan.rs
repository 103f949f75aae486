//! Checks JSON and finds where values end, without building anything.
//!
//! It differs from `serde_json` where providers do: a lone surrogate escape is valid.

use std::fmt;

use wide::u8x16;

pub const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JsonError {
    pub at: usize,
    pub cause: &'static str,
}

impl fmt::Display for JsonError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at byte {}", self.cause, self.at)
    }
}

impl std::error::Error for JsonError {}

pub(super) struct Scanner<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    pub fn fail<T>(&self, cause: &'static str) -> Result<T, JsonError> {
        let cause = if self.at >= self.bytes.len() { "the JSON ends too early" } else { cause };
        Err(JsonError { at: self.at, cause })
    }

    /// Moves to the next byte that is not white space, and returns it.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.bytes.get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                byte => return byte.copied(),
            }
        }
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    pub fn finish(&mut self) -> Result<(), JsonError> {
        self.peek().map_or(Ok(()), |_| self.fail("text follows the JSON"))
    }

    /// Skips one value, which is inside `depth` containers.
    pub fn value(&mut self, depth: usize) -> Result<(), JsonError> {
        match self.peek() {
            Some(b'"') => self.string(),
            Some(b'{' | b'[') if depth >= MAX_DEPTH => self.fail("the JSON nests deeper than 128"),
            Some(b'{') => self.each_member(b'}', |scanner| {
                scanner.name()?;
                scanner.value(depth + 1)
            }),
            Some(b'[') => self.each_member(b']', |scanner| scanner.value(depth + 1)),
            Some(b't') => self.word(b"true"),
            Some(b'f') => self.word(b"false"),
            Some(b'n') => self.word(b"null"),
            _ => self.number(),
        }
    }

    /// Moves from an opening bracket to `close`, and calls `member` to skip each member.
    #[inline]
    pub fn each_member(
        &mut self,
        close: u8,
        mut member: impl FnMut(&mut Self) -> Result<(), JsonError>,
    ) -> Result<(), JsonError> {
        self.at += 1;
        if self.eat(close) {
            return Ok(());
        }
        loop {
            member(self)?;
            if self.eat(close) {
                return Ok(());
            }
            if !self.eat(b',') {
                return self.fail("expected a comma or a closing bracket");
            }
        }
    }

    /// Skips a field's name and colon, and returns where the quoted name stands.
    #[inline]
    pub fn name(&mut self) -> Result<std::ops::Range<usize>, JsonError> {
        if self.peek() != Some(b'"') {
            return self.fail("expected a field name");
        }
        let start = self.at;
        self.string()?;
        let name = start..self.at;
        if self.eat(b':') { Ok(name) } else { self.fail("expected a colon") }
    }

    pub fn string(&mut self) -> Result<(), JsonError> {
        self.at += 1;
        loop {
            self.at += plain_run(&self.bytes[self.at..]);
            self.at += match self.bytes[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                [b'\\', ..] => return self.fail("a string holds an unknown escape"),
                _ => return self.fail("a string holds an unescaped control character"),
            };
        }
        self.at += 1;
        Ok(())
    }

    fn word(&mut self, word: &[u8]) -> Result<(), JsonError> {
        if !self.bytes[self.at..].starts_with(word) {
            return self.fail("expected a JSON value");
        }
        self.at += word.len();
        Ok(())
    }

    pub fn number(&mut self) -> Result<(), JsonError> {
        self.take(b"-");
        if !self.take(b"0") {
            self.digits("expected a JSON value")?;
        }
        if self.take(b".") {
            self.digits("expected a digit")?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.digits("expected a digit")?;
        }
        Ok(())
    }

    fn take(&mut self, one_of: &[u8]) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| one_of.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn digits(&mut self, otherwise: &'static str) -> Result<(), JsonError> {
        let run = self.bytes[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += run;
        if run == 0 { self.fail(otherwise) } else { Ok(()) }
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline]
pub(super) fn plain_run(bytes: &[u8]) -> usize {
    run_until(bytes, |block| {
        let controls = block.min(u8x16::splat(0x1f)).simd_eq(block);
        controls | block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\'))
    })
}

/// How many bytes come before the first that `stops` marks, 16 at a time.
#[inline]
pub(super) fn run_until(bytes: &[u8], stops: impl Fn(u8x16) -> u8x16) -> usize {
    let (blocks, tail) = bytes.as_chunks::<16>();
    for (index, block) in blocks.iter().enumerate() {
        if let stops @ 1.. = stops(u8x16::from_array(*block)).to_bitmask() {
            return index * 16 + stops.trailing_zeros() as usize;
        }
    }
    blocks.len() * 16 + tail.iter().take_while(|&&byte| stops(u8x16::splat(byte)).to_bitmask() == 0).count()
}

pub(super) fn check_utf8(bytes: &[u8], offset: usize) -> Result<(), JsonError> {
    match simdutf8::compat::from_utf8(bytes) {
        Ok(_) => Ok(()),
        Err(error) => Err(JsonError { at: offset + error.valid_up_to(), cause: "the text is not UTF-8" }),
    }
}

pub fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text)
}
