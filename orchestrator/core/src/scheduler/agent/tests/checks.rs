use serde_json::json;

use crate::flow::accept_inputs;
use crate::run::Work;
use crate::scheduler::agent::testing::spec;
use crate::scheduler::testing::FakeEngine;

#[test]
fn a_mistake_in_an_agent_is_named_with_its_place() {
    let cases = [
        ("tools: [echo]", "agents.a: an agent needs a `model`"),
        ("model: m, tools: [ecko]", r#"agents.a.tools[0]: there is no tool "ecko"; did you mean "echo"?"#),
        ("model: m, tools: [wipe]", "dangerous domain, which this run was not granted"),
        ("model: m, tools: [x*]", r#"there is no tool "x*""#),
        ("model: m, skills: [nope]", r#"agents.a.skills[0]: there is no skill "nope""#),
        ("model: m, workers: [b]", r#"agents.a.workers[0]: there is no agent "b""#),
        (
            "model: m, tools: [echo], approve: [send]",
            r#"agents.a.approve: the agent has no tool or skill "send""#,
        ),
        (
            "model: m, workers: [a]",
            r#"agents.a.workers[0]: this leads back to agent "a", which needs a `budget`"#,
        ),
        ("model: m, workers: [b]}, b: {model: m, workers: [a]", "agents.b.workers[0]: this leads back"),
        (
            "debate: {speakers: [b, c], judge: d, rounds: 21}}, b: {model: m}, c: {model: m}, d: {model: m",
            r#"agents.a.debate: each round takes a step or more, and "b" has `max_steps: 20`"#,
        ),
        ("model: m, timeout: 0s", "agents.a.timeout: must be longer than zero"),
        ("model: m, settings: {tools: []}", "`tools` follows from"),
    ];
    for (keys, expected) in cases {
        let cause = spec(&[&format!("agents: {{a: {{{keys}}}}}")]).unwrap_err();
        assert!(cause.starts_with("lib.yaml:1: ") && cause.contains(expected), "{cause}");
    }
}

#[test]
fn a_prefix_offers_only_the_tools_that_are_granted() {
    let fake = FakeEngine::agent("tools: ['*', echo]");
    let offered: Vec<_> = fake.asked().1.tools.iter().map(|tool| &tool["function"]["name"]).collect();
    assert_eq!(offered, ["echo", "search", "loose", "send"]);
}

#[test]
fn a_task_is_a_prompt_or_chat_messages() {
    let work = Work::Agent { agent: "a".into(), library: Default::default() };
    let accept = |inputs| accept_inputs(&work, inputs);
    assert!(accept(json!({"messages": [{"role": "user", "content": "Hi"}], "prompt": "Go."})).is_ok());
    for bad in
        [json!(null), json!([]), json!({"prompt": " "}), json!({"prompt": 1}), json!({"messages": [1]})]
    {
        assert!(accept(bad).is_err());
    }
    assert!(accept(json!({"promt": "x"})).unwrap_err().0.contains("did you mean"));
}
