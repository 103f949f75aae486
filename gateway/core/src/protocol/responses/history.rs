//! Input items as a conversation. History is never cut inside a run of the assistant's items or before
//! a tool's, so reasoning stays with what it precedes and a call with its output.

use super::count;
use crate::catalogue::Counting;
use crate::json::{self, Document, Json};
use crate::protocol::features::MessageFeatures;
use crate::protocol::history::{
    CallProgress, Extras, HistoryFormat, Outline, Part, PartKind, Role, is_media,
};

/// The items that record a call and nothing else, so that they may go with their step.
const CALLS: [&str; 13] = [
    "function_call",
    "custom_tool_call",
    "apply_patch_call",
    "shell_call",
    "local_shell_call",
    "computer_call",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "clock_call",
    "program",
];

pub struct Items;

impl HistoryFormat for Items {
    fn field(&self) -> &'static str {
        "input"
    }

    fn outline(&self, item: Json<'_>, counting: Counting) -> Outline {
        Outline { role: role(item), tokens: count::item(item, counting), features: MessageFeatures::of(item) }
    }

    fn read<'a>(&self, item: Json<'a>) -> (Vec<Part<'a>>, Extras<'a>) {
        #[rustfmt::skip]
        let [kind, author, id, call, tool, caller, content, arguments, input, output, status, error] = item.pick([
            "type", "role", "id", "call_id", "name", "caller", "content", "arguments", "input", "output", "status",
            "error",
        ]);
        let has_failed = |run: Json<'_>| {
            let [kind, code] = run.get("outcome").pick(["type", "exit_code"]);
            kind.is("timeout") || !matches!(code.raw(), b"null" | b"0")
        };
        let is_error = status.is("failed") || !error.is_null() || output.items().any(has_failed);
        let is_for_code = caller.get("type").is("program");
        let part = |kind, value| Part { tool, call, is_for_code, is_error, ..Part::new(kind, value) };
        let fixed = |kind, value| Part { is_fixed: true, ..part(kind, value) };
        let texts = |kind, value: Json<'a>| {
            let listed = value.items().flat_map(|part| part.pick(["text", "stdout", "stderr"]));
            let texts = std::iter::once(value).chain(listed).filter(|value| value.is_string());
            texts.map(|value| part(kind, value)).collect()
        };
        let parts = match kind.text().as_deref() {
            None | Some("message") => texts(PartKind::Text, content),
            Some("function_call") => texts(PartKind::Arguments, arguments),
            Some("custom_tool_call") => texts(PartKind::Arguments, input),
            Some("program_output") => vec![fixed(PartKind::Result, item.get("result"))],
            Some(name) if name.strip_suffix("_output").is_some_and(is_call) => {
                texts(PartKind::Result, output)
            }
            Some(name) if is_call(name) => {
                let given = item.pick(["action", "operation", "code", "queries", "arguments"]);
                let given = given.into_iter().find_map(Json::present).unwrap_or(kind);
                let tool = tool.present().unwrap_or(kind);
                let result =
                    [error, output].into_iter().find_map(Json::present).map(|it| fixed(PartKind::Result, it));
                std::iter::once(Part { tool, ..fixed(PartKind::Arguments, given) }).chain(result).collect()
            }
            _ => Vec::new(),
        };
        let mut extras = Extras::default();
        match kind.text().as_deref() {
            None | Some("message") if !author.is_null() => {
                for kind in content.items().map(|part| part.get("type").text().unwrap_or_default()) {
                    extras.has_media |= is_media(&kind);
                    extras.is_opaque |= !(is_media(&kind) || kind.ends_with("text") || kind == "refusal");
                }
            }
            // Only the id tells what a reference stands for, and a message may be the user's.
            None | Some("item_reference") => {
                extras.is_opaque =
                    !id.text().is_some_and(|id| id.starts_with("rs_") || id.starts_with("fc_"));
            }
            Some("reasoning") => {}
            Some(name) => extras.is_opaque = !is_call(name.strip_suffix("_output").unwrap_or(name)),
        }
        (parts, extras)
    }

    /// A program runs from its own item to its output, across the calls that it makes.
    fn progress<'a>(&self, item: Json<'a>) -> Vec<CallProgress<'a>> {
        let [kind, call, is_async] = item.pick(["type", "call_id", "async"]);
        let progress = match () {
            () if kind.is("program") => CallProgress::Program,
            () if is_async.is_true() => CallProgress::Running,
            () => CallProgress::Ended,
        };
        Vec::from_iter(call.present().map(progress))
    }

    fn asks_for_summary(&self, document: &Document) -> bool {
        let last = document.items("input").last();
        last.is_some_and(|item| document.item(item).get("type").is("compaction_trigger"))
    }

    fn text_part(&self) -> &'static str {
        "input_text"
    }

    fn note(&self, text: &str) -> String {
        format!(r#"{{"type":"message","role":"user","content":{}}}"#, json::quote(text))
    }
}

fn is_call(kind: &str) -> bool {
    CALLS.contains(&kind)
}

fn role(item: Json<'_>) -> Role {
    let [kind, author, execution] = item.pick(["type", "role", "execution"]);
    match (kind.text().as_deref(), author.text().as_deref()) {
        // These stand for earlier history, or change settings or tools, so they are kept like instructions.
        (Some("compaction" | "compaction_summary" | "compaction_trigger" | "additional_tools"), _)
        | (Some("configuration_update"), _)
        | (_, Some("system" | "developer")) => Role::System,
        (_, Some("assistant")) => Role::Assistant,
        (_, Some(_)) => Role::User,
        // What the provider ran itself is a step within the assistant's turn.
        _ if execution.is("server") => Role::Assistant,
        (Some("program_output"), _) => Role::Assistant,
        (Some(kind), _) if kind.ends_with("_output") || kind == "mcp_approval_response" => Role::Tool,
        _ => Role::Assistant,
    }
}
