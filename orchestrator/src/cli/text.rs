//! Formats values for a terminal. Text from tools and models always passes through `visible`.

use std::time::Duration;

use orkas_core::run::{Millis, Usage, Wait};
use orkas_shared::terminal::{print, visible};
use serde::Serialize;
use serde_json::Value;

use super::CliResult;

/// Keeps line ends and tabs, and shows every other control character as an escape.
pub fn lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(visible).collect::<Vec<_>>().join("\t");
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

pub fn print_json(value: &impl Serialize) -> CliResult {
    Ok(print(&(lines(&serde_json::to_string_pretty(value)?) + "\n"))?)
}

/// Formats a string as text, and any other value as JSON.
pub fn value(value: &Value) -> String {
    value.as_str().map_or_else(|| lines(&format!("{value:#}")), lines)
}

/// Returns the start of a text on one line, for a table's cell.
pub fn brief(text: &str) -> String {
    let (start, more) = text.char_indices().nth(100).map_or((text, ""), |(end, _)| (&text[..end], "…"));
    start.lines().collect::<Vec<_>>().join(" ") + more
}

pub fn time(at: Millis) -> String {
    let time = i64::try_from(at / 1000).ok().and_then(|second| jiff::Timestamp::from_second(second).ok());
    time.map_or_else(|| at.to_string(), |time| time.to_string())
}

/// Formats the time from `started` to `ended`, or to now.
pub fn took(started: Millis, ended: Option<Millis>) -> String {
    match ended.unwrap_or_else(crate::clock::now).saturating_sub(started) {
        millis @ ..1000 => format!("{millis}ms"),
        millis @ ..60_000 => format!("{:.1}s", millis as f64 / 1e3),
        millis => humantime::format_duration(Duration::from_secs(millis / 1000)).to_string(),
    }
}

/// Formats a count with its noun, as in `1 run` and `2 runs`.
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn tokens(usage: Usage) -> String {
    if usage.tokens() == 0 { "-".to_owned() } else { usage.tokens().to_string() }
}

pub fn cost(usage: Usage) -> String {
    if usage.nano_usd == 0 { "-".to_owned() } else { format!("${:.6}", usage.nano_usd as f64 / 1e9) }
}

pub fn wait(wait: &Wait) -> String {
    match wait {
        Wait::Approval { question, .. } | Wait::Question { question, .. } => {
            question.as_str().unwrap_or_default().to_owned()
        }
        Wait::Timer { until } => format!("until {}", time(*until)),
        Wait::Callback { .. } => "for a callback".to_owned(),
        Wait::Decision { cause, attempt: attempt @ 2.. } => {
            format!("attempt {attempt} is in doubt too: {cause}. Send it again?")
        }
        Wait::Decision { cause, .. } => format!("{cause}. Send it again?"),
        Wait::Team => "for its team".to_owned(),
        Wait::Child { run } => format!("in run {run}"),
    }
}

/// Quotes a word for a command that the user is told to run.
pub fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn heading(words: &str) -> Vec<String> {
    words.split(' ').map(str::to_owned).collect()
}
