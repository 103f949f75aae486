//! The tools that a request offers and that a reply calls, in any API. Their shapes do not overlap.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::json::{Document, Json};
use crate::sse;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ToolCall {
    pub name: String,
    /// The same text for the same JSON, however it was spaced or ordered.
    pub arguments: String,
}

pub fn are_offered(request: &Document) -> bool {
    ["tools", "functions"].into_iter().any(|list| request.get(list).items().next().is_some())
}

/// False if it uses something that the provider keeps, or has the provider act in other systems.
pub fn is_safe_to_repeat(request: &Document) -> bool {
    let ties = ["previous_response_id", "conversation", "container"];
    let acts = |tool: Json<'_>| {
        let [kind, container] = tool.pick(["type", "container"]);
        kind.is("mcp") || container.is_string()
    };
    ties.into_iter().all(|name| request.get(name).is_null())
        && !request.get("background").is_true()
        && request.get("mcp_servers").items().next().is_none()
        && !request.get("tools").items().any(acts)
}

/// Of a whole reply's or a stream's first answer. They are sorted, since calls made at once have no order.
pub fn of_reply(reply: &[u8]) -> Vec<ToolCall> {
    let mut calls = Calls::default();
    match Json::parse(reply) {
        Ok(whole) => calls.read(whole),
        Err(_) => {
            for data in sse::events(reply).filter_map(sse::data) {
                calls.read(Json::parse(&data).unwrap_or(Json::NULL));
            }
        }
    }
    let named = calls.0.into_values().filter(|call| !call.name.is_empty());
    let mut calls: Vec<_> =
        named.map(|call| ToolCall { arguments: canonical(call.arguments), ..call }).collect();
    calls.sort();
    calls
}

fn canonical(arguments: String) -> String {
    let text = if arguments.trim().is_empty() { "{}" } else { &arguments };
    let Ok(mut value) = serde_json::from_str::<Value>(text) else { return arguments };
    value.sort_all_objects();
    value.to_string()
}

/// By the index under which a stream sends a call's pieces.
#[derive(Default)]
struct Calls(BTreeMap<u64, ToolCall>);

impl Calls {
    fn read(&mut self, part: Json<'_>) {
        let [kind, choices, content, output, item, index, block, delta] =
            part.pick(["type", "choices", "content", "output", "item", "index", "content_block", "delta"]);
        if let Some(choice) = choices.items().find(|choice| choice.get("index").as_u64().unwrap_or(0) == 0) {
            let [delta, message] = choice.pick(["delta", "message"]);
            self.read_chat(message.present().unwrap_or(delta), message.is_null());
        }
        let finished = kind.is("response.output_item.done").then_some(item);
        for item in content.items().chain(output.items()).chain(finished) {
            let [kind, name, arguments, input] = item.pick(["type", "name", "arguments", "input"]);
            if kind.is("tool_use") || kind.is("function_call") || kind.is("custom_tool_call") {
                self.add(None, name, arguments.present().unwrap_or(input));
            }
        }
        if block.get("type").is("tool_use") {
            self.add(index.as_u64(), block.get("name"), Json::NULL);
        } else if delta.get("type").is("input_json_delta") {
            self.add(index.as_u64(), Json::NULL, delta.get("partial_json"));
        }
    }

    fn read_chat(&mut self, message: Json<'_>, is_piece: bool) {
        let [calls, legacy] = message.pick(["tool_calls", "function_call"]);
        let calls = calls.items().map(|call| {
            let [index, function, custom] = call.pick(["index", "function", "custom"]);
            (index.as_u64().filter(|_| is_piece), function.present().unwrap_or(custom))
        });
        for (index, function) in calls.chain(legacy.present().map(|function| (Some(0), function))) {
            let [name, arguments, input] = function.pick(["name", "arguments", "input"]);
            self.add(index, name, arguments.present().unwrap_or(input));
        }
    }

    /// With no index, a call of its own.
    fn add(&mut self, index: Option<u64>, name: Json<'_>, arguments: Json<'_>) {
        let call = self.0.entry(index.unwrap_or(self.0.len() as u64)).or_default();
        if call.name.is_empty() {
            call.name.extend(name.text());
        }
        match arguments.text() {
            Some(text) => call.arguments += &text,
            None => call.arguments.extend(arguments.present().map(Json::source)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stream(events: &[Value]) -> String {
        events.iter().map(|event| format!("event: x\ndata: {event}\n\n")).collect::<String>()
            + "data: [DONE]\n\n"
    }

    #[test]
    fn every_api_whole_or_streamed_gives_the_same_calls() {
        let (spaced, input) = (r#"{ "b": 2, "a": 1 }"#, json!({"b": 2, "a": 1}));
        let piece = |index: u64, function: Value| json!({"choices": [{"index": 0, "delta": {"tool_calls": [{"index": index, "function": function}]}}]});
        let start = |index: u64, kind: &str, name: &str| json!({"type": "content_block_start", "index": index, "content_block": {"type": kind, "name": name, "input": {}}});
        let more = |index: u64, text: &str| json!({"index": index, "delta": {"type": "input_json_delta", "partial_json": text}});
        let items = [
            json!({"type": "function_call", "name": "now", "arguments": "{}"}),
            json!({"type": "function_call", "name": "add", "arguments": spaced}),
        ];
        let replies = [
            json!({"choices": [{"message": {"tool_calls": [{"function": items[0]}, {"function": items[1]}]}}]}).to_string(),
            stream(&[
                piece(0, json!({"name": "add", "arguments": &spaced[..7]})),
                piece(1, json!({"name": "now", "arguments": ""})),
                piece(0, json!({"arguments": &spaced[7..]})),
            ]),
            json!({"content": [
                {"type": "text", "text": "Adding."},
                {"type": "tool_use", "name": "add", "input": input},
                {"type": "tool_use", "name": "now", "input": {}},
            ]})
            .to_string(),
            stream(&[
                start(0, "server_tool_use", "web_search"),
                more(0, "{}"),
                start(1, "tool_use", "add"),
                more(1, &spaced[..7]),
                more(1, &spaced[7..]),
                start(2, "tool_use", "now"),
            ]),
            json!({"output": items}).to_string(),
            stream(&[
                json!({"type": "response.output_item.added", "item": items[0]}),
                json!({"type": "response.output_item.done", "item": items[0]}),
                json!({"type": "response.output_item.done", "item": items[1]}),
                json!({"type": "response.completed", "response": {"output": items}}),
            ]),
        ];
        let expected = [("add", r#"{"a":1,"b":2}"#), ("now", "{}")]
            .map(|(name, arguments)| ToolCall { name: name.into(), arguments: arguments.into() });
        for reply in replies {
            assert_eq!(of_reply(reply.as_bytes()), expected, "{reply}");
        }
    }
}
