//! Runs agents on the fake engine, with the test playing their model.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::flow::check_agent;
use crate::flow::testing::in_context;
use crate::run::*;
use crate::scheduler::testing::FakeEngine;

/// What each of the model's replies costs.
pub const STEP_TOKENS: u64 = 100;

/// Returns a run of the agent `a`. `library` has named flows, and configurations that begin with `agents:`.
pub fn spec(library: &[&str]) -> Result<Arc<RunSpec>, String> {
    let agent = in_context(library, |context| check_agent("a", context))?;
    let spec = agent.spec(&RunId("root".into()), json!({"prompt": "Go."}), Grant::default(), "ann");
    Ok(Arc::new(spec.unwrap()))
}

/// Returns an assistant's message with these calls.
pub fn calling(calls: &[(&str, Value)]) -> Value {
    let calls = calls.iter().enumerate().map(|(at, (name, args))| {
        json!({"id": format!("c{at}"), "type": "function", "function": {"name": name, "arguments": args.to_string()}})
    });
    json!({"role": "assistant", "content": null, "tool_calls": calls.collect::<Vec<_>>()})
}

pub fn saying(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

/// Each call is followed at once by its own result, as providers demand.
pub fn assert_paired(messages: &[Json]) {
    let mut owed = std::collections::VecDeque::new();
    for message in messages {
        let expected = owed.pop_front().unwrap_or(Value::Null);
        assert_eq!(message["tool_call_id"], expected, "{}", json!(messages));
        owed.extend(message["tool_calls"].as_array().into_iter().flatten().map(|call| call["id"].clone()));
    }
    assert!(owed.is_empty(), "{}", json!(messages));
}

impl FakeEngine {
    /// Starts the agent `a`, which has these keys besides its model.
    pub fn agent(keys: &str) -> Self {
        Self::agents(&[&format!("agents: {{a: {{model: m, {keys}}}}}")])
    }

    pub fn agents(library: &[&str]) -> Self {
        Self::crashing(spec(library).unwrap_or_else(|cause| panic!("{cause}")), Vec::new())
    }

    /// Returns the oldest open call to a model, and its index.
    pub fn asked(&self) -> (usize, &ModelCall) {
        let found = self.calls.iter().enumerate().find_map(|(at, (_, request))| match &request.effect {
            Effect::Model(call) => Some((at, call)),
            _ => None,
        });
        found.inspect(|(_, call)| assert_paired(&call.messages)).expect("no model is being asked")
    }

    /// Returns the tokens that this call may use, with its input.
    pub fn share(&self) -> u64 {
        let (run, request) = &self.calls[self.asked().0];
        self.reserved(run, &request.slot)
    }

    /// Returns the text of the last message that the model is being shown.
    pub fn last_shown(&self) -> &str {
        self.asked().1.messages.last().unwrap()["content"].as_str().unwrap()
    }

    pub fn reply(&mut self, message: Value) -> &mut Self {
        self.answer(self.asked().0, Ok(message), STEP_TOKENS);
        self.deliver();
        self
    }

    /// Makes every open tool call, and no call to a model.
    pub fn use_tools(&mut self) -> &mut Self {
        self.deliver();
        while let Some(at) =
            self.calls.iter().position(|(_, request)| !matches!(request.effect, Effect::Model(_)))
        {
            self.perform(at);
            self.deliver();
        }
        self
    }

    pub fn conversation(&self) -> Conversation {
        RunView::of(&self.root, &self.runs[&self.root].1).unwrap().agent.unwrap()
    }
}
