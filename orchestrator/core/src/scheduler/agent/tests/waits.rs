use super::*;

const DAY: Millis = 86_400_000;

fn call_back(bench: &mut Bench, data: Value) -> Result<(), SignalError> {
    bench.signal(Signal::Callback { slot: Slot::named("callback"), by: "job".into(), data: data.into() })
}

#[test]
fn an_agent_waits_for_days_on_a_person_a_timer_and_a_callback_at_once() {
    let mut bench = Bench::agent("waits: [person, timer, callback]");
    assert!(matches!(call_back(&mut bench, json!(0)), Err(SignalError::Conflict(_))));
    bench.reply(calling(&[
        ("ask_person", json!({"question": "Which?"})),
        ("sleep", json!({"until": "5d"})),
        ("await_callback", json!({})),
    ]));
    assert_eq!((bench.status(), bench.conversation().state), (RunStatus::Waiting, AgentState::Waiting));
    assert!(bench.runs[&bench.root].0.is_idle());
    bench.pass(2 * DAY).crash();
    call_back(&mut bench, json!({"job": "done"})).unwrap();
    approve(&mut bench, "step1[0]", json!("The red one."));
    let results: Vec<_> =
        bench.pass(3 * DAY).asked().1.messages[2..].iter().map(|one| &one["content"]).collect();
    assert_eq!(results, [r#"{"by":"ann","data":"The red one."}"#, "null", r#"{"job":"done"}"#]);
}

#[test]
fn a_wait_that_times_out_or_cannot_be_read_goes_back_to_the_model() {
    let mut bench = Bench::agent("waits: [callback, timer]");
    bench.reply(calling(&[("await_callback", json!({"timeout": "1d"}))]));
    assert!(bench.pass(DAY).last_shown().contains("no callback came in time"));
    assert!(bench.reply(calling(&[("sleep", json!({"until": "soon"}))])).last_shown().contains("a duration"));
    assert!(bench.reply(calling(&[("sleep", json!({}))])).last_shown().contains("bad arguments"));
    assert!(
        bench.reply(calling(&[("ask_person", json!({"question": "?"}))])).last_shown().contains("no tool")
    );
}

#[test]
fn a_call_that_needs_approval_is_made_only_with_it() {
    let mut bench = Bench::agent("tools: [send], approve: [send]");
    bench.reply(calling(&[("send", json!({"to": "a"})), ("send", json!({"to": "b"}))])).crash();
    assert_eq!((bench.calls.len(), bench.conversation().state), (0, AgentState::Paused));
    approve(&mut bench, "step1[0]", json!(null));
    reject(&mut bench, "step1[1]");
    assert!(bench.use_tools().last_shown().contains("rejected by ann"));
    assert_eq!(bench.called(), "step1 step1[0] step2");
}
