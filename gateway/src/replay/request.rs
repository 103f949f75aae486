//! One replayed call, and its history before and after as text or as a request body.

use std::fmt::Write;

use orkas_gateway_core::context::{Compressed, stretch};
use orkas_gateway_core::json::Json;
use orkas_gateway_core::protocol::conversation::{Conversation, Entry};
use orkas_shared::terminal::visible;
use orkas_shared::tokens::Tokens;

use super::bill::RequestSize;
use super::logs::{self, LoggedCall, LoggedHistory};
use super::options::CallSettings;

pub struct ReplayedCall<'r> {
    pub(super) log: &'r logs::LoggedConversation,
    pub(super) history: &'r LoggedHistory,
    pub(super) call: &'r LoggedCall,
    /// The conversation's call before this one.
    pub(super) previous: Option<&'r LoggedCall>,
    pub(super) applied: &'r CallSettings<'r>,
    pub(super) original: Conversation<'r>,
    pub(super) size: RequestSize,
    /// The tokens of the answer that was recorded.
    pub(super) answer: Tokens,
    pub(super) compressed: Option<Compressed>,
    /// Whether compression changed what the request before had sent.
    pub(super) breaks_cache: bool,
}

impl ReplayedCall<'_> {
    pub fn is_changed(&self) -> bool {
        self.compressed.is_some()
    }

    pub(super) fn sent(&self) -> RequestSize {
        self.compressed
            .as_ref()
            .map_or(self.size, |sent| RequestSize { tokens: sent.tokens, repeated: sent.cached })
    }

    /// The body that the provider would have got, on one line.
    pub fn body(mut self) -> String {
        self.fill_summary();
        let body =
            self.history.body(self.log.api, self.call.model.as_deref(), self.sent_messages().into_iter());
        // In JSON, a line end can only stand between values.
        body.replace(['\n', '\r'], "")
    }

    pub fn before_and_after(mut self) -> String {
        self.fill_summary();
        let mut text = format!("=== Before: {} tokens ===\n", self.size.tokens);
        for message in &self.history.messages[..self.call.length] {
            self.write_message(&mut text, message);
        }
        if !self.is_changed() {
            return text + "\n=== After: unchanged ===\n";
        }
        let _ =
            writeln!(text, "\n=== After: {} tokens, with {} ===", self.sent().tokens, self.applied.source);
        for message in self.sent_messages() {
            self.write_message(&mut text, message);
        }
        text
    }

    /// A replay calls no summarizer, so the summary is the one that stands in when a summarizer fails.
    fn fill_summary(&mut self) {
        let Some(sent) = &mut self.compressed else { return };
        if let Some(summary_slot) = &sent.summary_slot {
            let end = summary_slot.stretches.last().map_or(0, |stretch| stretch.messages.end);
            sent.fill(&stretch::extractive(&self.original, "", 0..end, summary_slot.tokens), &self.original);
        }
    }

    fn sent_messages(&self) -> Vec<&str> {
        let messages = &self.history.messages[..self.call.length];
        let Some(sent) = &self.compressed else { return messages.iter().map(|message| &**message).collect() };
        let entries = sent.entries.iter().map(|entry| match entry {
            Entry::Kept(index) => &*messages[*index],
            Entry::Written(written) => str::from_utf8(&written.json).unwrap_or("null"),
        });
        entries.collect()
    }

    fn write_message(&self, text: &mut String, json: &str) {
        let message = Json::parse(json.as_bytes()).unwrap_or(Json::NULL);
        let heading = message.pick(["role", "type"]).into_iter().find_map(Json::text).unwrap_or_default();
        let _ = writeln!(text, "\n--- {} ---", visible(&heading));
        for part in self.original.parts_of(message) {
            let tool = part.tool.text().map(|tool| format!("{tool} ")).unwrap_or_default();
            // A transcript's escape codes are not for the user's terminal.
            for line in (tool + &part.text()).lines() {
                let _ = writeln!(text, "{}", line.split('\t').map(visible).collect::<Vec<_>>().join("\t"));
            }
        }
    }
}
