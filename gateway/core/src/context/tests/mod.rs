//! Compression from a list of messages to the list that is sent.

mod cases;
mod condensing;
mod in_force;
mod persons_words;
mod properties;
mod provider_rules;
mod trail;

use serde_json::{Value, json};

use super::*;
use crate::catalogue::Counting;
use crate::json::{Document, ItemHints};
use crate::protocol::chat::history::ChatHistory;
use crate::protocol::counts::CountCache;
use crate::protocol::history::HistoryFormat;
use crate::protocol::messages::history::MessagesHistory;
use crate::protocol::responses::history::Items;

/// A gateway's caches, and one route's settings.
struct Fixture {
    compressor: Compressor,
    counts: CountCache,
    hints: ItemHints,
    settings: ContextSettings,
    format: &'static dyn HistoryFormat,
}

#[derive(Debug, PartialEq)]
struct SentRequest {
    messages: Vec<Value>,
    tokens: u64,
    cached: u64,
    stages: Vec<Stage>,
}

impl Fixture {
    fn new(settings: &Value) -> Self {
        let settings: ContextSettings = serde_json::from_value(settings.clone()).unwrap();
        settings.check().unwrap();
        Self {
            compressor: Compressor::new(8 << 20),
            counts: CountCache::new(4096),
            hints: ItemHints::new(4096),
            settings,
            format: &ChatHistory,
        }
    }

    fn of_messages(settings: &Value) -> Self {
        Self { format: &MessagesHistory, ..Self::new(settings) }
    }

    fn of_responses(settings: &Value) -> Self {
        Self { format: &Items, ..Self::new(settings) }
    }

    fn with<T>(&self, messages: &[Value], work: impl FnOnce(&Conversation<'_>) -> T) -> T {
        let body = json!({ self.format.field(): messages }).to_string();
        let document =
            Document::parse(body.into(), &["messages", "input"], Fingerprint::default(), &self.hints)
                .unwrap();
        work(&Conversation::new(&document, self.format, Counting::default(), Tokens(3), &self.counts))
    }

    fn count(&self, messages: &[Value]) -> u64 {
        self.with(messages, |conversation| conversation.tokens().0)
    }

    fn send(&self, messages: &[Value]) -> SentRequest {
        self.with(messages, |conversation| {
            let bounds = self.settings.bounds(self.settings.budget, None);
            let Some(sent) = self.compressor.compress(conversation, &self.settings, bounds) else {
                return SentRequest {
                    messages: messages.to_vec(),
                    tokens: conversation.tokens().0,
                    cached: 0,
                    stages: vec![],
                };
            };
            let message = |entry: &Entry| match entry {
                Entry::Kept(index) => messages[*index].clone(),
                Entry::Written(written) => serde_json::from_slice(&written.json).unwrap(),
            };
            let messages = sent.entries.iter().map(message).collect();
            SentRequest { messages, tokens: sent.tokens.0, cached: sent.cached.0, stages: sent.stages }
        })
    }
}

impl SentRequest {
    /// The content of every message.
    fn text(&self) -> String {
        self.messages.iter().filter_map(|message| message["content"].as_str()).collect::<Vec<_>>().join("\n")
    }

    /// Where `text` stands in any string of the request, each time that it does.
    fn find(&self, text: &str) -> Vec<usize> {
        let (request, quoted) = (json!(self.messages).to_string(), json!(text).to_string());
        request.match_indices(&quoted[1..quoted.len() - 1]).map(|(at, _)| at).collect()
    }

    fn has(&self, text: &str) -> bool {
        !self.find(text).is_empty()
    }
}

fn says(role: &str, text: impl Into<String>) -> Value {
    json!({"role": role, "content": text.into()})
}

fn calls(reasoning: Option<String>, ids: &[String], arguments: &Value) -> Value {
    let call = |id| json!({"id": id, "type": "function", "function": {"name": "run", "arguments": arguments.to_string()}});
    json!({"role": "assistant", "content": reasoning, "tool_calls": ids.iter().map(call).collect::<Vec<_>>()})
}

fn answers(id: &str, result: impl Into<Value>) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": result.into()})
}

/// About a token a word, with nothing in it that a model could not guess.
fn prose(words: usize, seed: usize) -> String {
    const WORDS: [&str; 11] =
        ["the", "parcel", "left", "our", "store", "after", "review", "while", "stock", "stayed", "low."];
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..words).map(|_| WORDS[random.usize(..WORDS.len())]).collect::<Vec<_>>().join(" ")
}

fn opening() -> Vec<Value> {
    vec![says("system", "You run a depot."), says("user", "Why are parcels late?")]
}

fn exchange(turn: usize, result: impl Into<Value>) -> [Value; 2] {
    let id = format!("call_{turn}");
    [calls(Some(prose(20, turn)), std::slice::from_ref(&id), &json!({"page": turn})), answers(&id, result)]
}

/// About 300 tokens a turn.
fn routine(turns: std::ops::Range<usize>) -> Vec<Value> {
    let result =
        |turn| json!({"parcel": format!("PCL-{turn:04}"), "state": "late", "notes": prose(220, turn)});
    turns.flat_map(|turn| exchange(turn, result(turn).to_string())).collect()
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (1..=count).map(|n| line(n) + "\n").collect()
}

/// One step in chat completions, which calls `tool`.
fn step(why: &str, tool: &str, arguments: &Value, result: &str) -> Vec<Value> {
    let call = json!({"id": "c", "type": "function", "function": {"name": tool, "arguments": arguments.to_string()}});
    vec![json!({"role": "assistant", "content": why, "tool_calls": [call]}), answers("c", result)]
}

/// One step in Messages. `result` has the fields of the `tool_result` block, and `after` follows it.
fn claude_step(tool: &str, input: &Value, mut result: Value, after: &[&str]) -> Vec<Value> {
    (result["type"], result["tool_use_id"]) = ("tool_result".into(), "t".into());
    let texts = after.iter().map(|text| json!({"type": "text", "text": text}));
    vec![
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": tool, "input": input}]}),
        json!({"role": "user", "content": Vec::from_iter([result].into_iter().chain(texts))}),
    ]
}

fn claude_routine(turns: std::ops::Range<usize>) -> Vec<Value> {
    let step = |turn| {
        claude_step(
            "Bash",
            &json!({"command": format!("stock {turn}")}),
            json!({"content": prose(260, turn)}),
            &[],
        )
    };
    turns.flat_map(step).collect()
}

fn codex_step(tool: &str, arguments: &Value, output: &str) -> Vec<Value> {
    vec![
        json!({"type": "function_call", "call_id": "c", "name": tool, "arguments": arguments.to_string()}),
        json!({"type": "function_call_output", "call_id": "c", "output": output}),
    ]
}

fn codex_routine(turns: std::ops::Range<usize>) -> Vec<Value> {
    turns
        .flat_map(|turn| {
            codex_step("exec_command", &json!({"cmd": format!("stock {turn}")}), &prose(260, turn))
        })
        .collect()
}
