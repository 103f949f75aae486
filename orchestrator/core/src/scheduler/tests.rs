use serde_json::{Value, json};

use super::testing::{FakeEngine, slot};
use crate::flow::testing::chain;
use crate::run::NodeStatus::{Cancelled, Failed, Skipped, TimedOut};
use crate::run::*;

fn approve(node: &str) -> Signal {
    Signal::Approve { slot: slot(node), by: "ann".into(), data: Json::default() }
}

fn retry() -> Signal {
    Signal::Retry { by: "ann".into() }
}

fn shares(fake: &FakeEngine) -> Vec<u64> {
    fake.calls.iter().map(|(run, request)| fake.reserved(run, &request.slot)).collect()
}

#[test]
fn a_join_behind_a_skipped_branch_runs_once() {
    let flow = "nodes:
      root: {tool: echo, args: {count: 0}}
      some: {needs: [root], when: nodes.root.output.count > 0, tool: echo}
      more: {needs: [some], tool: echo}
      none: {needs: [root], tool: echo}
      join: {needs: [more, none, none], tool: echo, args: {x: \"{{ nodes.more.output or 'no' }}\"}}\n\
    output: '{{ nodes.join.output.x }}'";
    let mut fake = FakeEngine::start(flow, &[]);
    assert_eq!(fake.settle().result(), Ok(json!("no")));
    assert_eq!((fake.called().as_str(), fake.ended("more")), ("root none join", Some(Skipped)));
}

#[test]
fn calls_are_held_to_concurrency_and_waits_take_no_room() {
    let flow =
        "{concurrency: 2, nodes: {ask: {approval: ok}, a: {tool: echo, map: [1, 2]}, b: {tool: echo}}}";
    let mut fake = FakeEngine::start(flow, &[]);
    assert_eq!((fake.called().as_str(), fake.status()), ("a[0] a[1]", RunStatus::Running));
    assert_eq!(fake.settle().status(), RunStatus::Waiting);
}

#[test]
fn a_call_that_takes_minutes_is_made_once() {
    let mut fake = FakeEngine::start("nodes: {slow: {tool: echo, timeout: 1h, retry: {max: 2}}}", &[]);
    for _ in 0..30 {
        assert_eq!(fake.pass(60_000).status(), RunStatus::Running);
    }
    assert_eq!((fake.settle().status(), fake.called().as_str()), (RunStatus::Succeeded, "slow"));
}

#[test]
fn a_retry_waits_twice_as_long_each_time_and_a_crash_uses_none_up() {
    let mut fake =
        FakeEngine::start("nodes: {a: {tool: echo, args: {fail: 9}, retry: {max: 2, backoff: 1s}}}", &[]);
    fake.crash();
    assert!(fake.settle().pass(999).calls.is_empty());
    assert!(fake.pass(251).settle().pass(1999).calls.is_empty());
    assert_eq!(fake.pass(501).settle().result(), Err(r#"node "a": it broke"#.into()));
    let attempts: Vec<_> =
        fake.performed.iter().map(|(_, request)| (request.attempt, request.again)).collect();
    assert_eq!(attempts, [(1, false), (1, true), (2, false), (3, false)]);
}

#[test]
fn a_failure_stops_the_rest_and_a_retry_keeps_finished_work() {
    let flow = "nodes: {a: {tool: echo}, b: {tool: echo, args: {fail: 1}}, c: {tool: echo}, d: {needs: [b], tool: echo}}";
    let mut fake = FakeEngine::start(flow, &[]);
    assert!(fake.signal(retry()).is_err());
    assert_eq!(fake.settle().status(), RunStatus::Failed);
    assert_eq!([fake.ended("b"), fake.ended("c"), fake.ended("d")], [Some(Failed), Some(Cancelled), None]);
    fake.signal(retry()).unwrap();
    assert_eq!(fake.settle().status(), RunStatus::Succeeded);
    assert_eq!(fake.called(), "a b c b c d");
}

#[test]
fn a_retried_node_shows_its_own_times_and_no_earlier_error() {
    let flow = "nodes: {a: {tool: echo, map: '[0, 1]', args: {fail: '{{ item }}'}}, b: {tool: echo}}";
    let mut fake = FakeEngine::start(flow, &[]);
    let view = |fake: &FakeEngine| RunView::of(&fake.root, &fake.runs[&fake.root].1).unwrap();
    assert_eq!(fake.settle().pass(20_000).status(), RunStatus::Failed);
    fake.signal(retry()).unwrap();
    assert!(view(&fake).slots().all(|(_, node)| node.error.is_none()));

    let done = view(fake.pass(5).settle());
    let times = ["a", "a[0]", "a[1]"].map(|name| done.node(&Slot::named(name)).unwrap());
    let times = times.map(|node| (node.started_at.unwrap(), node.ended_at.unwrap()));
    assert_eq!(times, [(20_000, 20_005), (0, 0), (20_000, 20_005)]);
}

#[test]
fn an_attempt_in_doubt_is_sent_again_only_once() {
    let mut fake = FakeEngine::start("nodes: {a: {tool: send}}", &[]);
    let resend = |attempt| Signal::Resend { slot: slot("a"), by: "ann".into(), attempt };
    for attempt in 1..=2 {
        assert!(fake.signal(resend(attempt)).is_err());
        fake.answer(0, Err(RunError::new(RunErrorKind::Uncertain, "it may have been sent")), 0);
        assert!(fake.signal(resend(attempt - 1)).is_err());
        fake.signal(resend(attempt)).unwrap();
    }
    assert_eq!((fake.settle().status(), fake.performed.len()), (RunStatus::Succeeded, 3));
}

#[test]
fn an_alternate_stands_in_only_after_a_failure() {
    for (fail, called, output) in [(0, "a use", "a"), (1, "a b c use", "it broke")] {
        let flow = json!({"nodes": {
            "a": {"tool": "echo", "args": {"fail": fail, "from": "a"}, "on_failure": {"run": "b"}},
            "b": {"tool": "echo", "args": {"fail": 1}, "on_failure": {"run": "c"}},
            "c": {"tool": "echo", "args": {"from": "{{ nodes.a.error }}"}},
            "use": {"needs": ["a"], "tool": "echo", "args": "{{ nodes.a.output }}"},
        }, "output": "{{ nodes.use.output.from }}"});
        let mut fake = FakeEngine::start(&flow.to_string(), &[]);
        assert_eq!((fake.settle().result(), fake.called()), (Ok(json!(output)), called.into()));
    }
}

#[test]
fn a_map_keeps_its_order_and_its_finished_items() {
    let flow = |list: Value, on_failure| {
        let args = json!({"fail": "{{ item }}", "at": "{{ index }}"});
        let node = json!({"tool": "echo", "map": list, "args": args, "on_failure": on_failure});
        json!({"nodes": {"a": node}, "output": "{{ nodes.a.output }}"}).to_string()
    };
    assert_eq!(FakeEngine::start(&flow(json!([]), "abort"), &[]).result(), Ok(json!([])));
    let too_long = FakeEngine::start(&flow(json!("range(10001)"), "abort"), &[]).result();
    assert!(too_long.unwrap_err().contains("the limit is 10000"));

    let mut fake = FakeEngine::start(&flow(json!([1, 0]), "continue"), &[]);
    assert_eq!(fake.settle().result(), Ok(json!([null, {"fail": 0, "at": 1}])));

    let mut fake = FakeEngine::start(&flow(json!([0, 1, 0]), "abort"), &[]);
    assert_eq!(fake.settle().result(), Err(r#"node "a": item 1: it broke"#.into()));
    fake.signal(retry()).unwrap();
    assert_eq!(fake.settle().result().unwrap()[2]["at"], 2);
    assert_eq!(fake.called(), "a[0] a[1] a[2] a[1] a[2]");
}

#[test]
fn each_answer_reaches_its_own_wait() {
    let flow = "{nodes: {ask: {approval: ok}, hook: {callback: true}, nap: {timer: 1h},
        late: {approval: ok, timeout: 1m, on_failure: continue}, last: {needs: [ask], approval: ok}},
        output: ['{{ nodes.ask.output.by }}', '{{ nodes.hook.output }}']}";
    let mut fake = FakeEngine::start(flow, &[]);
    assert!(matches!(fake.signal(approve("aks")), Err(SignalError::Unknown(why)) if why.contains("\"ask\"")));
    for node in ["hook", "nap", "last"] {
        assert!(matches!(fake.signal(approve(node)), Err(SignalError::Conflict(_))), "{node}");
    }
    for node in ["ask", "ask", "last"] {
        fake.signal(approve(node)).unwrap();
    }
    fake.signal(Signal::Callback { slot: slot("hook"), by: "ci".into(), data: Json::new(json!(7)) }).unwrap();
    assert_eq!((fake.pass(3_599_999).status(), fake.ended("late")), (RunStatus::Waiting, Some(TimedOut)));
    assert_eq!(fake.pass(1).result(), Ok(json!(["ann", 7])));
}

#[test]
fn a_write_that_may_have_happened_waits_for_a_person() {
    let reject = Signal::Reject { slot: slot("a"), by: "ann".into(), reason: "no".into() };
    let it_happened = Signal::Callback { slot: slot("a"), by: "ann".into(), data: Json::new(json!(1)) };
    for (signal, calls, result) in [
        (approve("a"), 3, Ok(json!({}))),
        (it_happened, 2, Ok(json!(1))),
        (reject, 2, Err(r#"node "a": rejected by ann: no"#.into())),
    ] {
        let flow = "{nodes: {a: {tool: send, retry: {max: 3}}}, output: '{{ nodes.a.output }}'}";
        let mut fake = FakeEngine::start(flow, &[]);
        fake.crash();
        assert_eq!(fake.settle().pass(1_000_000).status(), RunStatus::Waiting);
        fake.signal(signal).unwrap();
        assert_eq!((fake.settle().result(), fake.performed.len()), (result, calls));
    }
}

#[test]
fn a_skill_runs_by_version_and_as_a_tool() {
    let skill = |version| {
        let output = "{{ inputs.n * nodes.v.output }}";
        let inputs = json!({"n": {"type": "integer", "default": 1}});
        json!({"name": "times", "version": version, "inputs": inputs, "nodes": {"v": {"value": version}}, "output": output})
    };
    let flow = "{nodes: {a: {skill: times@2, args: {n: 3}}, b: {tool: times}},
        output: ['{{ nodes.a.output }}', '{{ nodes.b.output }}']}";
    let fake = FakeEngine::start(flow, &[&skill(10).to_string(), &skill(2).to_string()]);
    assert_eq!(fake.result(), Ok(json!([6, 10])));
}

#[test]
fn a_retried_child_repeats_no_write_and_is_billed_once() {
    let child =
        "{name: c, nodes: {write: {tool: send}, flaky: {needs: [write], tool: echo, args: {fail: 1}}}}";
    let mut fake = FakeEngine::start("nodes: {a: {flow: c, retry: {max: 1}}}", &[child]);
    assert_eq!(fake.settle().pass(2000).settle().status(), RunStatus::Succeeded);
    assert_eq!(fake.called(), "write flaky flaky");
    assert_eq!(fake.runs[&fake.root].0.state.usage.tokens(), 3);
}

#[test]
fn what_a_grandchild_spent_counts_though_it_is_cancelled_or_timed_out() {
    let library =
        ["{name: c, nodes: {a: {flow: g}}}", "{name: g, nodes: {a: {tool: echo}, b: {tool: echo}}}"];
    for is_cancelled in [true, false] {
        let mut fake = FakeEngine::start("nodes: {a: {flow: c, timeout: 1s}}", &library);
        fake.answer(0, Ok(json!(1)), 70);
        fake.deliver();
        fake.crash();
        if is_cancelled {
            fake.signal(Signal::Cancel { by: "ann".into() }).unwrap();
        }
        fake.pass(1000).deliver();
        let view = RunView::of(&fake.root, &fake.runs[&fake.root].1).unwrap();
        assert!(view.status.has_ended());
        assert_eq!((view.usage.tokens(), view.nodes["a"].usage.tokens()), (70, 70));
    }
}

#[test]
fn a_childs_limit_stands_still_while_it_waits() {
    let child =
        "{name: c, nodes: {a: {tool: echo}, ask: {needs: [a], approval: ok}, b: {needs: [ask], tool: echo}}}";
    let mut fake = FakeEngine::start("nodes: {sub: {flow: c, timeout: 10s}}", &[child]);
    assert_eq!(fake.pass(4000).settle().pass(1_000_000).status(), RunStatus::Waiting);
    fake.crash();
    fake.step(&fake.root.child(&slot("sub"), 1), Input::Signal(approve("ask"))).unwrap();
    fake.deliver();
    assert_eq!(fake.pass(5999).status(), RunStatus::Running);
    fake.pass(1).deliver();
    assert_eq!((fake.ended("sub"), fake.calls.len()), (Some(TimedOut), 0));
}

#[test]
fn time_down_is_not_held_against_a_child() {
    let mut fake = FakeEngine::start("nodes: {a: {flow: c}}", &["{name: c, nodes: {a: {tool: echo}}}"]);
    (fake.keeps_mail, fake.now) = (true, 1_000_000);
    fake.crash();
    assert_eq!(fake.pass(1).settle().status(), RunStatus::Succeeded);
}

#[test]
fn a_cancel_reaches_grandchildren_even_through_a_crash() {
    let library = ["{name: c, nodes: {a: {flow: g}}}", "{name: g, nodes: {a: {tool: echo}}}"];
    let mut fake = FakeEngine::start("nodes: {a: {flow: c}}", &library);
    fake.signal(Signal::Cancel { by: "ann".into() }).unwrap();
    fake.crash();
    fake.deliver();
    let statuses: Vec<_> = fake.runs.values().map(|(core, _)| core.status()).collect();
    assert_eq!((statuses, fake.calls.len()), (vec![RunStatus::Cancelled; 3], 0));
}

#[test]
fn a_budget_is_shared_among_the_calls_that_can_run_together() {
    let flow = "{budget: {tokens: 1000}, concurrency: 2, nodes: {a: {model: m, prompt: p},
        b: {flow: c}, c: {needs: [a, b], model: m, prompt: p}, d: {needs: [c], model: m, prompt: p}}}";
    let mut fake = FakeEngine::start(flow, &["{name: c, nodes: {a: {model: m, prompt: p}}}"]);
    assert_eq!(shares(&fake), [500, 500]);
    for _ in 0..2 {
        fake.answer(0, Ok(json!({"content": ""})), 100);
    }
    fake.deliver();
    assert_eq!(shares(&fake), [400]);
    fake.answer(0, Ok(json!({"content": ""})), 800);
    assert_eq!(fake.result(), Err(r#"node "d": the run's token budget is spent"#.into()));
}

#[test]
fn a_models_json_is_forced_and_checked() {
    let flow =
        "{nodes: {a: {model: m, prompt: p, retry: {max: 1}, schema: {type: array, items: {type: integer}}}},
        output: '{{ nodes.a.output }}'}";
    let reply =
        |arguments| Ok(json!({"tool_calls": [{"function": {"name": "answer", "arguments": arguments}}]}));
    let mut fake = FakeEngine::start(flow, &[]);
    let Effect::Model(call) = &fake.calls[0].1.effect else { panic!("not a model call") };
    assert_eq!(call.force.as_deref(), call.tools[0]["function"]["name"].as_str());
    assert_eq!(call.tools[0]["function"]["parameters"]["properties"]["value"]["type"], "array");
    fake.answer(0, reply(r#"{"value": ["x"]}"#), 1);
    fake.pass(2000).answer(0, reply(r#"{"value": [4]}"#), 1);
    assert_eq!(fake.result(), Ok(json!([4])));
}

#[test]
fn a_late_result_changes_nothing() {
    let mut fake = FakeEngine::start("nodes: {a: {tool: echo, args: {fail: 1}, retry: {max: 1}}}", &[]);
    let commits = fake.settle().pass(2000).commits;
    let outcome = Outcome { result: Ok(Json::default()), usage: Usage::default() };
    fake.step(&fake.root.clone(), Input::Done { slot: slot("a"), attempt: 1, outcome }).unwrap();
    assert_eq!(fake.commits, commits);
}

#[test]
fn a_chain_of_ten_thousand_nodes_runs() {
    assert_eq!(FakeEngine::start(&chain(10_000), &[]).settle().result(), Ok(json!(10_000)));
}

#[test]
fn a_write_that_ran_and_failed_is_not_retried_by_its_node_or_by_one_above() {
    let inner = "{name: inner, nodes: {w: {tool: send, map: [1]}}}";
    for work in ["tool: send", "flow: inner"] {
        let mut fake = FakeEngine::start(&format!("nodes: {{a: {{{work}, retry: {{max: 2}}}}}}"), &[inner]);
        let failure = RunError { may_have_written: true, ..RunError::failed("status 1") };
        fake.answer(0, Err(failure), 0);
        assert_eq!(fake.settle().pass(60_000).settle().status(), RunStatus::Failed);
        assert_eq!(fake.performed.len(), 1);
    }
}
