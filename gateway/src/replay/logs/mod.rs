//! Reads recorded conversations as request bodies, with the time and usage of each call.
//!
//! Messages stay the JSON text that was logged.

mod bodies;
mod claude_code;
mod codex;
mod files;
mod values;

use std::io::BufRead;
use std::rc::Rc;

pub use files::{find, open};
use jiff::Timestamp;
use orkas_gateway_core::usage::Usage;
use values::RawObject;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoggedApi {
    Chat,
    Messages,
    Responses,
}

/// One agent's work in one session. A sub-agent has a conversation of its own.
pub struct LoggedConversation {
    pub id: Option<String>,
    pub api: LoggedApi,
    /// Whether a coding agent logged it. Such a log leaves out the tool definitions.
    pub is_client_log: bool,
    /// Another one starts wherever the client compacted, or the person went back to an earlier turn.
    pub histories: Vec<LoggedHistory>,
}

/// A list of messages that only grew, and the calls that were made on the way.
pub struct LoggedHistory {
    /// The body's other fields as JSON, each followed by a comma. `model` is not among them.
    fields: String,
    pub messages: Vec<Rc<str>>,
    pub calls: Vec<LoggedCall>,
}

#[derive(Clone, Debug, Default)]
pub struct LoggedCall {
    /// How many of the history's messages the request held.
    pub length: usize,
    pub model: Option<String>,
    /// Identify the call, so that it is counted once when another log repeats it.
    pub ids: Vec<String>,
    pub time: Option<Timestamp>,
    pub usage: Option<Usage>,
    /// `usage` was logged before the answer ended, so its output is too low.
    pub is_partial: bool,
    pub service_tier: Option<String>,
    /// The client asked for a summary of its history.
    pub is_compaction: bool,
}

/// A part of a file that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct LogError {
    pub line: usize,
    pub cause: String,
}

impl LoggedHistory {
    /// A request body for `model` with `messages` as its history.
    pub fn body<'m>(
        &self,
        api: LoggedApi,
        model: Option<&str>,
        messages: impl Iterator<Item = &'m str>,
    ) -> String {
        let model = model.map(|model| format!(r#""model":{},"#, serde_json::Value::from(model)));
        let list = if api == LoggedApi::Responses { "input" } else { "messages" };
        let messages: Vec<_> = messages.collect();
        format!(r#"{{{}{}"{list}":[{}]}}"#, model.unwrap_or_default(), self.fields, messages.join(","))
    }
}

enum LogReader {
    ClaudeCode(claude_code::ClaudeCodeLog),
    Codex(Box<codex::CodexLog>),
    /// One conversation, with a message on each line.
    Messages(bodies::MessageLines),
    Bodies,
}

impl LogReader {
    fn for_record(value: &str) -> Option<Self> {
        match RawObject::parse(value) {
            Some(record) if claude_code::is_record(&record) => Some(Self::ClaudeCode(Default::default())),
            Some(record) if codex::is_record(&record) => Some(Self::Codex(Default::default())),
            Some(record) if record.has("role") => Some(Self::Messages(Default::default())),
            _ => bodies::is_body_or_list(value).then_some(Self::Bodies),
        }
    }
}

/// A client's records, if they were saved as one list.
fn records(value: &str) -> Option<Vec<&str>> {
    let is_record = |item: &&str| {
        matches!(LogReader::for_record(item), Some(LogReader::ClaudeCode(_) | LogReader::Codex(_)))
    };
    values::list(value).filter(|items| items.first().is_some_and(is_record))
}

/// Gives `each` the file's conversations and problems. A bad line is left out, and the rest is read.
///
/// Fails with the reason if nothing in the file has a known format.
pub fn read(
    input: impl BufRead,
    mut each: impl FnMut(Result<LoggedConversation, LogError>),
) -> Result<(), String> {
    let (mut reader, mut first_unknown) = (None, None);
    let mut add = |value: Result<(usize, &str), LogError>| {
        let (line, value) = match value {
            Ok(found) => found,
            Err(error) => return each(Err(error)),
        };
        if reader.is_none() {
            reader = LogReader::for_record(value);
        }
        let read = match &mut reader {
            Some(LogReader::ClaudeCode(log)) => log.add(value),
            Some(LogReader::Codex(log)) => log.add(value),
            Some(LogReader::Messages(lines)) => lines.add(line, value),
            Some(LogReader::Bodies) => {
                return bodies::read(value, |read| each(read.map_err(|cause| LogError { line, cause })));
            }
            None => {
                first_unknown.get_or_insert(LogError { line, cause: bodies::EXPECTED.to_owned() });
                Ok(())
            }
        };
        if let Err(cause) = read {
            each(Err(LogError { line, cause }));
        }
    };
    values::read(input, &mut |value| match value {
        Ok((line, value)) => {
            records(value).unwrap_or(vec![value]).into_iter().for_each(|it| add(Ok((line, it))))
        }
        Err(error) => add(Err(error)),
    });
    match reader {
        // The clients add kinds of record in most releases, so an unknown one is no problem.
        Some(LogReader::ClaudeCode(log)) => log.finish().map(Ok).for_each(each),
        Some(LogReader::Codex(log)) => log.finish().into_iter().map(Ok).for_each(each),
        Some(LogReader::Messages(lines)) => {
            first_unknown.map(Err).into_iter().chain([lines.finish()]).for_each(each);
        }
        Some(LogReader::Bodies) => first_unknown.map(Err).into_iter().for_each(each),
        None => return Err(first_unknown.map_or("it holds no transcript".to_owned(), |it| it.to_string())),
    }
    Ok(())
}

#[cfg(test)]
mod tests;
