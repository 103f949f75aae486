//! The id, text and tool calls of a reply's first choice.

use serde_json::Value;

use super::{DeltaKind, ReplyEvent, ReplyReader};
use crate::protocol::Protocol;
use crate::sse;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ToolCall {
    pub name: String,
    /// The same text for the same JSON, however it was spaced or ordered.
    pub arguments: String,
}

pub struct ReplySummary {
    reader: ReplyReader,
    id: Option<String>,
    text: String,
    calls: Vec<ToolCall>,
}

impl ReplySummary {
    pub fn new(protocol: &'static dyn Protocol) -> Self {
        let reader = ReplyReader::new(protocol.reply_decoder());
        Self { reader, id: None, text: String::new(), calls: Vec::new() }
    }

    /// Reads a whole reply, or a run of whole server-sent events.
    pub fn read(&mut self, bytes: &[u8]) {
        let mut add = |event: ReplyEvent<'_>| match event {
            ReplyEvent::Start { id, .. } if id.has_text() => self.id = id.text().map(String::from),
            ReplyEvent::Delta(DeltaKind::Text, piece) => self.text.extend(piece.text()),
            ReplyEvent::ToolCall { name, .. } => {
                self.calls.push(ToolCall { name: name.text_or_source().into(), arguments: String::new() });
            }
            ReplyEvent::Delta(DeltaKind::Arguments(call), piece) => {
                self.calls[call].arguments += &piece.text_or_source();
            }
            _ => {}
        };
        if bytes.trim_ascii_start().starts_with(b"{") {
            self.reader.whole(bytes, add);
        } else {
            for data in sse::events(bytes).filter_map(sse::data) {
                self.reader.event(&data, &mut add);
            }
        }
    }

    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The calls are sorted, since calls that are made at once have no order.
    pub fn tool_calls(&self) -> Vec<ToolCall> {
        let mut calls = self.calls.clone();
        for ToolCall { arguments, .. } in &mut calls {
            let text = if arguments.trim().is_empty() { "{}" } else { &*arguments };
            if let Ok(mut value) = serde_json::from_str::<Value>(text) {
                value.sort_all_objects();
                *arguments = value.to_string();
            }
        }
        calls.sort();
        calls
    }
}
