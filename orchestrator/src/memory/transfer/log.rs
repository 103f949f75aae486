//! Logs of OpenAI messages. A record is a message, a list of them, or a request that holds one.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::error::{FormatError, RecordError};
use super::read_time;
use crate::memory::{Item, Message, message};

pub const ROLES: [&str; 6] = ["user", "assistant", "tool", "function", "system", "developer"];
const TIMES: [&str; 6] = ["/at", "/created_at", "/timestamp", "/created", "/time", "/response/created"];
const SESSIONS: [&str; 4] = ["/session", "/session_id", "/conversation_id", "/thread_id"];
const REPLIES: [&str; 2] = ["/response/choices/0/message", "/choices/0/message"];

#[derive(Deserialize)]
struct LoggedRequest<'a> {
    #[serde(borrow)]
    messages: Option<Vec<&'a RawValue>>,
    #[serde(borrow, alias = "body")]
    request: Option<&'a RawValue>,
}

#[derive(Default)]
struct LoggedConversation {
    session: Option<String>,
    at: Option<Timestamp>,
    messages: Vec<Message>,
    /// The address of each message in the file's text.
    addresses: Vec<usize>,
}

pub struct ChatLog {
    now: Timestamp,
    conversations: Vec<LoggedConversation>,
    /// The index of each session's conversation, for messages that are records of their own.
    by_session: HashMap<Option<String>, usize>,
}

pub fn parse<'a, T: Deserialize<'a>>(record: &'a RawValue) -> Result<T, RecordError> {
    serde_json::from_str(record.get()).map_err(|error| RecordError::at(record, error))
}

/// Splits a list of conversations into records. A list of messages is one record, as is anything else.
pub fn split_records(record: &RawValue) -> Result<Vec<&RawValue>, RecordError> {
    let members: Vec<&RawValue> =
        if record.get().starts_with('[') { parse(record)? } else { return Ok(vec![record]) };
    match members.first() {
        Some(first) if parse::<Value>(first)?.get("role").is_some() => Ok(vec![record]),
        _ => Ok(members),
    }
}

impl ChatLog {
    pub fn new(now: Timestamp) -> Self {
        Self { now, conversations: Vec::new(), by_session: HashMap::new() }
    }

    /// `value` is the parsed `record`.
    pub fn take(&mut self, record: &RawValue, value: &Value) -> Result<(), RecordError> {
        let session = field(value, &SESSIONS);
        if value.get("role").is_some() {
            let position = *self.by_session.entry(session.clone()).or_insert_with(|| {
                self.conversations.push(LoggedConversation { session, ..LoggedConversation::default() });
                self.conversations.len() - 1
            });
            return self.conversations[position].push(record, value);
        }
        let at = time(value).map_err(|cause| RecordError::at(record, cause))?;
        let mut conversation = LoggedConversation { session, at, ..LoggedConversation::default() };
        for message in messages(record, value)? {
            conversation.push(message, &parse(message)?)?;
        }
        if let Some(reply) = REPLIES.iter().find_map(|path| value.pointer(path)) {
            conversation.push(record, reply)?;
        }
        self.conversations.push(conversation);
        Ok(())
    }

    /// Returns each turn once, although a log of requests repeats a conversation's start on every line.
    pub fn turns(self) -> Result<Vec<Item>, RecordError> {
        let (mut all, mut positions): (Vec<Item>, HashMap<String, usize>) = Default::default();
        // This maps a turn's id to the session that ends with it.
        let mut ends: HashMap<String, String> = HashMap::new();
        for LoggedConversation { session, at, messages, addresses } in self.conversations {
            let Some(&address) = addresses.first() else { continue };
            let turns = message::turns(session.as_deref(), messages, at.unwrap_or(self.now));
            let turns = turns.map_err(|error| RecordError::new(address, error))?;
            let mut before: Option<String> = None;
            for (mut turn, address) in turns.into_iter().zip(addresses) {
                turn.check().map_err(|error| RecordError::new(address, error))?;
                let before = before.replace(turn.id.clone());
                if let Some(&earlier) = positions.get(&turn.id) {
                    if all[earlier].text == turn.text {
                        continue;
                    }
                    return Err(RecordError::new(address, FormatError::DuplicateId { id: turn.id }));
                }
                if session.is_none() {
                    // Two conversations that open with the same "Hi" become separate sessions where they diverge.
                    let name = before.and_then(|before| ends.remove(&before));
                    let name = name.unwrap_or_else(|| Item::derive_id("session", &[&turn.id]));
                    ends.insert(turn.id.clone(), name.clone());
                    turn.session = Some(name);
                }
                positions.insert(turn.id.clone(), all.len());
                all.push(turn);
            }
        }
        Ok(all)
    }
}

impl LoggedConversation {
    /// Skips instructions, and messages with no text.
    fn push(&mut self, record: &RawValue, value: &Value) -> Result<(), RecordError> {
        let here = |cause: FormatError| RecordError::at(record, cause);
        let role = field(value, &["/role"]).unwrap_or_default().trim().to_lowercase();
        if !ROLES.contains(&role.as_str()) {
            return Err(here(FormatError::Role));
        }
        if value.get("content").is_none() && !matches!(&*role, "assistant") {
            return Err(here(FormatError::Content));
        }
        let message = Message {
            id: field(value, &["/id"]),
            name: field(value, &["/name"]),
            content: value["content"].clone(),
            at: time(value).map_err(|cause| here(cause.into()))?,
            role,
        };
        let is_instruction = matches!(&*message.role, "system" | "developer");
        if !message.text().ok_or_else(|| here(FormatError::Content))?.trim().is_empty() && !is_instruction {
            self.messages.push(message);
            self.addresses.push(record.get().as_ptr().addr());
        }
        Ok(())
    }
}

fn messages<'a>(record: &'a RawValue, value: &Value) -> Result<Vec<&'a RawValue>, RecordError> {
    if value.is_array() {
        return parse(record);
    }
    let request =
        if value.is_object() { parse(record)? } else { LoggedRequest { messages: None, request: None } };
    let inner = || parse::<LoggedRequest<'_>>(request.request?).ok()?.messages;
    request.messages.or_else(inner).ok_or_else(|| {
        let hint = if value.get("kind").is_some() { "; an export must keep its first line" } else { "" };
        RecordError::at(record, FormatError::NotAMessage { hint })
    })
}

/// Returns the first of `paths` that is present. Ids and times may be numbers.
fn field(value: &Value, paths: &[&str]) -> Option<String> {
    paths.iter().find_map(|path| match value.pointer(path)? {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    })
}

fn time(value: &Value) -> Result<Option<Timestamp>, super::TimeError> {
    field(value, &TIMES).map(|text| read_time(&text)).transpose()
}
