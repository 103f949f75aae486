mod checks;
mod limits;
mod waits;
mod workers;

use serde_json::{Value, json};

use super::testing::{calling, saying};
use crate::run::*;
use crate::scheduler::testing::FakeEngine;

#[test]
fn an_agent_moves_through_its_states_to_an_answer() {
    use AgentState::*;
    let mut fake = FakeEngine::agent("instructions: Be brief., tools: [echo]");
    assert_eq!(
        json!(fake.asked().1.messages),
        json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}])
    );
    fake.reply(calling(&[("echo", json!({"n": 1})), ("echo", json!({"n": 2}))]));
    assert_eq!(fake.calls.len(), 2);
    assert_eq!(fake.use_tools().last_shown(), r#"{"n":2}"#);
    assert_eq!(fake.reply(saying("Done.")).result(), Ok(json!("Done.")));
    let states = fake.runs[&fake.root].1.iter().filter_map(|entry| match entry.event {
        Event::AgentChanged { state } => Some(state),
        _ => None,
    });
    assert_eq!(states.collect::<Vec<_>>(), [Planning, ToolCalling, Observing, Planning, Responding]);
    assert_eq!((fake.conversation().state, fake.conversation().steps), (Idle, 2));
}

fn failure(kind: RunErrorKind) -> Result<Value, RunError> {
    Err(RunError::new(kind, "it broke"))
}

fn approve(fake: &mut FakeEngine, node: &str, data: Value) {
    fake.signal(Signal::Approve { slot: Slot::named(node), by: "ann".into(), data: data.into() }).unwrap();
}

fn reject(fake: &mut FakeEngine, node: &str) {
    fake.signal(Signal::Reject { slot: Slot::named(node), by: "ann".into(), reason: "no".into() }).unwrap();
}

#[test]
fn an_error_that_is_safe_to_retry_is_tried_twice_more_before_the_model_sees_it() {
    let mut fake = FakeEngine::agent("tools: [echo]");
    fake.reply(calling(&[("echo", json!({"fail": 2})), ("echo", json!({"fail": 3}))]));
    fake.use_tools().pass(1000).use_tools().pass(1000).use_tools();
    let results: Vec<_> = fake.asked().1.messages[2..].iter().map(|message| &message["content"]).collect();
    assert_eq!(results, [r#"{"fail":2}"#, r#"{"status":"error","data":"it broke"}"#]);
    assert_eq!(fake.performed.len(), 1 + 6 + 1);
}

#[test]
fn an_error_that_another_try_would_not_mend_goes_straight_to_the_model() {
    for kind in [RunErrorKind::Failed, RunErrorKind::Refused] {
        let mut fake = FakeEngine::agent("tools: [send]");
        fake.reply(calling(&[("send", json!({}))])).answer(0, failure(kind), 0);
        assert!(fake.last_shown().contains("it broke"));
    }
}

#[test]
fn malformed_calls_go_back_as_errors_in_a_conversation_that_providers_accept() {
    let mut fake = FakeEngine::agent("tools: [echo]");
    let calls = json!([
        {"id": "x", "function": {"name": "echo", "arguments": "{\"a\": "}},
        {"id": "x", "function": {"name": "ecko", "arguments": "{}"}},
        {"function": {"name": "send", "arguments": "{}"}},
        {"id": 7, "function": {"name": "echo", "arguments": "[1]"}},
        "nonsense",
        {"function": {"name": "echo", "arguments": {"a": 1}}, "signature": "kept"},
        {"function": {"name": "echo", "arguments": ""}},
    ]);
    let messages = fake.reply(json!({"tool_calls": calls})).use_tools().asked().1.messages.clone();
    let expected =
        ["not valid JSON", "did you mean", "no tool", "not a JSON object", "no tool", r#"{"a":1}"#, "{}"];
    for (result, expected) in messages[2..].iter().zip(expected) {
        assert!(result["content"].as_str().unwrap().contains(expected), "{result} lacks {expected}");
    }
    let mended = messages[1]["tool_calls"].as_array().unwrap();
    let ids: std::collections::HashSet<_> = mended.iter().map(|call| call["id"].as_str().unwrap()).collect();
    assert_eq!((ids.len(), &mended[0]["function"]["arguments"]), (7, &json!("{}")));
    assert_eq!(mended[5]["signature"], "kept");
    assert_eq!(fake.called(), "step1 step1[5] step1[6] step2");
}

#[test]
fn an_empty_reply_is_asked_for_again_and_a_failed_run_goes_on_from_its_step() {
    let mut fake = FakeEngine::agent("tools: [send]");
    fake.reply(calling(&[("send", json!({}))])).use_tools();
    fake.reply(saying(" ")).pass(1000).reply(json!({})).pass(1000).reply(json!({"tool_calls": []}));
    assert_eq!(fake.result(), Err("step2: the model gave neither text nor a tool call".into()));
    assert_eq!(fake.conversation().state, AgentState::Failed);
    fake.signal(Signal::Retry { by: "ann".into() }).unwrap();
    assert_eq!(fake.reply(saying("Sent.")).result(), Ok(json!("Sent.")));
    assert_eq!(fake.called().matches("step1[0]").count(), 1);
}

#[test]
fn a_skill_is_offered_as_a_tool_and_runs_as_a_child() {
    let skill = "{name: twice, version: 1, description: Doubles., inputs: {n: {type: integer}}, \
        nodes: {x: {value: '{{ inputs.n * 2 }}'}}, output: '{{ nodes.x.output }}'}";
    let mut fake = FakeEngine::agents(&[skill, "agents: {a: {model: m, skills: [twice@1]}}"]);
    let offer = &fake.asked().1.tools[0]["function"];
    assert_eq!((&offer["name"], &offer["parameters"]["required"]), (&json!("twice"), &json!(["n"])));
    assert!(fake.reply(calling(&[("twice", json!({}))])).last_shown().contains("is required"));
    assert_eq!(fake.reply(calling(&[("twice", json!({"n": 4}))])).last_shown(), "8");
}

#[test]
fn a_flows_node_runs_an_agent_for_each_item() {
    let flow = "{nodes: {work: {agent: a, map: [x, y], prompt: 'Do {{ item }}'}}, output: '{{ nodes.work.output }}'}";
    let mut fake = FakeEngine::start(flow, &["agents: {a: {model: m}}"]);
    assert_eq!(fake.settle().result(), Ok(json!(["Do x", "Do y"])));
}

#[test]
fn the_journal_holds_each_message_once() {
    let mut fake = FakeEngine::agent("tools: [echo], max_steps: 60");
    for n in 0..50 {
        fake.reply(calling(&[("echo", json!({"n": n}))])).answer(0, Ok(json!(format!("result {n}."))), 0);
    }
    assert_eq!(json!(fake.runs[&fake.root].1).to_string().matches("result 0.").count(), 1);
}
