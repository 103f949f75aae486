//! Reads the details of a reply's usage, for the few calls whose price depends on them.

use orkas_shared::tokens::Tokens;

use super::messages;
use super::reply::{DeltaKind, MAX_BLOCKS, ReplyEvent};
use crate::json::Json;
use crate::pricing::{ModelRun, UsageDetails};

const MAX_TOOL_KINDS: usize = 64;

pub fn add_event(details: &mut UsageDetails, event: ReplyEvent<'_>) {
    match event {
        ReplyEvent::Start { model, .. } => details.model = model.text().unwrap_or_default().into_owned(),
        ReplyEvent::Delta(DeltaKind::Reasoning { .. }, _) => details.kinds.has_thought = true,
        ReplyEvent::HostedCall(call) => add_call(details, call),
        ReplyEvent::UsageReport { report, output } => {
            // The finished response repeats the items that its stream has shown.
            if output.items().next().is_some() {
                details.tool_uses.clear();
                output.items().for_each(|item| add_call(details, item));
            }
            add_report(details, report);
        }
        _ => {}
    }
}

fn add_call(details: &mut UsageDetails, call: Json<'_>) {
    let [kind, name, action] = call.pick(["type", "name", "action"]);
    match kind.spelling().strip_suffix("_call") {
        None if name.spelling().ends_with("code_execution") && kind.is("server_tool_use") => {
            set_uses(details, "code_execution", |_| 1);
        }
        None | Some("function" | "custom_tool") => {}
        // Opening a page that a search found is free.
        Some("web_search") if action.get("type").present().is_some_and(|kind| !kind.is("search")) => {}
        Some(container @ ("code_interpreter" | "shell")) => set_uses(details, container, |_| 1),
        Some(tool) => set_uses(details, tool, |uses| uses + 1),
    }
}

fn add_report(details: &mut UsageDetails, report: Json<'_>) {
    for (name, value) in report.fields() {
        details.is_reported = true;
        let tokens = |name| Tokens(value.get(name).as_u64().unwrap_or(0));
        match name.spelling() {
            "prompt_tokens_details" | "input_tokens_details" => {
                details.kinds.audio_input = tokens("audio_tokens")
            }
            "completion_tokens_details" | "output_tokens_details" => {
                details.kinds.audio_output = tokens("audio_tokens");
                details.kinds.has_thought |= tokens("reasoning_tokens") > Tokens::ZERO;
            }
            // These are Anthropic's, OpenRouter's and xAI's counts.
            "server_tool_use" | "server_tool_use_details" | "server_side_tool_usage_details" => {
                for (name, count) in value.fields() {
                    let name = name.spelling();
                    let tool = name.strip_suffix("_requests").or(name.strip_suffix("_calls"));
                    if let Some((tool, count @ 1..)) = tool.zip(count.as_u64()) {
                        set_uses(details, tool, |_| count);
                    }
                }
            }
            "iterations" if value.is_array() => {
                let run = |run: Json<'_>| ModelRun {
                    model: run.get("model").text().unwrap_or_default().into_owned(),
                    is_advisor: run.get("type").is("advisor_message"),
                    usage: messages::usage(run),
                };
                details.runs = value.items().take(MAX_BLOCKS).map(run).collect();
            }
            _ => {}
        }
    }
}

fn set_uses(details: &mut UsageDetails, tool: &str, update: impl FnOnce(u64) -> u64) {
    if details.tool_uses.len() < MAX_TOOL_KINDS && !tool.is_empty() {
        let uses = details.tool_uses.entry(tool.to_owned()).or_default();
        *uses = update(*uses);
    }
}
