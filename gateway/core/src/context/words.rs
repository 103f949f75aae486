//! Text scans that all stages share: splitting into segments, and finding names.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::LazyLock;

use foldhash::quality::RandomState;

/// Only the equality of these hashes is used, so no result depends on the seed.
pub fn hash(text: &str) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    HASHER.hash_one(text)
}

/// What a segment's words say about it.
#[derive(Clone, Copy, Default)]
pub struct Cues {
    pub literals: usize,
    pub names_error: bool,
    /// It states a finding or a decision.
    pub concludes: bool,
}

const LOWER: u8 = 1;
const UPPER: u8 = 2;
const DIGIT: u8 = 4;
const UNDERSCORE: u8 = 8;
/// Makes a word a path, an address or a dotted name.
const JOINER: u8 = 16;
const DASH: u8 = 32;

static CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 128 {
        classes[byte as usize] = match byte {
            b'a'..=b'z' => LOWER,
            b'A'..=b'Z' => UPPER,
            b'0'..=b'9' => DIGIT,
            b'_' => UNDERSCORE,
            b'.' | b'/' | b'@' => JOINER,
            b'-' | b'#' => DASH,
            _ => 0,
        };
        byte += 1u8;
    }
    classes
};

fn class(byte: u8) -> u8 {
    CLASSES[usize::from(byte)]
}

/// Passes `found` each literal: an id, path, code name or figure, which a model cannot guess.
#[inline(always)]
pub fn scan(text: &str, mut found: impl FnMut(Range<usize>)) -> Cues {
    let (bytes, mut cues, mut at) = (text.as_bytes(), Cues::default(), 0);
    let is_edge = |byte: u8| class(byte) & !(JOINER | DASH) != 0;
    while let Some(gap) = bytes[at..].iter().position(|&byte| is_edge(byte)) {
        let (start, mut seen) = (at + gap, 0);
        let before = if gap > 0 { bytes[start - 1] } else { b' ' };
        // In JSON that is quoted as text, the letters of an escape belong to no word.
        if before == b'\\' && matches!(bytes[start], b'n' | b't' | b'r' | b'u') {
            at = bytes.len().min(start + if bytes[start] == b'u' { 5 } else { 1 });
            continue;
        }
        at = start;
        while let Some(class) = bytes.get(at).map(|&byte| class(byte)).filter(|&class| class != 0) {
            seen |= class;
            at += 1;
        }
        let mut word = &bytes[start..at];
        if !is_edge(bytes[at - 1]) {
            word = &word[..=word.iter().rposition(|&byte| is_edge(byte)).unwrap_or(0)];
            seen = word.iter().fold(0, |seen, &byte| seen | class(byte));
        }
        let is_price = before == b'$' && seen & DIGIT != 0;
        if word.len() < 5 && !is_price {
            continue;
        }
        if seen & !(LOWER | UPPER) == 0 {
            note_cue(word, &mut cues);
        }
        let is_camel = || word.windows(2).any(|pair| class(pair[0]) == LOWER && class(pair[1]) == UPPER);
        if seen & (DIGIT | UNDERSCORE | JOINER) != 0
            || (seen == UPPER && word.len() == 6)
            || (seen & UPPER != 0 && is_camel())
        {
            cues.literals += 1;
            // A path keeps its leading slash, and an amount its currency sign.
            found(start - usize::from(matches!(before, b'/' | b'$' | b'#' | b'.'))..start + word.len());
        }
    }
    cues
}

/// This and [`scan`] are inlined, so that a caller who ignores the cues does not pay for them.
#[inline(always)]
fn note_cue(word: &[u8], cues: &mut Cues) {
    cues.names_error |= word.ends_with(b"Error") || word.ends_with(b"Exception");
    let Some(stem) = word.first_chunk::<5>() else { return };
    match &stem.map(|byte| byte | 0x20) {
        b"error" | b"faile" | b"failu" | b"fails" | b"fatal" | b"panic" | b"denie" | b"refus" => {
            cues.names_error = true;
        }
        b"found" | b"becau" | b"cause" | b"fixed" | b"confi" | b"decid" | b"concl" | b"there"
            if !matches!(&word[1..], b"here") && !word[1..].starts_with(b"onfig") =>
        {
            cues.concludes = true;
        }
        _ => {}
    }
}

/// The lines of `text` that are not blank, with those over `max_bytes` bytes split at a sentence's or a word's end.
pub fn segments(text: &str, max_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at, mut line_end) = (text.as_bytes(), 0, 0);
    std::iter::from_fn(move || {
        while at < bytes.len() {
            if at >= line_end {
                line_end = memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |length| at + length + 1);
            }
            let start = at;
            at = if line_end - at > max_bytes {
                at + first_break(&text[at..line_end], max_bytes)
            } else {
                line_end
            };
            let length = bytes[start..at].trim_ascii_end().len();
            if length > 0 {
                return Some(start..start + length);
            }
        }
        None
    })
}

