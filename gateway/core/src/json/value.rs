//! A borrowed view of one JSON value that has already been checked.

use std::borrow::Cow;
use std::ops::Range;

use wide::u8x16;

use super::scan::{JsonError, Scanner, check_utf8, plain_run, run_until};

/// Looking inside a value scans it again, so take all that you need in one [`Json::pick`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(pub(super) &'a [u8]);

impl Default for Json<'_> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<'a> Json<'a> {
    /// What a missing field reads as.
    pub const NULL: Self = Self(b"null");
    pub const EMPTY_OBJECT: Self = Self(b"{}");

    pub fn parse(bytes: &'a [u8]) -> Result<Self, JsonError> {
        let mut scanner = Scanner::new(bytes);
        scanner.value(0)?;
        scanner.finish()?;
        check_utf8(bytes, 0)?;
        Ok(Self(bytes.trim_ascii()))
    }

    /// [`Json::parse`] and [`Json::pick`] in one pass; `None` unless `bytes` is an object.
    pub fn parse_object<const N: usize>(bytes: &'a [u8], names: [&str; N]) -> Option<(Self, [Self; N])> {
        let (mut scanner, mut found) = (Scanner::new(bytes), [Self::NULL; N]);
        scanner.peek().filter(|first| *first == b'{')?;
        let fields = scanner.each_member(b'}', |scanner| {
            let (name, start) = (Self(&bytes[scanner.name()?]), scanner.at);
            scanner.value(1)?;
            if let Some(index) = names.iter().position(|wanted| name.is(wanted)) {
                found[index] = Self(bytes[start..scanner.at].trim_ascii_start());
            }
            Ok(())
        });
        fields.and_then(|()| scanner.finish()).and_then(|()| check_utf8(bytes, 0)).ok()?;
        Some((Self(bytes.trim_ascii()), found))
    }

    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    /// Returns where this value stands in `bytes`, if it was borrowed from them.
    pub fn span_in(self, bytes: &[u8]) -> Option<Range<usize>> {
        let start = bytes.element_offset(self.0.first()?)?;
        Some(start..start + self.0.len())
    }

    /// The value's own JSON text.
    pub fn source(self) -> &'a str {
        simdutf8::basic::from_utf8(self.0).unwrap_or_default()
    }

    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    pub fn is_true(self) -> bool {
        self.0 == b"true"
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    /// Whether this is a string that is not empty.
    pub fn has_text(self) -> bool {
        self.is_string() && self.0.len() > 2
    }

    pub fn is_number(self) -> bool {
        matches!(self.0, [b'-' | b'0'..=b'9', ..])
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with(b"[")
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    /// `None` in place of null.
    pub fn present(self) -> Option<Self> {
        (!self.is_null()).then_some(self)
    }

    /// A whole number that is not negative, however it is spelled: `400`, `400.0` or `4e2`.
    pub fn as_u64(self) -> Option<u64> {
        if !self.is_number() {
            return None;
        }
        let add_digit =
            |sum: u64, byte: &u8| sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into());
        let spelled_as_float = || self.source().parse().ok().filter(|n: &f64| *n >= 0.0 && n.fract() == 0.0);
        self.0.iter().try_fold(0, add_digit).or_else(|| spelled_as_float().map(|n| n as u64))
    }

    /// A string's text. A lone surrogate reads as U+FFFD.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let inner = self.source().strip_prefix('"')?.strip_suffix('"')?;
        Some(if inner.contains('\\') { Cow::Owned(unescape(inner)) } else { Cow::Borrowed(inner) })
    }

    /// A string's text, or any other value's JSON.
    pub fn text_or_source(self) -> Cow<'a, str> {
        self.text().unwrap_or_else(|| self.source().into())
    }

    /// A string as it is spelled between its quotes; empty for any other value. Spellings can be joined
    /// without decoding them, which keeps even half of a surrogate pair.
    pub fn spelling(self) -> &'a str {
        self.source().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default()
    }

    /// A string's spelling, or the spelling of a string that holds any other value's JSON.
    pub fn as_spelled_string(self) -> Cow<'a, str> {
        if self.is_string() { self.spelling().into() } else { super::escape(self.source()).into() }
    }

    /// Whether this is the string `text`.
    #[inline]
    pub fn is(self, text: &str) -> bool {
        // The first letter decides most comparisons, so only this part is inlined.
        self.0
            .get(1)
            .is_some_and(|first| *first == b'\\' || text.as_bytes().first().is_none_or(|it| it == first))
            && self.spells(text)
    }

    fn spells(self, text: &str) -> bool {
        match self.0 {
            [b'"', inner @ .., b'"'] if inner.len() <= text.len() => inner == text.as_bytes(),
            [b'"', inner @ .., b'"'] => inner.contains(&b'\\') && self.text().is_some_and(|own| own == text),
            _ => false,
        }
    }

    /// An array's items; none for any other value.
    #[inline]
    pub fn items(self) -> impl Iterator<Item = Json<'a>> + use<'a> {
        let mut rest = if self.is_array() { &self.0[1..] } else { &[] };
        std::iter::from_fn(move || next_value(&mut rest))
    }

    /// An object's names and values, in order; none for any other value.
    #[inline]
    pub fn fields(self) -> impl Iterator<Item = (Json<'a>, Json<'a>)> + use<'a> {
        let mut rest = if self.is_object() { &self.0[1..] } else { &[] };
        std::iter::from_fn(move || Some((next_value(&mut rest)?, next_value(&mut rest)?)))
    }

    /// The named fields, null where missing. Of a repeated name the last counts, as at providers.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Json<'a>; N] {
        let mut found = [Self::NULL; N];
        if !self.is_object() {
            return found;
        }
        for (name, value) in self.fields() {
            if let Some(index) = names.iter().position(|wanted| name.is(wanted)) {
                found[index] = value;
            }
        }
        found
    }

    pub fn get(self, name: &str) -> Json<'a> {
        self.pick([name])[0]
    }
}

