//! A compressed Messages history keeps Anthropic's rules, which the mock here enforces.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::harness::claude;
use crate::harness::*;

const BINDS_THINKING: &str = "claude-opus-5-5";
const OLDER: &str = "claude-sonnet-4-5";
const TURNS: usize = 30;

fn blocks(message: &Value) -> Vec<Value> {
    let as_block = || vec![json!({"type": "text", "text": message["content"]})];
    message["content"].as_array().cloned().unwrap_or_else(as_block)
}

fn unmarked(messages: &[Value]) -> Vec<Value> {
    let bare = |message: &Value| {
        let mut blocks = blocks(message);
        blocks.iter_mut().for_each(|block| drop(block.as_object_mut().unwrap().remove("cache_control")));
        json!({"role": message["role"], "content": blocks})
    };
    messages.iter().map(bare).collect()
}

fn signature(prefix: &[Value]) -> String {
    let mut hasher = DefaultHasher::new();
    json!(unmarked(prefix)).to_string().hash(&mut hasher);
    hasher.finish().to_string()
}

fn rule_violation(request: &Value) -> Option<&'static str> {
    let messages = request["messages"].as_array().unwrap();
    let ids = |at: usize, field: &str| -> Vec<Value> {
        messages.get(at).map(blocks).iter().flatten().filter_map(|block| block.get(field).cloned()).collect()
    };
    for (at, message) in messages.iter().enumerate() {
        let next_role = messages.get(at + 1).map(|next| &next["role"]);
        if ids(at, "id") != ids(at + 1, "tool_use_id") {
            return Some("tool_use and tool_result do not pair");
        } else if message["role"] == "system" && next_role.is_some_and(|role| role == "user") {
            return Some("a system message must precede the assistant's");
        } else if request["model"] == BINDS_THINKING
            && ids(at, "signature").iter().any(|given| *given != signature(&messages[..at]))
        {
            return Some(
                "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
            );
        }
    }
    let starts_turn = |message: &Value| message["role"] == "user" && blocks(message)[0]["type"] == "text";
    let turn = messages.iter().rposition(starts_turn).unwrap_or(0);
    let opener = (turn..messages.len()).find(|&at| messages[at]["role"] == "assistant");
    let must_think = request["thinking"]["type"] == "enabled";
    opener
        .filter(|&at| must_think && ids(at, "signature").is_empty())
        .map(|_| "the turn must start with thinking")
}

/// Calls a tool at every step, and thinks at every `thinks_every`th.
async fn strict_provider(thinks_every: usize) -> Provider {
    let provider = Provider::start().await;
    provider.answer_with(move |call| {
        let request = call.json();
        if let Some(rule_violation) = rule_violation(&request) {
            return Reply::json(400, claude::error("invalid_request_error", rule_violation));
        }
        let step = request["metadata"]["step"].as_u64().unwrap() as usize;
        let signature = signature(request["messages"].as_array().unwrap());
        let content = [
            json!({"type": "thinking", "thinking": format!("Aisle {step} is next."), "signature": signature}),
            json!({"type": "tool_use", "id": format!("toolu_{step}"), "name": "stock", "input": {"aisle": step}}),
        ];
        let content = &content[usize::from(!step.is_multiple_of(thinks_every))..];
        Reply::json(200, claude::message(json!(content), json!({"input_tokens": 9, "output_tokens": 2})))
    });
    provider
}

/// Resends its whole history, with a cache mark on each message at `marks`, counted from the end.
struct Agent {
    request: Value,
    history: Vec<Value>,
    marks: &'static [usize],
    step: usize,
}

impl Agent {
    fn new(model: &str, thinking: &str, marks: &'static [usize]) -> Self {
        let request = json!({"model": model, "max_tokens": 2000, "thinking": {"type": thinking}});
        let history = vec![
            json!({"role": "user", "content": "Find the shelves that are running low."}),
            json!({"role": "system", "content": "Work one aisle at a time."}),
        ];
        Self { request, history, marks, step: 0 }
    }

