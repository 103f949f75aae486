//! Splits text into the pieces that no token crosses, as each encoding's regular expression does.

use super::layout::class::{LETTER, LOWER, NEWLINE, NUMBER, SPACE, SYMBOL, UPPER};

static CLASSES: &[u8; char::MAX as usize + 1] = include_bytes!(concat!(env!("OUT_DIR"), "/classes"));

/// Returns the end of the `o200k_base` piece that starts at `start`.
#[inline(always)]
pub fn o200k_end(text: &str, start: usize) -> usize {
    let (first, second) = class_at(text, start);
    if first & (UPPER | LOWER) != 0 {
        return cased_word_end(text, start);
    }
    if first & NUMBER != 0 {
        return number_end(text, second);
    }
    let next = class_at(text, second).0;
    if first & NEWLINE == 0 && next & (UPPER | LOWER) != 0 {
        return cased_word_end(text, second);
    }
    if first & SYMBOL != 0 || (text.as_bytes()[start] == b' ' && next & SYMBOL != 0) {
        return symbols_end(text, second, b"\r\n/");
    }
    space_piece_end(text, start, run_end(text, second, SPACE))
}

/// Returns the end of the `cl100k_base` piece that starts at `start`.
#[inline(always)]
pub fn cl100k_end(text: &str, start: usize) -> usize {
    if let Some(end) = contraction_end(text, start) {
        return end;
    }
    let (first, second) = class_at(text, start);
    if first & NUMBER != 0 {
        return number_end(text, second);
    }
    let next = class_at(text, second).0;
    if first & LETTER != 0 || (first & NEWLINE == 0 && next & LETTER != 0) {
        return run_end(text, second, LETTER);
    }
    if first & SYMBOL != 0 || (text.as_bytes()[start] == b' ' && next & SYMBOL != 0) {
        return symbols_end(text, second, b"\r\n");
    }
    let end = run_end(text, second, SPACE);
    if end == text.len() { end } else { space_piece_end(text, start, end) }
}

/// A word is upper-case letters, then lower-case letters, then a contraction.
#[inline(always)]
fn cased_word_end(text: &str, start: usize) -> usize {
    let (mut at, mut last_caseless) = (start, None);
    let end = loop {
        let (class, next) = class_at(text, at);
        if class & UPPER == 0 {
            break if class & LOWER != 0 { run_end(text, next, LOWER) } else { last_caseless.unwrap_or(at) };
        }
        if class & LOWER != 0 {
            last_caseless = Some(next);
        }
        at = next;
    };
    contraction_end(text, end).unwrap_or(end)
}

#[inline(always)]
fn contraction_end(text: &str, start: usize) -> Option<usize> {
    let rest = text.as_bytes()[start..].strip_prefix(b"'")?;
    let letter = |at: usize| rest.get(at).map_or(0, u8::to_ascii_lowercase);
    match [letter(0), letter(1)] {
        [b's' | b't' | b'm' | b'd', _] => Some(start + 2),
        // The last is "ſ", which matches "s" when case is ignored.
        [b'r' | b'v', b'e'] | [b'l', b'l'] | [0xC5, 0xBF] => Some(start + 3),
        _ => None,
    }
}

/// Digits are grouped in threes. `second` is the offset after the first digit.
#[inline(always)]
fn number_end(text: &str, second: usize) -> usize {
    let digit = |at| Some(class_at(text, at)).filter(|(class, _)| class & NUMBER != 0).map(|(_, next)| next);
    digit(second).map_or(second, |third| digit(third).unwrap_or(third))
}

#[inline(always)]
fn symbols_end(text: &str, from: usize, trailers: &[u8]) -> usize {
    let end = run_end(text, from, SYMBOL);
    end + text.as_bytes()[end..].iter().take_while(|byte| trailers.iter().any(|own| own == *byte)).count()
}

/// White space ends at its last line break, or else leaves its last character to what follows.
#[inline(always)]
fn space_piece_end(text: &str, start: usize, end: usize) -> usize {
    if let Some(at) = text.as_bytes()[start..end].iter().rposition(|byte| matches!(byte, b'\r' | b'\n')) {
        return start + at + 1;
    }
    let last = text.floor_char_boundary(end - 1);
    if end == text.len() || last == start { end } else { last }
}

#[inline(always)]
fn run_end(text: &str, mut at: usize, wanted: u8) -> usize {
    loop {
        let (class, next) = class_at(text, at);
        if class & wanted == 0 {
            return at;
        }
        at = next;
    }
}

/// Returns the class of the character at `at`, and the next one's offset. The end of the text has no class.
#[inline(always)]
fn class_at(text: &str, at: usize) -> (u8, usize) {
    match text.as_bytes().get(at) {
        Some(&byte) if byte.is_ascii() => (CLASSES[usize::from(byte)], at + 1),
        _ => wide_class_at(text, at),
    }
}

fn wide_class_at(text: &str, at: usize) -> (u8, usize) {
    text[at..].chars().next().map_or((0, at), |wide| (CLASSES[wide as usize], at + wide.len_utf8()))
}
