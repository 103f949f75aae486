//! A Messages answer as a chat completion, whole or event by event.

use std::collections::BTreeMap;

use crate::json::{self, Json};
use crate::translate::Destination;
use crate::translate::reader::{Expressed, Inexpressible};
use crate::translate::write::{Object, list, quoted, spelling};
use crate::usage::Usage;

const MOST_OPEN_CALLS: usize = 1024;

#[derive(Default)]
pub struct Completion {
    reports_usage: bool,
    /// As JSON, like `model`.
    id: String,
    model: String,
    created: u64,
    /// By the index of their block.
    open_calls: BTreeMap<Option<u64>, OpenCall>,
    calls_begun: u64,
    has_finished: bool,
}

struct OpenCall {
    index: u64,
    /// The arguments to send if no delta brings any.
    unsent_input: Option<String>,
}

impl Completion {
    pub fn new(to: &Destination) -> Self {
        Self {
            reports_usage: to.client_wants_usage,
            created: to.unix_time,
            id: quoted(""),
            model: json::quote(&to.model),
            ..Self::default()
        }
    }

    pub fn whole(self, reply: Json<'_>, usage: Usage) -> Expressed<String> {
        let [id, model, content, stop] = reply.pick(["id", "model", "content", "stop_reason"]);
        if !content.is_array() {
            return Err("no `content`".into());
        }
        let (mut said, mut thought, mut calls) = (String::new(), String::new(), Vec::new());
        for block in content.items() {
            let [kind, text, thinking, input] = block.pick(["type", "text", "thinking", "input"]);
            match kind.text().as_deref() {
                Some("text") => said += spelling(text),
                Some("thinking" | "redacted_thinking") => thought += spelling(thinking),
                Some("tool_use") => {
                    calls.push(tool_call(block, input.present().map_or("{}", Json::source)).end())
                }
                _ => return Err(Inexpressible::named("a block of type", kind)),
            }
        }
        let message = Object::default()
            .text("role", "assistant")
            .raw(
                "content",
                if said.is_empty() && !calls.is_empty() { "null".to_owned() } else { quoted(&said) },
            )
            .maybe("reasoning_content", (!thought.is_empty()).then(|| quoted(&thought)))
            .list("tool_calls", &calls);
        let choice = choice("message", message, Some(finish_reason(stop)?));
        let completion = envelope("chat.completion", id.source(), model.source(), self.created);
        Ok(completion.raw("choices", choice).raw("usage", usage_report(usage)).end())
    }

    pub fn event(&mut self, event: Json<'_>, out: &mut String) -> Expressed<()> {
        let [kind, index, message, block, delta] =
            event.pick(["type", "index", "message", "content_block", "delta"]);
        let change = match kind.text().as_deref() {
            Some("message_start") => {
                [self.id, self.model] = message.pick(["id", "model"]).map(|it| quoted(spelling(it)));
                Object::default().text("role", "assistant").text("content", "")
            }
            Some("content_block_start") => self.begin(index.as_u64(), block)?,
            Some("content_block_delta") => match self.open_calls.get_mut(&index.as_u64()) {
                Some(call) => call.extend(spelling(delta.get("partial_json"))),
                None => words(delta),
            },
            Some("content_block_stop") => match self.open_calls.remove(&index.as_u64()) {
                Some(OpenCall { index, unsent_input: Some(input) }) => arguments(index, json::quote(&input)),
                _ => Object::default(),
            },
            Some("message_delta") if delta.get("stop_reason").is_string() => {
                self.send(Object::default(), Some(finish_reason(delta.get("stop_reason"))?), out);
                self.has_finished = true;
                Object::default()
            }
            _ => Object::default(),
        };
        if !change.is_empty() {
            self.send(change, None, out);
        }
        Ok(())
    }

