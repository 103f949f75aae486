use super::*;

fn echo(n: u32) -> Value {
    calling(&[("echo", json!({"n": n}))])
}

#[test]
fn an_agent_is_told_once_to_wrap_up_and_fails_when_its_steps_run_out() {
    let mut fake = FakeEngine::agent("tools: [echo], max_steps: 4");
    assert!(!fake.reply(echo(1)).use_tools().last_shown().contains("Wrap up"));
    assert!(fake.reply(echo(2)).use_tools().last_shown().contains("Wrap up"));
    fake.reload(&fake.root.clone());
    assert!(!fake.reply(echo(3)).use_tools().last_shown().contains("Wrap up"));
    assert_eq!(fake.asked().1.settings["tool_choice"], "none");
    assert_eq!(
        fake.reply(echo(4)).use_tools().result(),
        Err("the agent used all its 4 steps without an answer".into())
    );
    fake.signal(Signal::Retry { by: "ann".into() }).unwrap();
    assert_eq!(fake.reply(saying("Done.")).result(), Ok(json!("Done.")));
}

#[test]
fn an_agent_is_warned_and_then_stopped_within_its_tokens() {
    fn step(fake: &mut FakeEngine, n: u32) -> &mut FakeEngine {
        fake.answer(fake.asked().0, Ok(echo(n)), 1000);
        fake.use_tools()
    }

    let mut fake = FakeEngine::agent("tools: [echo], budget: {tokens: 4500}");
    assert_eq!(step(&mut fake, 1).share(), 3499);
    assert!(step(&mut fake, 2).last_shown().contains("Wrap up"));
    step(step(&mut fake, 3), 4);
    assert_eq!(fake.result(), Err("too few tokens are left for another step".into()));
}

#[test]
fn time_at_work_is_bounded_and_neither_a_wait_nor_a_crash_counts() {
    let mut fake = FakeEngine::agent("tools: [echo], waits: [timer], timeout: 10s");
    fake.pass(4000).reply(calling(&[("sleep", json!({"until": "3d"}))])).pass(3 * 86_400_000);
    fake.now += 3_600_000;
    fake.crash();
    assert!(fake.pass(4500).reply(echo(1)).use_tools().last_shown().contains("Wrap up"));
    assert_eq!(fake.pass(1499).status(), RunStatus::Running);
    assert_eq!(fake.pass(1).result(), Err("the agent worked for 10s without an answer".into()));
    assert!(fake.calls.is_empty());
}

#[test]
fn the_watchdog_restarts_only_the_stuck_call_at_its_deadline() {
    let mut fake = FakeEngine::agent("tools: [echo], watchdog: 20s");
    fake.reply(calling(&[("echo", json!({"n": 1})), ("echo", json!({"n": 2}))])).perform(0);
    assert_eq!(fake.runs[&fake.root].0.wake_at(), Some(20_000));
    assert_eq!(fake.pass(20_000).called(), "step1 step1[0] step1[1] step1[1]");
    assert_eq!(fake.use_tools().reply(saying("Done.")).result(), Ok(json!("Done.")));
}

#[test]
fn the_watchdog_gives_up_after_three_restarts() {
    let mut fake = FakeEngine::agent("watchdog: 1s");
    fake.pass(1000).pass(1000).pass(1000).pass(1000);
    assert_eq!(fake.called(), "step1 step1 step1 step1");
    assert!(fake.result().unwrap_err().contains("still stuck"));
}

#[test]
fn a_write_that_may_have_acted_is_made_again_only_with_a_persons_approval() {
    let mut fake = FakeEngine::agent("tools: [send], watchdog: 1s");
    fake.reply(calling(&[("send", json!({}))])).pass(1000).use_tools();
    assert!(fake.last_shown().contains("may have been sent"));
    fake.reply(calling(&[("send", json!({}))])).crash();
    assert_eq!((fake.status(), fake.conversation().state), (RunStatus::Waiting, AgentState::Paused));
    assert_eq!(fake.runs[&fake.root].0.wake_at(), None);
    approve(&mut fake, "step2[0]", json!(null));
    assert_eq!(fake.use_tools().last_shown(), "{}");
}

#[test]
fn a_repeating_call_is_pointed_out_and_then_escalated() {
    let mut fake = FakeEngine::agent("tools: [echo], escalate: {to: caller}");
    let noticed = (0..4).map(|_| fake.reply(echo(1)).use_tools().last_shown().contains("3 times"));
    assert_eq!(noticed.collect::<Vec<_>>(), [false, false, true, false]);
    assert!(fake.reply(echo(1)).use_tools().result().unwrap_err().contains(r#"same call to "echo" 5 times"#));
}

#[test]
fn polling_between_waits_is_not_a_repeat() {
    let mut fake = FakeEngine::agent("tools: [echo], waits: [timer]");
    for _ in 0..6 {
        assert_eq!(fake.reply(echo(1)).use_tools().last_shown(), r#"{"n":1}"#);
        fake.reply(calling(&[("sleep", json!({"until": "1m"}))])).pass(60_000);
    }
}

fn escalated() -> FakeEngine {
    let mut fake = FakeEngine::agent("tools: [echo], escalate: {timeout: 1h}");
    for n in 0..3 {
        fake.reply(echo(n)).answer(0, failure(RunErrorKind::Failed), 0);
    }
    assert_eq!((fake.status(), fake.conversation().state), (RunStatus::Waiting, AgentState::Paused));
    fake
}

#[test]
fn a_tool_that_keeps_failing_goes_to_a_person_whose_advice_reaches_the_model() {
    let mut fake = escalated();
    fake.crash();
    approve(&mut fake, "help3", json!("Use the cache."));
    assert!(fake.last_shown().ends_with("says: Use the cache."));
    fake.reply(echo(9)).answer(0, failure(RunErrorKind::Failed), 0);
    assert_eq!(fake.status(), RunStatus::Running);
}

#[test]
fn an_escalation_that_is_rejected_or_ignored_fails_the_run() {
    let mut fake = escalated();
    reject(&mut fake, "help3");
    assert_eq!(fake.result(), Err("the agent asked for help: rejected by ann: no".into()));
    assert!(escalated().pass(3_600_000).result().unwrap_err().contains("nobody answered"));
}

#[test]
fn a_message_that_quotes_the_warning_does_not_replace_it() {
    use crate::scheduler::agent::limits::WRAP_UP;
    let mut fake = FakeEngine::agent("tools: [echo], max_steps: 4, escalate: {after: 1}");
    fake.reply(echo(1)).answer(0, failure(RunErrorKind::Failed), 0);
    approve(&mut fake, "help1", json!(WRAP_UP));
    assert_eq!(fake.reply(echo(2)).use_tools().last_shown(), format!("[orkas] {WRAP_UP}"));
}