/// Takes the next value off the inside of a checked container.
fn next_value<'a>(rest: &mut &'a [u8]) -> Option<Json<'a>> {
    let start = rest.iter().position(|byte| !matches!(byte, b' ' | b'\n' | b'\r' | b'\t' | b',' | b':'))?;
    let bytes = &rest[start..];
    let length = match bytes[0] {
        b']' | b'}' => return None,
        b'"' => string_end(bytes, 0),
        b'[' | b'{' => container_end(bytes),
        _ => {
            bytes.iter().position(|byte| matches!(byte, b',' | b']' | b'}') || byte.is_ascii_whitespace())?
        }
    };
    let (value, after) = bytes.split_at(length);
    *rest = after;
    Some(Json(value))
}

/// The string ends at the first quote that follows an even number of backslashes.
#[inline]
fn string_end(bytes: &[u8], start: usize) -> usize {
    let mut at = start;
    loop {
        at += 1 + run_until(&bytes[at + 1..], |block| block.simd_eq(u8x16::splat(b'"')));
        if bytes[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0 {
            return at + 1;
        }
    }
}

/// Counts the objects in checked JSON, at every depth.
pub(super) fn count_objects(bytes: &[u8]) -> usize {
    let (mut at, mut objects) = (0, 0);
    while let Some(&byte) = bytes.get(at) {
        objects += usize::from(byte == b'{');
        at = if byte == b'"' { string_end(bytes, at) } else { at + 1 };
    }
    objects
}

fn container_end(bytes: &[u8]) -> usize {
    let (mut at, mut depth) = (0, 0);
    loop {
        match bytes[at] {
            b'"' => at = string_end(bytes, at) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => return at + 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}

/// Returns the text that a [`Json::spelling`] stands for.
pub fn unescape(mut rest: &str) -> String {
    let mut text = String::with_capacity(rest.len());
    loop {
        let (plain, escape) = rest.split_at(plain_run(rest.as_bytes()));
        text.push_str(plain);
        let (decoded, length) = match escape.as_bytes().get(1) {
            None => return text,
            Some(b'u') => unicode_escape(escape),
            Some(b'n') => ('\n', 2),
            Some(b't') => ('\t', 2),
            Some(b'r') => ('\r', 2),
            Some(b'b') => ('\u{8}', 2),
            Some(b'f') => ('\u{c}', 2),
            Some(&itself) => (char::from(itself), 2),
        };
        text.push(decoded);
        rest = &escape[length..];
    }
}

fn unicode_escape(escape: &str) -> (char, usize) {
    let unit = |at: usize| u16::from_str_radix(escape.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    match char::decode_utf16([unit(0), unit(6)].into_iter().flatten()).next() {
        Some(Ok(decoded)) => (decoded, 6 * decoded.len_utf16()),
        _ => (char::REPLACEMENT_CHARACTER, 6),
    }
}
