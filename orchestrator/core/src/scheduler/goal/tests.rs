use std::sync::Arc;

use serde_json::{Value, json};

use crate::flow::testing::in_context;
use crate::flow::{Planner, goal_spec};
use crate::run::*;
use crate::scheduler::testing::{FakeEngine, slot};

const SKILLS: [&str; 3] = [
    "{name: look, version: 1, nodes: {a: {tool: echo, args: {fail: 9}}}}",
    "{name: post, version: 1, nodes: {a: {tool: send}, b: {needs: [a], tool: echo, args: {fail: 1}}}}",
    "{name: purge, version: 1, nodes: {a: {tool: wipe}}}",
];

fn spec(planner: Value) -> Result<RunSpec, String> {
    let planner: Planner = serde_json::from_value(planner).unwrap();
    let (id, inputs) = (RunId("root".into()), json!({"who": "ann"}));
    let spec = in_context(&SKILLS, |it| Ok(goal_spec(&id, ("Do it".into(), planner), inputs, it, "ann")));
    spec?.map_err(|error| error.0)
}

fn begin(planner: Value) -> FakeEngine {
    FakeEngine::crashing(spec(planner).unwrap().into(), Vec::new())
}

fn plan(nodes: Value) -> Value {
    json!({"nodes": nodes, "output": "done"})
}

fn broken() -> Value {
    json!({"tool": "echo", "args": {"fail": 9}})
}

fn submission(draft: &Value) -> Value {
    json!({"tool_calls": [{"function": {"name": "submit_plan", "arguments": draft.to_string()}}]})
}

impl FakeEngine {
    fn planner_call(&self) -> &ModelCall {
        match self.calls.as_slice() {
            [(_, EffectRequest { slot, effect: Effect::Model(call), .. })] if slot.is_plan() => call,
            calls => panic!("the planner is not being asked alone: {calls:?}"),
        }
    }

    fn planner_prompt(&self) -> &str {
        self.planner_call().messages[1]["content"].as_str().unwrap()
    }

    fn submit(&mut self, draft: Value) -> &mut Self {
        self.planner_call();
        self.answer(0, Ok(submission(&draft)), 100);
        self
    }

    /// Runs until the planner is asked, or nothing is left to do.
    fn work(&mut self) -> &mut Self {
        self.deliver();
        while self.calls.first().is_some_and(|(_, request)| !request.slot.is_plan()) {
            self.perform(0);
            self.deliver();
        }
        self
    }

    fn sent(&self) -> Vec<Value> {
        let sent = self.performed.iter().filter_map(|(_, request)| match &request.effect {
            Effect::Tool { tool, args, .. } if tool == "send" && !request.again => Some(Value::clone(args)),
            _ => None,
        });
        sent.collect()
    }
}

fn approve(node: &str) -> Signal {
    Signal::Approve { slot: slot(node), by: "ann".into(), data: Json::default() }
}

fn reject(node: &str) -> Signal {
    Signal::Reject { slot: slot(node), by: "ann".into(), reason: "no".into() }
}

#[test]
fn a_plan_is_forced_and_may_use_inputs_and_only_the_goals_model() {
    let mut fake = begin(json!({"model": "small"}));
    assert_eq!(fake.planner_call().force.as_deref(), Some("submit_plan"));
    let nodes = json!({"a": {"prompt": "Hi {{ inputs.who }}", "model": "dear", "needs": null}});
    fake.submit(json!({"nodes": nodes, "output": "{{ nodes.a.output }}"}));
    assert!(matches!(&fake.calls[0].1.effect, Effect::Model(call) if call.model == "small"));
    assert_eq!(fake.work().result(), Ok(json!("Hi ann")));
}

#[test]
fn each_kind_of_bad_plan_goes_back_with_its_cause_and_runs_nothing() {
    let crowd = Value::from_iter((0..101).map(|n| (format!("n{n}"), json!({"value": 1}))));
    for (draft, cause) in [
        (json!([1]), "a plan has `nodes`"),
        (plan(json!({})), "from 1 to"),
        (plan(crowd), "at most 100 nodes"),
        (plan(json!({"a": 1})), "nodes.a: invalid type"),
        (plan(json!({"plan.9": {"value": 1}})), "a node's name is"),
        (plan(json!({"a": {"tool": "ecko"}})), "did you mean \"echo\""),
        (plan(json!({"a": {"tool": "search"}})), "needs the argument \"query\""),
        (plan(json!({"a": {"tool": "echo", "needs": ["a"]}})), "in a cycle"),
        (plan(json!({"a": {"tool": "echo", "retry": {"max": 999}}})), "at most 5"),
        (plan(json!({"a": {"tool": "wipe"}})), "there is no tool \"wipe\""),
        (plan(json!({"a": {"tool": "purge"}})), "there is no tool \"purge\""),
        (plan(json!({"a": {"flow": "purge"}})), "has no key \"flow\""),
    ] {
        let mut fake = begin(json!({}));
        let asked = fake.submit(draft.clone()).planner_prompt();
        assert!(asked.contains(cause) && asked.contains(&draft.to_string()), "{asked}");
        assert_eq!(fake.submit(plan(json!({"a": {"value": 1}}))).result(), Ok(json!("done")));
    }
}

