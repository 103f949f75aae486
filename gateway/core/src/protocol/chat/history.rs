//! Chat messages as a conversation.

use super::count;
use crate::catalogue::Counting;
use crate::json::{self, Json};
use crate::protocol::features::MessageFeatures;
use crate::protocol::history::{Extras, HistoryFormat, Outline, Part, PartKind, Role, is_media};

const ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "function"];

pub struct ChatHistory;

impl HistoryFormat for ChatHistory {
    fn field(&self) -> &'static str {
        "messages"
    }

    fn outline(&self, message: Json<'_>, counting: Counting) -> Outline {
        let (author, tokens, has_parts) = count::role_and_tokens(message, counting);
        let features = if has_parts { MessageFeatures::of(message) } else { MessageFeatures::default() };
        Outline { role: role(author), tokens, features }
    }

    fn read<'a>(&self, message: Json<'a>) -> (Vec<Part<'a>>, Extras<'a>) {
        let [author, name, content, answers, calls, legacy_call] =
            message.pick(["role", "name", "content", "tool_call_id", "tool_calls", "function_call"]);
        let kind = if role(author) == Role::Tool { PartKind::Result } else { PartKind::Text };
        let text_part = |value| Part { call: answers, ..Part::new(kind, value) };
        let mut parts = vec![text_part(content)];
        let mut extras = Extras { name, has_media: false, is_opaque: !ROLES.iter().any(|it| author.is(it)) };
        for [part_type, text] in content.items().map(|part| part.pick(["type", "text"])) {
            parts.push(text_part(text));
            match &*part_type.text().unwrap_or_default() {
                "text" | "refusal" | "thinking" => {}
                other if is_media(other) => extras.has_media |= kind == PartKind::Text,
                _ => extras.is_opaque = true,
            }
        }
        let calls = calls.items().map(|call| call.pick(["id", "function", "custom"]));
        let arguments =
            calls.chain([[Json::NULL, legacy_call, Json::NULL]]).map(|[call, function, custom]| {
                let [tool, arguments, input] =
                    function.present().unwrap_or(custom).pick(["name", "arguments", "input"]);
                Part { tool, call, ..Part::new(PartKind::Arguments, arguments.present().unwrap_or(input)) }
            });
        parts.extend(arguments);
        parts.retain(|part| part.value.is_string());
        (parts, extras)
    }

    /// The chat templates of Gemma, Mistral and others refuse two user messages in a row.
    fn acknowledgement(&self) -> Option<&'static str> {
        Some(r#"{"role":"assistant","content":"Understood."}"#)
    }

    fn note(&self, text: &str) -> String {
        format!(r#"{{"role":"user","content":{}}}"#, json::quote(text))
    }
}

fn role(name: Json<'_>) -> Role {
    match name.text().as_deref() {
        Some("system" | "developer") => Role::System,
        Some("assistant") => Role::Assistant,
        Some("tool" | "function") => Role::Tool,
        _ => Role::User,
    }
}