    async fn take_step(&mut self, gateway: &Gateway, budget: u64) -> ClientReply {
        let mut messages = self.history.clone();
        for at in self.marks.iter().filter_map(|back| self.history.len().checked_sub(back + 1)) {
            let mut blocks = blocks(&messages[at]);
            blocks.last_mut().unwrap()["cache_control"] = json!({"type": "ephemeral"});
            messages[at]["content"] = blocks.into();
        }
        (self.request["messages"], self.request["metadata"]) = (messages.into(), json!({"step": self.step}));
        let answer =
            gateway.post("/messages", &self.request).header("x-orkas-context-budget", budget).await.ok();

        let step = self.step;
        let shelves: Vec<_> =
            (0..40).map(|n| json!({"shelf": format!("A{step}-{n}"), "units": n * step})).collect();
        let result = json!({"type": "tool_result", "tool_use_id": format!("toolu_{step}"), "content": json!(shelves).to_string()});
        self.history.push(json!({"role": "assistant", "content": answer.json()["content"]}));
        self.history.push(json!({"role": "user", "content": [result]}));
        self.step += 1;
        answer
    }

    /// The messages that the provider got at each step, none of which it refused.
    async fn run(mut self, thinks_every: usize) -> Vec<Vec<Value>> {
        let provider = strict_provider(thinks_every).await;
        let gateway = claude::setup(&[&provider]).start().await;
        for step in 0..TURNS {
            let answer = self.take_step(&gateway, 5000).await;
            assert_eq!(answer.number("x-orkas-attempts"), 1, "step {step}");
            assert!(answer.number("x-orkas-tokens-sent") <= 5000, "step {step}");
            assert!(step + 1 < TURNS || answer.number("x-orkas-tokens-in") > 15_000);
        }
        provider.calls().iter().map(|call| call.json()["messages"].as_array().unwrap().clone()).collect()
    }
}

fn occurrences(messages: &[Value], field: &str) -> usize {
    messages.iter().flat_map(blocks).filter(|block| block.get(field).is_some()).count()
}

#[tokio::test]
async fn bound_thinking_goes_at_a_compaction_and_is_kept_until_the_next() {
    let sent = Agent::new(BINDS_THINKING, "adaptive", &[0]).run(1).await;

    let mut compactions = 0;
    for [before, after] in sent.array_windows() {
        let extends = unmarked(after).starts_with(&unmarked(before));
        let expected = if extends { occurrences(before, "signature") + 1 } else { 0 };
        assert_eq!(occurrences(after, "signature"), expected);
        compactions += usize::from(!extends);
    }
    assert!((2..TURNS / 3).contains(&compactions), "{compactions}");
}

#[tokio::test]
async fn an_older_models_tool_loop_still_opens_with_a_step_that_thought() {
    for thinks_every in [4, TURNS] {
        let sent = Agent::new(OLDER, "enabled", &[0]).run(thinks_every).await;

        assert!(sent[TURNS - 1].len() < TURNS);
        assert!(sent[1..].iter().all(|messages| occurrences(messages, "signature") > 0));
    }
}

#[tokio::test]
async fn moving_cache_marks_all_survive_and_change_nothing_else() {
    let plain = Agent::new(BINDS_THINKING, "adaptive", &[]).run(1).await;
    let marked = Agent::new(BINDS_THINKING, "adaptive", &[0, 1, 4, 20]).run(1).await;

    for (step, (plain, marked)) in plain.iter().zip(&marked).enumerate() {
        assert_eq!(unmarked(plain), unmarked(marked), "step {step}");
        assert_eq!(occurrences(&marked[marked.len() - 2..], "cache_control"), 2, "step {step}");
        assert!((2..=4).contains(&occurrences(marked, "cache_control")), "step {step}");
    }
    let note =
        marked[TURNS - 1].iter().skip(1).take_while(|message| message["role"] == "user").last().unwrap();
    assert_eq!(note["content"][0]["cache_control"], json!({"type": "ephemeral"}));
}

#[tokio::test]
async fn thinking_that_a_new_budget_invalidates_is_removed_and_the_call_repeated() {
    let provider = strict_provider(1).await;
    let gateway = claude::setup(&[&provider]).start().await;
    let mut agent = Agent::new(BINDS_THINKING, "adaptive", &[0]);
    for _ in 0..12 {
        agent.take_step(&gateway, 5000).await;
    }

    let mut attempts = Vec::new();
    for budget in [7000, 6000, 8000] {
        attempts.push(agent.take_step(&gateway, budget).await.number("x-orkas-attempts"));
    }

    assert_eq!(attempts.iter().max(), Some(&2));
}

