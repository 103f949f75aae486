//! A user's own recorded conversations.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

use super::Conversation;

pub fn read(file: &Path) -> Result<Vec<Conversation>> {
    let parsed = std::fs::read_to_string(file).map_err(Into::into).and_then(|text| parse(&text));
    parsed.with_context(|| format!("cannot use {}", file.display()))
}

fn parse(text: &str) -> Result<Vec<Conversation>> {
    let mut conversations = Vec::new();
    for (record, number) in Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter().zip(1..) {
        let record: Value = record?;
        let messages = record["messages"].as_array().cloned().unwrap_or_default();
        ensure!(
            messages.iter().any(|m| m["role"] == "user"),
            "record {number} has no user in its `messages`"
        );
        let tools = record.get("tools").filter(|tools| tools[0].is_object()).cloned();
        conversations.push(Conversation { messages, tools, stream: false });
    }
    ensure!(!conversations.is_empty(), "it holds no conversations");
    Ok(conversations)
}

/// Marks every text, so that no cache recognizes a message from an earlier pass over the file.
pub fn with_unique_text(recorded: &Conversation, mark: &str) -> Conversation {
    let mut fresh = recorded.clone();
    for content in fresh.messages.iter_mut().filter_map(|message| message.get_mut("content")) {
        let texts = match content {
            Value::Array(parts) => parts.iter_mut().filter_map(|part| part.get_mut("text")).collect(),
            text => vec![text],
        };
        for text in texts {
            let Value::String(text) = text else { continue };
            // A JSON result must stay JSON, or it would be compressed as something else.
            match text.find('"').filter(|_| text.starts_with(['{', '['])) {
                Some(quote) => text.insert_str(quote + 1, mark),
                None => text.insert_str(0, mark),
            }
        }
    }
    fresh
}
