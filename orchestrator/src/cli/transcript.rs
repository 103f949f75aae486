//! Formats an agent's conversation, with one line for each message, tool call and result.

use std::collections::HashMap;

use orkas_core::run::Conversation;
use orkas_shared::terminal::visible;
use serde_json::Value;

use super::text;

pub fn transcript(conversation: &Conversation) -> String {
    let (mut lines, mut tools) = (String::new(), HashMap::new());
    let mut line =
        |who: &str, what: &str| lines += &(visible(&format!("{who:<9} {}", text::brief(what))) + "\n");
    for message in &conversation.messages {
        let content = one_line(&message["content"]);
        match tools.get(word(&message["tool_call_id"])) {
            Some(tool) if message["role"] == "tool" => line("result", &format!("{tool}: {content}")),
            _ if content.is_empty() => {}
            _ => line(word(&message["role"]), &content),
        }
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            let tool = word(&call["function"]["name"]);
            tools.insert(word(&call["id"]), tool);
            line("call", &format!("{tool} {}", one_line(&call["function"]["arguments"])));
        }
    }
    lines
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn one_line(content: &Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::String(text) => text.split_whitespace().collect::<Vec<_>>().join(" "),
        parts => parts.to_string(),
    }
}
