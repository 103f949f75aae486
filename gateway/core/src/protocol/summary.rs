//! What a reply says: its id, its text and its tool calls.

use super::tool_calls::{self, ToolCall};
use super::{Protocol, chat, reply_text};
use crate::sse;

pub struct ReplySummary {
    id: Option<String>,
    text: String,
    bytes: Vec<u8>,
}

impl ReplySummary {
    pub fn new(_: &'static dyn Protocol) -> Self {
        Self { id: None, text: String::new(), bytes: Vec::new() }
    }

    /// Reads a whole reply, or a run of whole server-sent events.
    pub fn read(&mut self, bytes: &[u8]) {
        if self.id.is_none() {
            let in_events = || sse::events(bytes).find_map(|event| chat::id_in(&sse::data(event)?));
            self.id = chat::id_in(bytes).or_else(in_events);
        }
        reply_text::gather(bytes, &mut self.text);
        self.bytes.extend(bytes);
    }

    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn tool_calls(&self) -> Vec<ToolCall> {
        tool_calls::of_reply(&self.bytes)
    }
}
