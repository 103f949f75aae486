use serde_json::{Value, json};

use super::testing::{Bench, slot};
use crate::flow::testing::chain;
use crate::run::NodeStatus::{Cancelled, Failed, Skipped, TimedOut};
use crate::run::*;

fn approve(node: &str) -> Signal {
    Signal::Approve { slot: slot(node), by: "ann".into(), data: Json::default() }
}

fn retry() -> Signal {
    Signal::Retry { by: "ann".into() }
}

fn shares(bench: &Bench) -> Vec<u64> {
    bench.calls.iter().map(|(run, order)| bench.reserved(run, &order.slot)).collect()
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
    let mut bench = Bench::start(flow, &[]);
    assert_eq!(bench.settle().result(), Ok(json!("no")));
    assert_eq!((bench.called().as_str(), bench.ended("more")), ("root none join", Some(Skipped)));
}

#[test]
fn calls_are_held_to_concurrency_and_waits_take_no_room() {
    let flow =
        "{concurrency: 2, nodes: {ask: {approval: ok}, a: {tool: echo, map: [1, 2]}, b: {tool: echo}}}";
    let mut bench = Bench::start(flow, &[]);
    assert_eq!((bench.called().as_str(), bench.status()), ("a[0] a[1]", RunStatus::Running));
    assert_eq!(bench.settle().status(), RunStatus::Waiting);
}

#[test]
fn a_call_that_takes_minutes_is_made_once() {
    let mut bench = Bench::start("nodes: {slow: {tool: echo, timeout: 1h, retry: {max: 2}}}", &[]);
    for _ in 0..30 {
        assert_eq!(bench.pass(60_000).status(), RunStatus::Running);
    }
    assert_eq!((bench.settle().status(), bench.called().as_str()), (RunStatus::Succeeded, "slow"));
}

