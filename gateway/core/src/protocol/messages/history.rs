//! Anthropic's messages as a conversation.

use super::{blocks, count};
use crate::catalogue::Counting;
use crate::json::{self, Document, Json};
use crate::protocol::annotations::Annotations;
use crate::protocol::features::MessageFeatures;
use crate::protocol::history::{
    CallProgress, Extras, HistoryFormat, Outline, Part, PartKind, Role, StripOptions, is_media,
};

pub struct MessagesHistory;

impl HistoryFormat for MessagesHistory {
    fn field(&self) -> &'static str {
        "messages"
    }

    fn outline(&self, message: Json<'_>, counting: Counting) -> Outline {
        let [author, content] = message.pick(["role", "content"]);
        let role = match author.text().as_deref() {
            Some("assistant") => Role::Assistant,
            Some("system") => Role::System,
            _ if content.items().any(|block| block.get("type").is("tool_result")) => Role::Tool,
            _ => Role::User,
        };
        Outline { role, tokens: count::message(content, counting), features: MessageFeatures::of(message) }
    }

    /// Thinking, and what the provider's own tools returned, is signed or encrypted, so it is no part.
    fn read<'a>(&self, message: Json<'a>) -> (Vec<Part<'a>>, Extras<'a>) {
        let [content, settings] = message.pick(["content", "output_config"]);
        let mut parts = vec![Part::new(PartKind::Text, content)];
        let mut extras = Extras { is_opaque: !settings.is_null(), ..Extras::default() };
        let is_plain = |kind: &str| kind == "text" || kind == "search_result" || is_media(kind);
        for block in content.items() {
            let names =
                ["type", "text", "id", "name", "input", "caller", "tool_use_id", "content", "is_error"];
            let [kind, text, id, tool, input, caller, answers, result, is_error] = block.pick(names);
            match &*kind.text().unwrap_or_default() {
                "text" => parts.push(Part::new(PartKind::Text, text)),
                kind @ ("tool_use" | "server_tool_use" | "mcp_tool_use") => {
                    let (is_fixed, is_for_code) = (kind != "tool_use", !caller.get("tool_id").is_null());
                    let arguments = Part::new(PartKind::Arguments, input);
                    parts.push(Part { tool, call: id, is_fixed, is_for_code, ..arguments });
                }
                kind @ ("tool_result" | "mcp_tool_result") => {
                    let (is_error, is_fixed) = (is_error.is_true(), kind != "tool_result");
                    let part =
                        Part { call: answers, is_error, is_fixed, ..Part::new(PartKind::Result, result) };
                    parts.push(part);
                    for [kind, value] in result.items().map(|block| block.pick(["type", "text"])) {
                        parts.push(Part { value, ..part });
                        extras.is_opaque |= !is_fixed && !is_plain(&kind.text().unwrap_or_default());
                    }
                }
                // This result loads a deferred tool, as a `tool_reference` among a result's blocks does.
                "tool_search_tool_result" => extras.is_opaque = true,
                "thinking" | "redacted_thinking" | "fallback" => {}
                kind if kind.ends_with("_tool_result") => {}
                kind if is_plain(kind) => extras.has_media = true,
                _ => extras.is_opaque = true,
            }
        }
        parts.retain(|part| match part.kind {
            PartKind::Arguments => part.value.is_object(),
            PartKind::Text | PartKind::Result => part.value.is_string(),
        });
        (parts, extras)
    }

    fn asks_for_summary(&self, document: &Document) -> bool {
        !document.get("compaction").is_null()
    }

    fn progress<'a>(&self, message: Json<'a>) -> Vec<CallProgress<'a>> {
        let of_result = |block: Json<'a>| {
            let [call, status] = block.pick(["tool_use_id", "status"]);
            call.present().map(if status.is("running") { CallProgress::Running } else { CallProgress::Ended })
        };
        message.get("content").items().filter_map(of_result).collect()
    }

    fn is_annotated(&self) -> bool {
        true
    }

    fn annotations(&self, message: Json<'_>) -> Annotations {
        blocks::annotations(message)
    }

    fn without_marks(&self, message: Json<'_>, strip: StripOptions) -> String {
        blocks::without_marks(message, strip)
    }

    fn marked(&self, message: Json<'_>, original: Json<'_>) -> String {
        blocks::marked(message, original)
    }

    fn must_open_with_thinking(&self, document: &Document) -> bool {
        document.get("thinking").get("type").is("enabled")
    }

    fn note(&self, text: &str) -> String {
        format!(r#"{{"role":"user","content":{}}}"#, json::quote(text))
    }
}
