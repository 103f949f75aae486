//! The extractive summary: the sentences of an assistant's reasoning that say what it found and did.

use super::excerpt::excerpt;
use super::trail::TextAction;
use super::words::{clip, scan};

/// The agent's text in about `allowance` bytes, and the start of its last block of code, which may be its action.
pub fn keeping_action(text: &str, allowance: usize) -> String {
    let summary = extract(text, allowance);
    let action = missing_action(text, &summary);
    summary + &action
}

/// A reply that the person answered, in about `allowance` bytes: its opening, and then its last question with
/// what stands around it, such as the choices that it offers.
pub fn reply(text: &str, allowance: usize) -> String {
    let text = text.trim_ascii_end();
    let question = last_question(text);
    let closing_bytes = if question.is_some() { allowance * 3 / 4 } else { allowance / 2 };
    let mut start = next_sentence(text, text.len().saturating_sub(closing_bytes), closing_bytes / 2);
    if let Some(end) = question {
        let line = text[..end].rfind('\n').map_or(0, |at| at + 1);
        let sentence = text[..end].rfind(". ").map_or(0, |at| at + 2).max(line);
        start = start.min(sentence.max(text.floor_char_boundary(end.saturating_sub(allowance))));
    }
    let opening_bytes = allowance - closing_bytes;
    let opening = &text[..next_sentence(text, opening_bytes * 2 / 3, opening_bytes * 2 / 3).min(start)];
    let closing = clip(&text[start..], allowance + closing_bytes / 2);
    if opening.len() == start {
        return [opening, &closing].concat();
    }
    let action = missing_action(text, &[opening, &closing].concat());
    format!("{} […]{action}\n{closing}", opening.trim_ascii_end())
}

/// Where the last question mark stands that ends a sentence.
pub fn last_question(text: &str) -> Option<usize> {
    let ends_sentence =
        |&at: &usize| text[at + 1..].chars().next().is_none_or(|it| it.is_whitespace() || it == '*');
    memchr::memrchr_iter(b'?', text.as_bytes()).find(ends_sentence).max(text.rfind('？'))
}

/// Where the first line, sentence or word starts within `bytes` after `from`.
fn next_sentence(text: &str, from: usize, bytes: usize) -> usize {
    let from = text.ceil_char_boundary(from);
    let near = &text[from..text.ceil_char_boundary(from + bytes)];
    let after = |mark: &str| near.find(mark).map(|at| from + at + mark.len());
    if from == 0 { 0 } else { ["\n", ". ", "。", " "].into_iter().find_map(after).unwrap_or(from) }
}

fn missing_action(text: &str, kept: &str) -> String {
    let line =
        TextAction::find(text).and_then(|action| action.input.lines().find(|line| !line.trim().is_empty()));
    let line = line.map(|line| clip(line.trim(), 160)).filter(|line| !kept.contains(line.as_str()));
    line.map(|line| format!("\n`{line}` […]")).unwrap_or_default()
}

pub fn extract(text: &str, allowance: usize) -> String {
    if text.len() <= allowance {
        return text.into();
    }
    excerpt(text, allowance, |sentence, is_edge| {
        let cues = scan(sentence, |_| ());
        let cue_words = ["因此", "所以", "发现", "原因", "结论"];
        match () {
            () if cues.concludes => 4,
            () if !sentence.is_ascii() && cue_words.iter().any(|cue| sentence.contains(cue)) => 4,
            () if is_edge => 3,
            () if cues.names_error => 2,
            () => u8::from(cues.literals > 0),
        }
    })
}
