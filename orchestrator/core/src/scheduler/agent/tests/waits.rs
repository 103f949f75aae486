use super::*;

const DAY: Millis = 86_400_000;

fn call_back(fake: &mut FakeEngine, data: Value) -> Result<(), SignalError> {
    fake.signal(Signal::Callback { slot: Slot::named("callback"), by: "job".into(), data: data.into() })
}

#[test]
fn an_agent_waits_for_days_on_a_person_a_timer_and_a_callback_at_once() {
    let mut fake = FakeEngine::agent("waits: [person, timer, callback]");
    assert!(matches!(call_back(&mut fake, json!(0)), Err(SignalError::Conflict(_))));
    fake.reply(calling(&[
        ("ask_person", json!({"question": "Which?"})),
        ("sleep", json!({"until": "5d"})),
        ("await_callback", json!({})),
    ]));
    assert_eq!((fake.status(), fake.conversation().state), (RunStatus::Waiting, AgentState::Waiting));
    assert!(fake.runs[&fake.root].0.is_idle());
    fake.pass(2 * DAY).crash();
    call_back(&mut fake, json!({"job": "done"})).unwrap();
    approve(&mut fake, "step1[0]", json!("The red one."));
    let results: Vec<_> =
        fake.pass(3 * DAY).asked().1.messages[2..].iter().map(|one| &one["content"]).collect();
    assert_eq!(results, [r#"{"by":"ann","data":"The red one."}"#, "null", r#"{"job":"done"}"#]);
}

#[test]
fn a_wait_that_times_out_or_cannot_be_read_goes_back_to_the_model() {
    let mut fake = FakeEngine::agent("waits: [callback, timer]");
    fake.reply(calling(&[("await_callback", json!({"timeout": "1d"}))]));
    assert!(fake.pass(DAY).last_shown().contains("no callback came in time"));
    assert!(fake.reply(calling(&[("sleep", json!({"until": "soon"}))])).last_shown().contains("a duration"));
    assert!(fake.reply(calling(&[("sleep", json!({}))])).last_shown().contains("bad arguments"));
    assert!(
        fake.reply(calling(&[("ask_person", json!({"question": "?"}))])).last_shown().contains("no tool")
    );
}

#[test]
fn a_call_that_needs_approval_is_made_only_with_it() {
    let mut fake = FakeEngine::agent("tools: [send], approve: [send]");
    fake.reply(calling(&[("send", json!({"to": "a"})), ("send", json!({"to": "b"}))])).crash();
    assert_eq!((fake.calls.len(), fake.conversation().state), (0, AgentState::Paused));
    approve(&mut fake, "step1[0]", json!(null));
    reject(&mut fake, "step1[1]");
    assert!(fake.use_tools().last_shown().contains("rejected by ann"));
    assert_eq!(fake.called(), "step1 step1[0] step2");
}