fn first_break(line: &str, max_bytes: usize) -> usize {
    let (bytes, end) = (line.as_bytes(), line.ceil_char_boundary(max_bytes));
    let ends_sentence = |&at: &usize| match bytes[at - 1] {
        b' ' => matches!(bytes[at - 2], b'.' | b'!' | b'?' | b';'),
        0x80.. => ["。", "！", "？", "；"].iter().any(|stop| bytes[..at].ends_with(stop.as_bytes())),
        _ => false,
    };
    let after_space = || memchr::memrchr(b' ', &bytes[max_bytes / 2..end]).map(|at| max_bytes / 2 + at + 1);
    // A path or a link is useless when cut, so it may run over the limit.
    let after_word = || {
        let overrun = bytes[end..].iter().take(max_bytes).take_while(|&&byte| class(byte) != 0).count();
        end + overrun
    };
    (max_bytes / 4..=end).find(ends_sentence).or_else(after_space).unwrap_or_else(after_word)
}

/// The start of `text` within `bytes`, ending with a whole word where one is near.
pub fn head(text: &str, bytes: usize) -> &str {
    if text.len() <= bytes {
        return text;
    }
    let start = &text[..text.floor_char_boundary(bytes)];
    start.rfind([' ', '\n']).filter(|&space| space >= bytes / 2).map_or(start, |space| &start[..space])
}

/// Returns [`head`], with an ellipsis if it was cut.
pub fn clip(text: &str, bytes: usize) -> String {
    let start = head(text, bytes);
    [start, if start.len() < text.len() { "…" } else { "" }].concat()
}

/// About `bytes` of `text` on one line, with each run of white space as one space and no control codes.
pub fn one_line(text: &str, bytes: usize) -> String {
    let mut line = String::with_capacity(bytes.min(text.len()) + 4);
    for word in text.split_whitespace() {
        line.extend((!line.is_empty()).then_some(' '));
        let word = &word[..word.ceil_char_boundary(bytes + 1)];
        if word.contains(char::is_control) {
            line.extend(without_colour(word).filter(|c| !c.is_control()));
        } else {
            line.push_str(word);
        }
        if line.len() > bytes {
            return clip(&line, bytes);
        }
    }
    line
}

fn without_colour(text: &str) -> impl Iterator<Item = char> {
    let mut pieces = text.split("\u{1b}[");
    let first = pieces.next();
    let rest = pieces.map(|piece| {
        let command = piece.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, ';' | '?'));
        command.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(command)
    });
    first.into_iter().chain(rest).flat_map(str::chars)
}

/// Returns the start and the end of `text`, or all of it if it has at most `bytes`.
pub fn ends(text: &str, bytes: usize) -> [&str; 2] {
    if text.len() <= bytes {
        return [text, ""];
    }
    [&text[..text.floor_char_boundary(bytes / 2)], &text[text.ceil_char_boundary(text.len() - bytes / 2)..]]
}

/// The number that a tool put before a line of a file, and the rest of the line.
fn split_line_number(line: &str) -> Option<(usize, &str)> {
    let line = line.trim_ascii_start();
    let (digits, rest) = line.split_at(line.bytes().take_while(u8::is_ascii_digit).count());
    let rest = rest.strip_prefix(['\t', '→', ':', '|']).or(rest.is_empty().then_some(rest))?;
    Some((digits.parse::<u32>().ok()? as usize, rest))
}

pub fn line_number(line: &str) -> Option<usize> {
    split_line_number(line).map(|(number, _)| number)
}

pub fn without_line_number(line: &str) -> &str {
    split_line_number(line).map_or(line, |(_, rest)| rest)
}

/// Yields each offset of `phrase` in `text`. It needs no set-up, unlike `str::find`, and suits a short, fixed phrase.
pub fn occurrences(text: &[u8], phrase: &'static str) -> impl DoubleEndedIterator<Item = usize> {
    memchr::memchr_iter(phrase.as_bytes()[0], text)
        .filter(move |&at| text[at..].starts_with(phrase.as_bytes()))
}

pub fn contains(text: impl AsRef<[u8]>, phrase: &'static str) -> bool {
    occurrences(text.as_ref(), phrase).next().is_some()
}

pub fn rfind(text: &str, phrase: &'static str) -> Option<usize> {
    occurrences(text.as_bytes(), phrase).next_back()
}

pub fn starts_with_ignoring_case(text: &str, start: &str) -> bool {
    text.as_bytes().get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start.as_bytes()))
}