    pub fn finish(self, usage: Usage, out: &mut String) {
        if !self.has_finished {
            self.send(Object::default(), Some("stop"), out);
        }
        if self.reports_usage {
            out.extend(["data: ", &self.chunk("[]").raw("usage", usage_report(usage)).end(), "\n\n"]);
        }
        out.push_str("data: [DONE]\n\n");
    }

    fn begin(&mut self, block_index: Option<u64>, block: Json<'_>) -> Expressed<Object> {
        let [kind, input] = block.pick(["type", "input"]);
        match kind.text().as_deref() {
            Some("text" | "thinking" | "redacted_thinking") => Ok(words(block)),
            Some("tool_use") if self.open_calls.len() == MOST_OPEN_CALLS => {
                Err("over 1,024 tool calls".into())
            }
            Some("tool_use") => {
                let (index, input) = (self.calls_begun, input.present().map_or("{}", Json::source));
                self.calls_begun += 1;
                self.open_calls.insert(block_index, OpenCall { index, unsent_input: Some(input.to_owned()) });
                Ok(Object::default().list("tool_calls", &[tool_call(block, "").number("index", index).end()]))
            }
            _ => Err(Inexpressible::named("a block of type", kind)),
        }
    }

    fn chunk(&self, choices: &str) -> Object {
        envelope("chat.completion.chunk", &self.id, &self.model, self.created).raw("choices", choices)
    }

    fn send(&self, delta: Object, finish_reason: Option<&str>, out: &mut String) {
        out.extend(["data: ", &self.chunk(&choice("delta", delta, finish_reason)).end(), "\n\n"]);
    }
}

impl OpenCall {
    fn extend(&mut self, spelling: &str) -> Object {
        if spelling.is_empty() {
            return Object::default();
        }
        self.unsent_input = None;
        arguments(self.index, quoted(spelling))
    }
}

fn arguments(index: u64, string: String) -> Object {
    let call = Object::default()
        .number("index", index)
        .raw("function", Object::default().raw("arguments", string).end());
    Object::default().list("tool_calls", &[call.end()])
}

fn words(block: Json<'_>) -> Object {
    let [text, thinking] =
        block.pick(["text", "thinking"]).map(|it| (!spelling(it).is_empty()).then(|| it.source()));
    Object::default().maybe("content", text).maybe("reasoning_content", thinking)
}

fn tool_call(block: Json<'_>, arguments: &str) -> Object {
    let [id, name] = block.pick(["id", "name"]);
    let function = Object::default().copy("name", name).text("arguments", arguments);
    Object::of_type("function").copy("id", id).raw("function", function.end())
}

fn envelope(object: &str, id: &str, model: &str, created: u64) -> Object {
    Object::default().raw("id", id).text("object", object).number("created", created).raw("model", model)
}

fn choice(name: &str, content: Object, finish_reason: Option<&str>) -> String {
    let choice = Object::default().number("index", 0).raw(name, content.end());
    list(&[choice.raw("finish_reason", finish_reason.map_or("null".to_owned(), quoted)).end()])
}

fn finish_reason(stop: Json<'_>) -> Expressed<&'static str> {
    match stop.text().as_deref() {
        None | Some("end_turn" | "stop_sequence") => Ok("stop"),
        Some("max_tokens" | "model_context_window_exceeded") => Ok("length"),
        Some("tool_use") => Ok("tool_calls"),
        Some("refusal") => Ok("content_filter"),
        // Such as `schema_enforcement_failed`, which must not pass for a good answer.
        Some(_) => Err(Inexpressible::named("the stop reason", stop)),
    }
}

fn usage_report(usage: Usage) -> String {
    let details = Object::default()
        .number("cached_tokens", usage.cached.0)
        .number("cache_write_tokens", usage.cache_write.0);
    Object::default()
        .number("prompt_tokens", usage.input.0)
        .number("completion_tokens", usage.output.0)
        .number("total_tokens", usage.total().0)
        .raw("prompt_tokens_details", details.end())
        .end()
}