#[test]
fn repairs_are_bounded_and_a_retry_has_them_again() {
    let mut fake = begin(json!({"max_repairs": 1}));
    fake.answer(0, Ok(json!({"content": "Sure!"})), 1);
    assert!(fake.planner_prompt().contains("the plan is not JSON"));
    let cause = fake.submit(json!({})).result().unwrap_err();
    assert!(cause.starts_with("model \"planner\" gave no usable plan in 2 tries: a plan has"), "{cause}");

    fake.signal(Signal::Retry { by: "ann".into() }).unwrap();
    assert_eq!(fake.submit(json!({})).submit(plan(json!({"a": {"value": 1}}))).result(), Ok(json!("done")));
}

#[test]
fn only_what_was_granted_is_offered_and_the_runs_grant_is_no_wider() {
    let offered = |planner| {
        let spec = spec(planner)?;
        let Work::Goal(goal) = &spec.work else { unreachable!() };
        let names: Vec<_> = goal.tools.iter().map(|tool| tool.name.as_str()).collect();
        Ok::<_, String>((names.join(" "), spec.grant.permits("send", Domain::BusinessWrite).is_ok()))
    };
    assert_eq!(offered(json!({})), Ok(("echo look loose post search send".into(), true)));
    assert_eq!(offered(json!({"tools": ["look", "echo"]})), Ok(("echo look".into(), false)));
    assert_eq!(offered(json!({"tools": []})), Ok((String::new(), false)));
    for (tool, cause) in [("wipe", "dangerous domain"), ("post", "not among"), ("sned", "did you mean")] {
        assert!(offered(json!({"tools": [tool]})).unwrap_err().contains(cause), "{tool}");
    }
}

#[test]
fn a_replan_keeps_finished_work_and_can_read_it() {
    let mut fake = begin(json!({}));
    let first = json!({"tool": "send", "args": {"n": 41}});
    fake.submit(plan(json!({"a": first, "b": {"needs": ["a"], "tool": "echo", "args": {"fail": 9}}})));
    let asked = fake.work().planner_prompt();
    assert!(asked.contains("node \"b\": it broke") && asked.contains("output: {\"n\":41}"), "{asked}");

    let mended = json!({"needs": ["a"], "tool": "echo", "args": {"n": "{{ nodes.a.output.n + 1 }}"}});
    fake.submit(json!({"nodes": {"a": first, "b": mended}, "output": "{{ nodes.b.output.n }}"}));

    assert_eq!((fake.work().result(), fake.called().as_str()), (Ok(json!(42)), "plan.1 a b plan.2 b"));
}

#[test]
fn no_spelling_of_a_finished_write_repeats_it() {
    let mut fake = begin(json!({"max_repairs": 5}));
    let write = json!({"tool": "send", "args": {"to": "ann", "n": 1}});
    fake.submit(plan(json!({"a": write, "b": broken()}))).work();

    assert!(
        fake.submit(plan(json!({"again": write}))).planner_prompt().contains("has made this write already")
    );
    assert!(fake.submit(plan(json!({"a": {"tool": "send"}}))).planner_prompt().contains("this has finished"));
    let disguised = json!({"tool": "send", "args": {"n": "{{ 0 + 1 }}", "to": "{{ inputs.who }}"}});
    fake.submit(json!({"nodes": {"c": disguised}, "output": "{{ nodes.c.output.to }}"}));

    assert_eq!((fake.work().result(), fake.sent().len()), (Ok(json!("ann")), 1));
}

#[test]
fn items_in_flight_end_before_a_replan_and_those_that_wrote_are_not_repeated() {
    let mut fake = begin(json!({}));
    let each = |list| json!({"tool": "send", "map": list, "args": "{{ item }}"});
    fake.submit(plan(json!({"a": each(json!([{"fail": 9}, {"n": 1}])), "wait": {"timer": "1h"}})));
    fake.perform(0);
    assert_eq!(fake.calls[0].1.slot.to_string(), "a[1]");
    assert_eq!(fake.work().ended("wait"), Some(NodeStatus::Cancelled));

    assert!(
        fake.submit(plan(json!({"a": each(json!([]))})))
            .planner_prompt()
            .contains("made another call before")
    );
    fake.submit(plan(json!({"b": each(json!([{"n": 1}, {"n": 2}]))}))).work();

    assert_eq!(fake.sent(), [json!({"fail": 9}), json!({"n": 1}), json!({"n": 2})]);
}

#[test]
fn a_write_that_is_tried_again_keeps_its_name_and_so_its_idempotency_key() {
    let mut fake = begin(json!({}));
    let write = json!({"tool": "send", "args": {"fail": 1}});
    fake.submit(plan(json!({"a": write}))).work();
    assert!(fake.submit(plan(json!({"b": write}))).planner_prompt().contains("keep that name"));
    assert_eq!(fake.submit(plan(json!({"a": write}))).work().result(), Ok(json!("done")));
}