#[test]
fn a_retry_waits_twice_as_long_each_time_and_a_crash_uses_none_up() {
    let mut bench =
        Bench::start("nodes: {a: {tool: echo, args: {fail: 9}, retry: {max: 2, backoff: 1s}}}", &[]);
    bench.crash();
    assert!(bench.settle().pass(999).calls.is_empty());
    assert!(bench.pass(251).settle().pass(1999).calls.is_empty());
    assert_eq!(bench.pass(501).settle().result(), Err(r#"node "a": it broke"#.into()));
    let attempts: Vec<_> = bench.performed.iter().map(|(_, order)| (order.attempt, order.again)).collect();
    assert_eq!(attempts, [(1, false), (1, true), (2, false), (3, false)]);
}

#[test]
fn a_failure_stops_the_rest_and_a_retry_keeps_finished_work() {
    let flow = "nodes: {a: {tool: echo}, b: {tool: echo, args: {fail: 1}}, c: {tool: echo}, d: {needs: [b], tool: echo}}";
    let mut bench = Bench::start(flow, &[]);
    assert!(bench.signal(retry()).is_err());
    assert_eq!(bench.settle().status(), RunStatus::Failed);
    assert_eq!([bench.ended("b"), bench.ended("c"), bench.ended("d")], [Some(Failed), Some(Cancelled), None]);
    bench.signal(retry()).unwrap();
    assert_eq!(bench.settle().status(), RunStatus::Succeeded);
    assert_eq!(bench.called(), "a b c b c d");
}

#[test]
fn a_retried_node_shows_its_own_times_and_no_earlier_error() {
    let flow = "nodes: {a: {tool: echo, map: '[0, 1]', args: {fail: '{{ item }}'}}, b: {tool: echo}}";
    let mut bench = Bench::start(flow, &[]);
    let view = |bench: &Bench| RunView::of(&bench.root, &bench.runs[&bench.root].1).unwrap();
    assert_eq!(bench.settle().pass(20_000).status(), RunStatus::Failed);
    bench.signal(retry()).unwrap();
    assert!(view(&bench).slots().all(|(_, node)| node.error.is_none()));

    let done = view(bench.pass(5).settle());
    let times = ["a", "a[0]", "a[1]"].map(|name| done.node(&Slot::named(name)).unwrap());
    let times = times.map(|node| (node.started_at.unwrap(), node.ended_at.unwrap()));
    assert_eq!(times, [(20_000, 20_005), (0, 0), (20_000, 20_005)]);
}

#[test]
fn an_attempt_in_doubt_is_sent_again_only_once() {
    let mut bench = Bench::start("nodes: {a: {tool: send}}", &[]);
    let resend = |attempt| Signal::Resend { slot: slot("a"), by: "ann".into(), attempt };
    for attempt in 1..=2 {
        assert!(bench.signal(resend(attempt)).is_err());
        bench.answer(0, Err(RunError::new(RunErrorKind::Uncertain, "it may have been sent")), 0);
        assert!(bench.signal(resend(attempt - 1)).is_err());
        bench.signal(resend(attempt)).unwrap();
    }
    assert_eq!((bench.settle().status(), bench.performed.len()), (RunStatus::Succeeded, 3));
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
        let mut bench = Bench::start(&flow.to_string(), &[]);
        assert_eq!((bench.settle().result(), bench.called()), (Ok(json!(output)), called.into()));
    }
}

#[test]
fn a_map_keeps_its_order_and_its_finished_items() {
    let flow = |list: Value, on_failure| {
        let args = json!({"fail": "{{ item }}", "at": "{{ index }}"});
        let node = json!({"tool": "echo", "map": list, "args": args, "on_failure": on_failure});
        json!({"nodes": {"a": node}, "output": "{{ nodes.a.output }}"}).to_string()
    };
    assert_eq!(Bench::start(&flow(json!([]), "abort"), &[]).result(), Ok(json!([])));
    let too_long = Bench::start(&flow(json!("range(10001)"), "abort"), &[]).result();
    assert!(too_long.unwrap_err().contains("the limit is 10000"));

    let mut bench = Bench::start(&flow(json!([1, 0]), "continue"), &[]);
    assert_eq!(bench.settle().result(), Ok(json!([null, {"fail": 0, "at": 1}])));

    let mut bench = Bench::start(&flow(json!([0, 1, 0]), "abort"), &[]);
    assert_eq!(bench.settle().result(), Err(r#"node "a": item 1: it broke"#.into()));
    bench.signal(retry()).unwrap();
    assert_eq!(bench.settle().result().unwrap()[2]["at"], 2);
    assert_eq!(bench.called(), "a[0] a[1] a[2] a[1] a[2]");
}

#[test]
fn each_answer_reaches_its_own_wait() {
    let flow = "{nodes: {ask: {approval: ok}, hook: {callback: true}, nap: {timer: 1h},
        late: {approval: ok, timeout: 1m, on_failure: continue}, last: {needs: [ask], approval: ok}},
        output: ['{{ nodes.ask.output.by }}', '{{ nodes.hook.output }}']}";
    let mut bench = Bench::start(flow, &[]);
    assert!(
        matches!(bench.signal(approve("aks")), Err(SignalError::Unknown(why)) if why.contains("\"ask\""))
    );
    for node in ["hook", "nap", "last"] {
        assert!(matches!(bench.signal(approve(node)), Err(SignalError::Conflict(_))), "{node}");
    }
    for node in ["ask", "ask", "last"] {
        bench.signal(approve(node)).unwrap();
    }
    bench
        .signal(Signal::Callback { slot: slot("hook"), by: "ci".into(), data: Json::new(json!(7)) })
        .unwrap();
    assert_eq!((bench.pass(3_599_999).status(), bench.ended("late")), (RunStatus::Waiting, Some(TimedOut)));
    assert_eq!(bench.pass(1).result(), Ok(json!(["ann", 7])));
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
        let mut bench = Bench::start(flow, &[]);
        bench.crash();
        assert_eq!(bench.settle().pass(1_000_000).status(), RunStatus::Waiting);
        bench.signal(signal).unwrap();
        assert_eq!((bench.settle().result(), bench.performed.len()), (result, calls));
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
    let bench = Bench::start(flow, &[&skill(10).to_string(), &skill(2).to_string()]);
    assert_eq!(bench.result(), Ok(json!([6, 10])));
}

#[test]
fn a_retried_child_repeats_no_write_and_is_billed_once() {
    let child =
        "{name: c, nodes: {write: {tool: send}, flaky: {needs: [write], tool: echo, args: {fail: 1}}}}";
    let mut bench = Bench::start("nodes: {a: {flow: c, retry: {max: 1}}}", &[child]);
    assert_eq!(bench.settle().pass(2000).settle().status(), RunStatus::Succeeded);
    assert_eq!(bench.called(), "write flaky flaky");
    assert_eq!(bench.runs[&bench.root].0.ledger.usage.tokens(), 3);
}

#[test]
fn what_a_grandchild_spent_counts_though_it_is_cancelled_or_timed_out() {
    let library =
        ["{name: c, nodes: {a: {flow: g}}}", "{name: g, nodes: {a: {tool: echo}, b: {tool: echo}}}"];
    for is_cancelled in [true, false] {
        let mut bench = Bench::start("nodes: {a: {flow: c, timeout: 1s}}", &library);
        bench.answer(0, Ok(json!(1)), 70);
        bench.deliver();
        bench.crash();
        if is_cancelled {
            bench.signal(Signal::Cancel { by: "ann".into() }).unwrap();
        }
        bench.pass(1000).deliver();
        let view = RunView::of(&bench.root, &bench.runs[&bench.root].1).unwrap();
        assert!(view.status.has_ended());
        assert_eq!((view.usage.tokens(), view.nodes["a"].usage.tokens()), (70, 70));
    }
}

#[test]
fn a_childs_limit_stands_still_while_it_waits() {
    let child =
        "{name: c, nodes: {a: {tool: echo}, ask: {needs: [a], approval: ok}, b: {needs: [ask], tool: echo}}}";
    let mut bench = Bench::start("nodes: {sub: {flow: c, timeout: 10s}}", &[child]);
    assert_eq!(bench.pass(4000).settle().pass(1_000_000).status(), RunStatus::Waiting);
    bench.crash();
    bench.step(&bench.root.child(&slot("sub"), 1), Input::Signal(approve("ask"))).unwrap();
    bench.deliver();
    assert_eq!(bench.pass(5999).status(), RunStatus::Running);
    bench.pass(1).deliver();
    assert_eq!((bench.ended("sub"), bench.calls.len()), (Some(TimedOut), 0));
}

#[test]
fn time_down_is_not_held_against_a_child() {
    let mut bench = Bench::start("nodes: {a: {flow: c}}", &["{name: c, nodes: {a: {tool: echo}}}"]);
    (bench.keeps_mail, bench.now) = (true, 1_000_000);
    bench.crash();
    assert_eq!(bench.pass(1).settle().status(), RunStatus::Succeeded);
}

#[test]
fn a_cancel_reaches_grandchildren_even_through_a_crash() {
    let library = ["{name: c, nodes: {a: {flow: g}}}", "{name: g, nodes: {a: {tool: echo}}}"];
    let mut bench = Bench::start("nodes: {a: {flow: c}}", &library);
    bench.signal(Signal::Cancel { by: "ann".into() }).unwrap();
    bench.crash();
    bench.deliver();
    let statuses: Vec<_> = bench.runs.values().map(|(core, _)| core.status()).collect();
    assert_eq!((statuses, bench.calls.len()), (vec![RunStatus::Cancelled; 3], 0));
}

#[test]
fn a_budget_is_shared_among_the_calls_that_can_run_together() {
    let flow = "{budget: {tokens: 1000}, concurrency: 2, nodes: {a: {model: m, prompt: p},
        b: {flow: c}, c: {needs: [a, b], model: m, prompt: p}, d: {needs: [c], model: m, prompt: p}}}";
    let mut bench = Bench::start(flow, &["{name: c, nodes: {a: {model: m, prompt: p}}}"]);
    assert_eq!(shares(&bench), [500, 500]);
    for _ in 0..2 {
        bench.answer(0, Ok(json!({"content": ""})), 100);
    }
    bench.deliver();
    assert_eq!(shares(&bench), [400]);
    bench.answer(0, Ok(json!({"content": ""})), 800);
    assert_eq!(bench.result(), Err(r#"node "d": the run's token budget is spent"#.into()));
}

#[test]
fn a_models_json_is_forced_and_checked() {
    let flow =
        "{nodes: {a: {model: m, prompt: p, retry: {max: 1}, schema: {type: array, items: {type: integer}}}},
        output: '{{ nodes.a.output }}'}";
    let reply =
        |arguments| Ok(json!({"tool_calls": [{"function": {"name": "answer", "arguments": arguments}}]}));
    let mut bench = Bench::start(flow, &[]);
    let Effect::Model(call) = &bench.calls[0].1.effect else { panic!("not a model call") };
    assert_eq!(call.force.as_deref(), call.tools[0]["function"]["name"].as_str());
    assert_eq!(call.tools[0]["function"]["parameters"]["properties"]["value"]["type"], "array");
    bench.answer(0, reply(r#"{"value": ["x"]}"#), 1);
    bench.pass(2000).answer(0, reply(r#"{"value": [4]}"#), 1);
    assert_eq!(bench.result(), Ok(json!([4])));
}

#[test]
fn a_late_result_changes_nothing() {
    let mut bench = Bench::start("nodes: {a: {tool: echo, args: {fail: 1}, retry: {max: 1}}}", &[]);
    let commits = bench.settle().pass(2000).commits;
    let outcome = Outcome { result: Ok(Json::default()), usage: Usage::default() };
    bench.step(&bench.root.clone(), Input::Done { slot: slot("a"), attempt: 1, outcome }).unwrap();
    assert_eq!(bench.commits, commits);
}

#[test]
fn a_chain_of_ten_thousand_nodes_runs() {
    assert_eq!(Bench::start(&chain(10_000), &[]).settle().result(), Ok(json!(10_000)));
}

#[test]
fn a_write_that_ran_and_failed_is_not_retried_by_its_node_or_by_one_above() {
    let inner = "{name: inner, nodes: {w: {tool: send, map: [1]}}}";
    for work in ["tool: send", "flow: inner"] {
        let mut bench = Bench::start(&format!("nodes: {{a: {{{work}, retry: {{max: 2}}}}}}"), &[inner]);
        let failure = RunError { may_have_written: true, ..RunError::new(RunErrorKind::Failed, "status 1") };
        bench.answer(0, Err(failure), 0);
        assert_eq!(bench.settle().pass(60_000).settle().status(), RunStatus::Failed);
        assert_eq!(bench.performed.len(), 1);
    }
}
