//! Tasks of several tool calls, and the script that stands in for a model on them.

use std::collections::HashMap;

use fastrand::Rng;
use serde_json::{Value, json};

pub const TOOLS: [&str; 4] = ["orders", "stock", "prices", "shipping"];

/// A task with this prompt asks a person, and so waits.
pub const ASK: &str = "Ask before you go on.";

/// 2 to 4 stages of 1 to 5 lookups. Those of a stage are independent, and a stage needs the one before.
pub struct Task(Vec<Vec<u64>>);

impl Task {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        Self(
            (0..random.u8(2..=4))
                .map(|_| (0..random.u8(1..=5)).map(|_| random.u64(..1 << 48)).collect())
                .collect(),
        )
    }

    pub fn prompt(&self) -> String {
        json!(self.0).to_string()
    }

    pub fn answer(&self) -> String {
        self.0.iter().flatten().map(|key| value_of(*key)).sum::<u64>().to_string()
    }
}

pub fn value_of(key: u64) -> u64 {
    Rng::with_seed(key).u64(..1000)
}

/// Calls the tools that the first unfinished stage still needs, also after an error, and finally adds up the results.
pub fn reply(messages: &[Value]) -> Value {
    let said_by = |role| {
        messages.iter().filter(move |one| one["role"] == role).filter_map(|one| one["content"].as_str())
    };
    let prompt = said_by("user").next().unwrap_or_default();
    let calling = |calls: Vec<Value>| json!({"role": "assistant", "content": null, "tool_calls": calls});
    let call = |id: u64, name: &str, args: Value| {
        let id = format!("call_{}_{id}", messages.len());
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": args.to_string()}})
    };
    if prompt.starts_with(ASK) {
        return calling(vec![call(0, "ask_person", json!({"question": "Go on?"}))]);
    }
    let results = said_by("tool").filter_map(|text| text.parse::<Value>().ok());
    let known: HashMap<u64, u64> =
        results.filter_map(|one| Some((one["key"].as_u64()?, one["value"].as_u64()?))).collect();
    for stage in serde_json::from_str::<Vec<Vec<u64>>>(prompt).unwrap_or_default() {
        let missing = stage.into_iter().filter(|key| !known.contains_key(key));
        let calls: Vec<_> =
            missing.map(|key| call(key, TOOLS[key as usize % TOOLS.len()], json!({"key": key}))).collect();
        if !calls.is_empty() {
            return calling(calls);
        }
    }
    json!({"role": "assistant", "content": known.values().sum::<u64>().to_string()})
}
