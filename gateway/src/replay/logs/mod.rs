//! Reads recorded conversations as request bodies, with the time and usage of each call.
//!
//! It uses nothing else of the gateway. Messages stay the JSON text that was logged.

mod bodies;
mod claude_code;
mod codex;
mod files;
mod values;

use std::fmt;
use std::io::BufRead;
use std::rc::Rc;

pub use files::{find, open};
use jiff::Timestamp;
use orkas_shared::tokens::Tokens;
use values::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Messages,
    Responses,
}

/// One agent's work in one session. A sub-agent has a conversation of its own.
pub struct Conversation {
    pub id: Option<String>,
    pub api: Api,
    /// Whether a coding agent logged it. Such a log leaves out the tool definitions.
    pub is_client_log: bool,
    /// Another one starts wherever the client compacted, or the person went back to an earlier turn.
    pub histories: Vec<History>,
}

/// A list of messages that only grew, and the calls that were made on the way.
pub struct History {
    /// The body's other fields as JSON, each followed by a comma. `model` is not among them.
    fields: String,
    pub messages: Vec<Rc<str>>,
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    /// How many of the history's messages the request held.
    pub length: usize,
    pub model: Option<String>,
    /// Another log that repeats this call has one of these for it too.
    pub ids: Vec<String>,
    pub time: Option<Timestamp>,
    pub usage: Option<LoggedUsage>,
    pub service_tier: Option<String>,
    /// The client asked for a summary of its history.
    pub is_compaction: bool,
}

/// What the provider reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoggedUsage {
    /// Includes `cached` and `cache_write`.
    pub input: Tokens,
    pub cached: Tokens,
    pub cache_write: Tokens,
    /// The part of `cache_write` that is kept for an hour.
    pub cache_write_hour: Tokens,
    pub output: Tokens,
    /// It was logged before the answer ended, so `output` is too low.
    pub is_partial: bool,
}

/// A part of a file that could not be read.
#[derive(Debug)]
pub struct Problem {
    pub line: usize,
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

impl History {
    /// A request body for `model` with `messages` as its history.
    pub fn body<'m>(&self, api: Api, model: Option<&str>, messages: impl Iterator<Item = &'m str>) -> String {
        let model = model.map(|model| format!(r#""model":{},"#, serde_json::Value::from(model)));
        let list = if api == Api::Responses { "input" } else { "messages" };
        let messages: Vec<_> = messages.collect();
        format!(r#"{{{}{}"{list}":[{}]}}"#, model.unwrap_or_default(), self.fields, messages.join(","))
    }
}

enum Reader {
    ClaudeCode(claude_code::Log),
    Codex(Box<codex::Log>),
    /// One conversation, with a message on each line.
    Messages(bodies::MessageLines),
    Bodies,
}

impl Reader {
    fn for_record(value: &str) -> Option<Self> {
        match Object::parse(value) {
            Some(record) if claude_code::is_record(&record) => Some(Self::ClaudeCode(Default::default())),
            Some(record) if codex::is_record(&record) => Some(Self::Codex(Default::default())),
            Some(record) if record.has("role") => Some(Self::Messages(Default::default())),
            _ => bodies::is_body_or_list(value).then_some(Self::Bodies),
        }
    }
}

/// A client's records, if they were saved as one list.
fn records(value: &str) -> Option<Vec<&str>> {
    let is_record =
        |item: &&str| matches!(Reader::for_record(item), Some(Reader::ClaudeCode(_) | Reader::Codex(_)));
    values::list(value).filter(|items| items.first().is_some_and(is_record))
}

/// Gives `each` the file's conversations and problems. A bad line is left out, and the rest is read.
///
/// Fails with the reason if nothing in the file has a known format.
pub fn read(input: impl BufRead, mut each: impl FnMut(Result<Conversation, Problem>)) -> Result<(), String> {
    let (mut reader, mut first_unknown) = (None, None);
    let mut add = |value: Result<(usize, &str), Problem>| {
        let (line, value) = match value {
            Ok(found) => found,
            Err(problem) => return each(Err(problem)),
        };
        if reader.is_none() {
            reader = Reader::for_record(value);
        }
        let read = match &mut reader {
            Some(Reader::ClaudeCode(log)) => log.add(value),
            Some(Reader::Codex(log)) => log.add(value),
            Some(Reader::Messages(lines)) => lines.add(line, value),
            Some(Reader::Bodies) => {
                return bodies::read(value, |read| each(read.map_err(|cause| Problem { line, cause })));
            }
            None => {
                first_unknown.get_or_insert(Problem { line, cause: bodies::EXPECTED.to_owned() });
                Ok(())
            }
        };
        if let Err(cause) = read {
            each(Err(Problem { line, cause }));
        }
    };
    values::read(input, &mut |value| match value
        .as_ref()
        .ok()
        .and_then(|(line, it)| Some((*line, records(it)?)))
    {
        Some((line, records)) => records.into_iter().for_each(|record| add(Ok((line, record)))),
        None => add(value),
    });
    match reader {
        // The clients add kinds of record in most releases, so an unknown one is no problem.
        Some(Reader::ClaudeCode(log)) => log.finish().map(Ok).for_each(each),
        Some(Reader::Codex(log)) => log.finish().into_iter().map(Ok).for_each(each),
        Some(Reader::Messages(lines)) => {
            first_unknown.map(Err).into_iter().chain([lines.finish()]).for_each(each);
        }
        Some(Reader::Bodies) => first_unknown.map(Err).into_iter().for_each(each),
        None => return Err(first_unknown.map_or("it holds no transcript".to_owned(), |it| it.to_string())),
    }
    Ok(())
}

#[cfg(test)]
mod tests;