#[tokio::test]
async fn a_conversation_with_bound_thinking_goes_on_once_compression_stops() {
    let provider = strict_provider(1).await;
    let gateway = claude::setup(&[&provider]).start().await;
    let mut agent = Agent::new(BINDS_THINKING, "adaptive", &[0]);
    for _ in 0..12 {
        agent.take_step(&gateway, 5000).await;
    }

    for _ in 0..2 {
        agent.take_step(&gateway, 500_000).await;

        assert_eq!(
            provider.last_call().json()["messages"].as_array().unwrap().len(),
            agent.history.len() - 2
        );
    }
}

#[tokio::test]
async fn a_request_for_the_providers_summary_or_its_long_window_keeps_its_history() {
    let provider = Provider::start().await;
    provider.always(claude::says("Hi", json!({"input_tokens": 9, "output_tokens": 2})));
    let setup =
        claude::setup(&[&provider]).route("context: {}").with("models: {claude-haiku-4-5: {window: 3000}}");
    let turn = |n| [("user", format!("Part {n}?")), ("assistant", format!("Part {n} is late. ").repeat(99))];
    let turns = (0..12).flat_map(turn).chain([("user", "Go on.".into())]);
    let turns = Value::from_iter(turns.map(|(role, text)| json!({"role": role, "content": text})));
    let request = json!({"model": "claude-haiku-4-5", "max_tokens": 99, "messages": turns});
    let gateway = setup.start().await;
    let long = || gateway.post("/messages", &request).header("anthropic-beta", "context-1m-2025-08-07");
    let summary = chat::with(request.clone(), "compaction", json!({"type": "summarize"}));
    let summary = gateway.post("/messages", summary).header("anthropic-beta", "context-1m-2025-08-07");

    assert!(gateway.post("/messages", &request).await.ok().header("x-orkas-compression").is_some());
    assert_eq!(long().await.ok().header("x-orkas-compression"), None);
    assert!(long().header("x-orkas-context-budget", 2000).await.ok().header("x-orkas-compression").is_some());
    assert_eq!(summary.header("x-orkas-context-budget", 2000).await.ok().header("x-orkas-compression"), None);
}

#[tokio::test]
async fn a_history_that_the_provider_compacts_is_left_alone() {
    let provider = strict_provider(1).await;
    let gateway = claude::setup(&[&provider]).start().await;
    let mut agent = Agent::new(OLDER, "adaptive", &[]);
    agent
        .history
        .push(json!({"role": "assistant", "content": [{"type": "compaction", "content": "So far: none."}]}));
    agent.history.push(json!({"role": "user", "content": "Go on."}));

    for _ in 0..6 {
        assert_eq!(agent.take_step(&gateway, 1000).await.header("x-orkas-compression"), None);
    }
}

#[tokio::test]
async fn a_running_call_is_kept_until_its_last_result_and_may_then_go() {
    let provider = Provider::start().await;
    provider.always(claude::says("Hi", json!({"input_tokens": 9, "output_tokens": 2})));
    let gateway = claude::setup(&[&provider]).start().await;
    let mut messages = vec![json!({"role": "user", "content": "Build it."})];
    for step in 0..24 {
        let id = format!("toolu_{step}");
        let result = |id: &str, status| {
            let log = format!("line {step} of the log\n").repeat(100);
            json!({"type": "tool_result", "tool_use_id": id, "status": status, "content": log})
        };
        let mut results = vec![result(&id, if step == 1 { "running" } else { "completed" })];
        results.extend((step == 10).then(|| result("toolu_1", "completed")));
        let call = json!({"type": "tool_use", "id": id, "name": "run", "input": {}});
        messages.push(json!({"role": "assistant", "content": [call]}));
        messages.push(json!({"role": "user", "content": results}));

        let request = chat::with(claude::ask(""), "messages", messages.clone());
        gateway.post("/messages", request).header("x-orkas-context-budget", 3000).await.ok();

        let sent: Vec<_> =
            provider.last_call().json()["messages"].as_array().unwrap().iter().flat_map(blocks).collect();
        let has = |field: &str| sent.iter().any(|block| block[field] == "toolu_1");
        assert_eq!(has("id"), has("tool_use_id"), "step {step}");
        assert!(step < 23 || !has("id"));
    }
}