#[test]
fn a_doubtful_write_is_settled_by_a_person_before_a_replan() {
    let mut fake = begin(json!({}));
    fake.submit(plan(json!({"a": {"tool": "send"}, "b": broken()}))).crash();
    assert_eq!(fake.work().status(), RunStatus::Waiting);
    fake.signal(approve("a")).unwrap();
    assert!(fake.work().planner_prompt().contains("a: {\"tool\":\"send\"} \"succeeded\""));
}

#[test]
fn nothing_is_planned_around_a_refusal_or_a_skill_that_has_half_written() {
    let mut fake = begin(json!({}));
    fake.submit(plan(json!({"a": {"approval": "Sure?"}}))).signal(reject("a")).unwrap();
    assert_eq!(fake.result(), Err("node \"a\": rejected by ann: no".into()));

    let mut fake = begin(json!({}));
    assert_eq!(fake.submit(plan(json!({"a": {"tool": "post"}}))).work().status(), RunStatus::Failed);
    fake.signal(Signal::Retry { by: "ann".into() }).unwrap();
    assert_eq!((fake.work().result(), fake.sent().len()), (Ok(json!("done")), 1));

    let mut fake = begin(json!({}));
    assert!(
        fake.submit(plan(json!({"a": {"tool": "look"}})))
            .work()
            .planner_prompt()
            .contains("Your plan failed")
    );
}

#[test]
fn replans_are_bounded_and_mend_an_output_too() {
    let mut fake = begin(json!({"max_replans": 1}));
    fake.submit(plan(json!({"a": broken()}))).work().submit(plan(json!({"b": broken()})));
    assert_eq!(fake.work().result(), Err("node \"b\": it broke".into()));

    let mut fake = begin(json!({}));
    fake.submit(json!({"nodes": {"a": {"tool": "echo"}}, "output": "{{ nodes.a.output.x }}"})).work();
    assert_eq!(fake.submit(plan(json!({}))).result(), Ok(json!("done")));
}

#[test]
fn under_review_every_plan_waits_for_its_own_approval() {
    let mut fake = begin(json!({"mode": "review"}));
    assert_eq!(fake.submit(plan(json!({"a": broken()}))).status(), RunStatus::Waiting);
    fake.signal(approve("review.1")).unwrap();
    fake.work().submit(plan(json!({"b": {"tool": "send"}})));
    fake.signal(approve("review.1")).unwrap();
    fake.signal(reject("review.2")).unwrap();
    assert_eq!((fake.result(), fake.sent().len()), (Err("the plan was rejected by ann: no".into()), 0));
}

#[test]
fn planning_and_work_spend_one_budget() {
    let mut fake = begin(json!({"tokens": 3000}));
    assert_eq!(fake.share(), 3000);
    assert_eq!(fake.submit(json!({})).share(), 2900);
    let nodes = json!({"a": {"prompt": "Hi"}, "b": {"needs": ["a"], "prompt": "Hi"}});
    assert_eq!(fake.submit(plan(nodes)).share(), 2800 / 2);
    fake.answer(0, Ok(json!({"content": "Hello"})), 2800);
    assert_eq!(fake.result(), Err("node \"b\": the run's token budget is spent".into()));
}

#[test]
fn a_crash_after_any_commit_changes_neither_the_result_nor_the_writes() {
    let write = |n, needs: &[&str]| json!({"tool": "send", "args": {"n": n}, "needs": needs});
    let last =
        json!({"nodes": {"c": write(2, &["a"])}, "output": "{{ nodes.a.output.n + nodes.c.output.n }}"});
    let drafts = [json!({}), plan(json!({"a": write(1, &[]), "b": broken(), "c": write(2, &["b"])})), last];
    let spec = Arc::new(spec(json!({})).unwrap());
    for crashes in (1..12).flat_map(|first| [vec![first], vec![first, first + 1]]) {
        let mut fake = FakeEngine::crashing(spec.clone(), crashes.clone());
        while !fake.work().status().has_ended() {
            let view = RunView::of(&fake.root, &fake.runs[&fake.root].1).unwrap();
            match view.slots().find(|(_, node)| node.wait.is_some()) {
                // The person looks, and finds that the write has happened.
                Some((slot, node)) => {
                    fake.signal(Signal::Callback { slot, by: "ann".into(), data: node.input.clone() })
                        .unwrap();
                }
                None => {
                    let call = (1..).find(|&call| fake.calls[0].1.slot == Slot::plan(call)).unwrap();
                    fake.submit(drafts[call as usize - 1].clone());
                }
            }
        }
        let mut sent = fake.sent();
        let all = sent.len();
        sent.dedup();
        assert_eq!((fake.result(), sent.len()), (Ok(json!(3)), all), "{crashes:?}");
    }
}
