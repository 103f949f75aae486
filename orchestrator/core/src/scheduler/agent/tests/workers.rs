use super::*;

const TEAM: &str = "agents: {a: {model: m, workers: [w], budget: {tokens: 1000}}, \
    w: {model: m, instructions: Work., tools: [echo], waits: [person], max_steps: 2}}";

fn delegate(task: &str) -> (&'static str, Value) {
    ("delegate", json!({"worker": "w", "task": task}))
}

#[test]
fn workers_run_at_once_each_with_its_own_context_and_a_share_of_the_budget() {
    let mut fake = FakeEngine::agents(&[TEAM]);
    fake.reply(calling(&[delegate("One."), delegate("Two.")]));
    assert_eq!((fake.calls.len(), fake.share()), (2, 300));
    assert_eq!(
        json!(fake.asked().1.messages),
        json!([{"role": "system", "content": "Work."}, {"role": "user", "content": "One."}])
    );
    assert!(fake.runs.values().all(|(core, _)| core.spec().grant == Grant::default()));
    fake.reply(saying("1")).reply(saying("2"));
    assert_eq!((fake.last_shown(), fake.share()), ("2", 700));
}

#[test]
fn a_worker_that_needs_more_than_the_run_was_granted_stops_the_start() {
    let cause =
        super::super::testing::spec(&["agents: {a: {model: m, workers: [w]}, w: {model: m, tools: [wipe]}}"]);
    assert!(cause.unwrap_err().contains("agents.w.tools[0]"));
}

#[test]
fn a_failed_or_unknown_worker_is_an_error_for_the_lead() {
    let mut fake = FakeEngine::agents(&[TEAM]);
    fake.reply(calling(&[("delegate", json!({"worker": "a", "task": "x"}))]));
    assert!(fake.last_shown().contains("bad arguments"));
    fake.reply(calling(&[delegate("One.")]));
    for n in 0..2 {
        fake.reply(calling(&[("echo", json!({"n": n}))])).use_tools();
    }
    assert!(json!(fake.asked().1.messages).to_string().contains("used all its 2 steps"));
}

#[test]
fn a_lead_waits_while_its_worker_does_and_cancelling_it_cancels_both() {
    let mut fake = FakeEngine::agents(&[TEAM]);
    fake.reply(calling(&[delegate("One.")])).reply(calling(&[("ask_person", json!({"question": "?"}))]));
    assert_eq!(
        (fake.pass(86_400_000).status(), fake.conversation().state),
        (RunStatus::Waiting, AgentState::Waiting)
    );
    fake.signal(Signal::Cancel { by: "ann".into() }).unwrap();
    assert!(fake.settle().runs.values().all(|(core, _)| core.status() == RunStatus::Cancelled));
}

#[test]
fn an_agent_that_keeps_delegating_to_itself_meets_the_limit_on_depth() {
    let mut fake = FakeEngine::agent("workers: [a], budget: {tokens: 100000}");
    for _ in 0..crate::flow::MAX_DEPTH {
        fake.reply(calling(&[("delegate", json!({"worker": "a", "task": "Again."}))]));
    }
    assert!(fake.last_shown().contains("nest more than"));
}

fn asks_a_person(fake: &FakeEngine, node: &str) -> bool {
    let view = RunView::of(&fake.root, &fake.runs[&fake.root].1).unwrap();
    matches!(view.node(&Slot::named(node)).unwrap().wait, Some(Wait::Approval { .. }))
}

#[test]
fn a_task_whose_write_is_in_doubt_is_delegated_again_only_with_approval() {
    for (result, is_in_doubt) in [
        (failure(RunErrorKind::Uncertain), true),
        (failure(RunErrorKind::Failed), false),
        (Ok(json!("sent")), false),
    ] {
        let mut fake =
            FakeEngine::agents(&["agents: {a: {model: m, workers: [w]}, w: {model: m, tools: [send]}}"]);
        fake.reply(calling(&[delegate("Pay.")])).reply(calling(&[("send", json!({}))])).answer(0, result, 0);
        fake.reply(saying("I tried."));
        assert_eq!(fake.last_shown().contains("may or may not have happened"), is_in_doubt);
        fake.crash();
        fake.reply(calling(&[delegate("Pay.")]));
        assert_eq!((asks_a_person(&fake, "step2[0]"), fake.calls.is_empty()), (is_in_doubt, is_in_doubt));
        if is_in_doubt {
            approve(&mut fake, "step2[0]", Value::Null);
            fake.deliver();
            assert_eq!(fake.last_shown(), "Pay.");
        }
    }
}

#[test]
fn a_skill_that_wrote_before_it_failed_is_called_again_only_with_approval() {
    for (first, has_written) in [("tool: send", true), ("flow: inner", true), ("tool: echo", false)] {
        let skill = format!(
            "{{name: pay, version: 1, nodes: {{p: {{{first}}}, x: {{needs: [p], tool: echo, args: {{fail: 9}}}}}}}}"
        );
        let inner = "{name: inner, nodes: {p: {tool: send}}}";
        let mut fake = FakeEngine::agents(&[&skill, inner, "agents: {a: {model: m, skills: [pay@1]}}"]);
        fake.reply(calling(&[("pay", json!({}))])).use_tools();
        assert_eq!(fake.last_shown().contains("before it failed"), has_written, "{first}");
        fake.reply(calling(&[("pay", json!({}))]));
        assert_eq!(asks_a_person(&fake, "step2[0]"), has_written, "{first}");
    }
}
