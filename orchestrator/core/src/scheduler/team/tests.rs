use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::run::*;
use crate::scheduler::agent::testing::{STEP_TOKENS, assert_paired, calling, saying, spec};
use crate::scheduler::testing::FakeEngine;

const PEERS: &str = "peers: {members: [x, y, z]";
const DEBATE: &str = "debate: {speakers: [x, y], judge: z, slice: 10s}";

/// Returns the team `a`. Each member's model has the member's name.
fn config(team: &str) -> String {
    let member = |name| format!("{name}: {{model: {name}, max_steps: 500, waits: [person]}}");
    format!("agents: {{a: {{{team}}}, {}}}", ["x", "y", "z"].map(member).join(", "))
}

fn peers(limits: &str) -> FakeEngine {
    FakeEngine::agents(&[&config(&format!("{PEERS}, {limits}}}"))])
}

fn ask(to: &str) -> Value {
    calling(&[("ask_peer", json!({"to": to, "text": "Well?"}))])
}

impl FakeEngine {
    fn turn_of(&self, member: &str) -> Option<(usize, &ModelCall)> {
        self.calls.iter().enumerate().find_map(|(at, (_, request))| match &request.effect {
            Effect::Model(call) if call.model == member => Some((at, call)),
            _ => None,
        })
    }

    fn shown_to(&self, member: &str) -> &str {
        let (_, call) = self.turn_of(member).expect("it is not being asked");
        assert_paired(&call.messages);
        call.messages.last().unwrap()["content"].as_str().unwrap()
    }

    fn end_turn(&mut self, member: &str, result: Result<Value, RunError>) -> &mut Self {
        self.answer(self.turn_of(member).expect("it is not being asked").0, result, STEP_TOKENS);
        self.deliver();
        self
    }

    fn says(&mut self, member: &str, message: Value) -> &mut Self {
        self.end_turn(member, Ok(message))
    }

    fn fails(&mut self, member: &str) -> &mut Self {
        self.end_turn(member, Err(RunError::refused("no such model")))
    }

    fn team(&self) -> RunView {
        RunView::of(&self.root, &self.runs[&self.root].1).unwrap()
    }

    fn envelopes(&self) -> Vec<Envelope> {
        let sent = self.runs[&self.root].1.iter().filter_map(|entry| match &entry.event {
            Event::Started { action: Action::Message(envelope), .. } => Some(Envelope::clone(envelope)),
            _ => None,
        });
        sent.collect()
    }
}

#[test]
fn a_request_gets_its_reply_and_the_team_never_seems_to_wait() {
    let mut fake = FakeEngine::agents(&[&config(&format!("{PEERS}}}, budget: {{tokens: 9000}}"))]);
    let (run, request) = &fake.calls[fake.turn_of("x").unwrap().0];
    assert_eq!(fake.reserved(run, &request.slot), 3000);
    assert!(fake.says("x", ask("y")).shown_to("y").ends_with("x asks, and waits for your answer]\nWell?"));
    assert_eq!(fake.says("y", saying("Yes.")).shown_to("x"), "Yes.");
    assert_eq!(fake.says("x", saying("Done.")).result(), Ok(json!("Done.")));

    let (team, envelopes) = (fake.team(), fake.envelopes());
    let forms: Vec<_> = envelopes.iter().map(|it| (it.kind, it.cause)).collect();
    use MessageKind::*;
    assert_eq!(forms, [(Request, None), (Request, Some(1)), (Reply, Some(2)), (Reply, Some(1))]);
    assert!(envelopes.iter().all(|it| it.traceparent.contains(&team.trace_id)));
    assert_eq!(team.usage.tokens(), 3 * STEP_TOKENS);
    assert!(fake.runs.values().all(|(core, _)| core.status() == RunStatus::Succeeded));
    assert!(!fake.runs[&fake.root].1.iter().any(|entry| matches!(entry.event, Event::RunChanged { .. })));
}

#[test]
fn a_circular_wait_is_broken_with_an_error_that_names_the_cycle() {
    let mut fake = peers("");
    fake.says("x", ask("y")).says("y", ask("z")).says("z", ask("x"));
    assert!(fake.shown_to("z").contains("circular wait: z -> x -> y -> z"), "{}", fake.shown_to("z"));
    fake.says("z", saying("3")).says("y", saying("2")).says("x", saying("1"));
    assert_eq!(fake.result(), Ok(json!("1")));
}

#[test]
fn notices_are_handled_in_order_and_a_full_mailbox_refuses() {
    let mut fake = peers("mailbox: 2");
    let tell = |text| ("tell_peer", json!({"to": "y", "text": text}));
    fake.says("x", calling(&["one", "two", "three", "four"].map(tell)));
    assert!(fake.shown_to("x").contains("the mailbox of y is full"));
    fake.says("x", saying("Sent."));
    for text in ["one", "two", "three"] {
        assert!(fake.shown_to("y").ends_with(text));
        fake.says("y", saying("Noted."));
    }
    assert_eq!(fake.result(), Ok(json!("Sent.")));
}

#[test]
fn a_team_sleeps_until_its_wake_and_holds_no_memory() {
    let mut fake = peers("");
    fake.says("x", calling(&[("wake_me", json!({"at": "2d", "text": "Look."}))])).says("x", saying("Later."));
    assert_eq!(fake.status(), RunStatus::Waiting);
    assert!(fake.runs.values().all(|(core, _)| core.is_idle()));
    fake.pass(2 * 86_400_000).deliver();
    assert!(fake.shown_to("x").ends_with("Look."));
    assert_eq!(fake.says("x", saying("Now.")).result(), Ok(json!("Now.")));
}

#[test]
fn a_team_waits_while_a_member_asks_a_person() {
    let mut fake = peers("");
    fake.says("x", ask("y")).says("y", calling(&[("ask_person", json!({"question": "May I?"}))]));
    assert_eq!(fake.status(), RunStatus::Waiting);
}

#[test]
fn a_broadcast_storm_dies_out_at_each_limit() {
    for (limits, cause) in [("max_hops: 3", "hop 4"), ("max_hops: 99, max_messages: 40", "used its 40")] {
        let mut fake = peers(limits);
        while let Some(member) = ["x", "y", "z"].into_iter().find(|name| fake.turn_of(name).is_some()) {
            let has_shouted = fake.turn_of(member).unwrap().1.messages.last().unwrap()["role"] == "tool";
            let shout = calling(&[("tell_peer", json!({"text": fake.performed.len().to_string()}))]);
            fake.says(member, if has_shouted { saying("Told.") } else { shout });
        }
        assert_eq!(fake.result(), Ok(json!("Told.")));
        assert!(fake.envelopes().len() < 100);
        assert!(json!(fake.team()).to_string().contains(cause));
    }
}

#[test]
fn a_peer_that_fails_is_an_error_to_those_who_ask_it() {
    let mut fake = peers("");
    assert!(fake.says("x", ask("y")).fails("y").shown_to("x").contains("y has failed: step1: no such model"));
    assert!(fake.says("x", ask("y")).shown_to("x").contains("y has failed"));
    assert_eq!(fake.says("x", saying("Alone.")).result(), Ok(json!("Alone.")));
}

#[test]
fn a_retried_team_goes_on_with_its_conversations_and_wakes() {
    let mut fake = peers("");
    fake.says("x", ask("y")).says("y", calling(&[("wake_me", json!({"at": "1h", "text": "Up."}))]));
    fake.says("y", saying("Yes.")).fails("x");
    assert_eq!(fake.result(), Err("member \"x\": step2: no such model".into()));

    fake.signal(Signal::Retry { by: "ann".into() }).unwrap();
    fake.deliver();

    assert_eq!(fake.shown_to("x"), "Yes.");
    fake.says("x", saying("Done.")).pass(3_600_000).deliver();
    assert_eq!(fake.says("y", saying("I am up.")).result(), Ok(json!("Done.")));
}

#[test]
fn a_team_has_a_limit_on_its_working_time() {
    let mut fake = FakeEngine::agents(&[&config(&format!("{PEERS}}}, timeout: 5s"))]);
    assert_eq!(fake.pass(5000).result(), Err("the team worked for 5s without an answer".into()));
}

#[test]
fn speakers_take_turns_a_late_speech_is_not_heard_and_the_judge_decides() {
    let mut fake = FakeEngine::agents(&[&config(DEBATE)]);
    assert!(fake.turn_of("x").unwrap().1.tools.len() == 1 && fake.calls.len() == 1);
    assert!(fake.says("x", saying("X1")).shown_to("y").contains("The question: Go.\n\n[x said]\nX1"));
    fake.pass(10_000).deliver();
    assert!(fake.shown_to("x").starts_with("[y ran out of time, and was not heard]\n\nRound 2 of 2"));
    fake.says("x", saying("X2")).says("y", saying("LATE")).says("y", saying("Y2"));

    let record = fake.shown_to("z");
    assert!(["X1", "X2", "Y2"].iter().all(|speech| record.contains(speech)) && !record.contains("LATE"));
    assert_eq!(fake.says("z", saying("x wins.")).result(), Ok(json!("x wins.")));
}

#[test]
fn a_speaker_that_never_speaks_does_not_hold_up_the_verdict() {
    let mut fake = FakeEngine::agents(&[&config(DEBATE)]);
    for _ in 0..2 {
        fake.says("x", saying("X")).pass(10_000).deliver();
    }
    assert_eq!(fake.says("z", saying("x wins.")).result(), Ok(json!("x wins.")));
    assert!(fake.calls.is_empty());
}

#[test]
fn a_bad_team_is_refused_with_the_cause() {
    for (team, cause) in [
        ("peers: {members: [x]}", "two members or more"),
        ("peers: {members: [x, x]}", "twice"),
        ("peers: {members: [x, w]}", "there is no agent \"w\""),
        ("peers: {members: [x, a]}", "is a team itself"),
        ("peers: {members: [x, y]}, model: m", "a team has no `model`"),
        ("debate: {speakers: [x, y], judge: x}", "twice"),
    ] {
        let error = spec(&[&config(team)]).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

/// Members act at random, while the daemon crashes and the run is moved. No message is lost or handled twice.
#[test]
fn through_crashes_and_moves_each_message_is_handled_once() {
    for seed in 0..16 {
        let mut random = Rng::with_seed(seed);
        let crashes = (0..8).map(|_| random.usize(1..100)).collect();
        let mut fake =
            FakeEngine::crashing(spec(&[&config(&format!("{PEERS}, max_hops: 3}}"))]).unwrap(), crashes);
        fake.keeps_mail = true;
        for moment in 0.. {
            assert!(moment < 20_000, "seed {seed} is stuck");
            match random.u8(..30) {
                _ if fake.status().has_ended() => break,
                0 if moment % 4 == 0 => fake.move_to_another_daemon(),
                1 => drop(fake.pass(100)),
                2..10 if !fake.calls.is_empty() => {
                    let (text, to) = (moment.to_string(), ["x", "y", "z"][random.usize(..3)]);
                    let message = match random.u8(..7) {
                        0 | 1 => calling(&[("ask_peer", json!({"to": to, "text": text}))]),
                        2 => calling(&[("tell_peer", json!({"text": text}))]),
                        3 => calling(&[("wake_me", json!({"at": "1s", "text": text}))]),
                        _ => saying(&text),
                    };
                    fake.answer(random.usize(..fake.calls.len()), Ok(message), 1);
                }
                _ => fake.deliver_one(),
            }
        }
        assert_eq!(fake.status(), RunStatus::Succeeded, "seed {seed}: {:?}", fake.result());
        let mut read = BTreeMap::new();
        for view in fake.runs.iter().filter_map(|(id, (_, journal))| RunView::of(id, journal)?.agent) {
            let heard = view.messages.iter().filter(|message| message["role"] == "user");
            let numbers =
                heard.filter_map(|it| it["content"].as_str()?.split("[message ").nth(1)?.split(':').next());
            numbers.for_each(|number| *read.entry(number.parse::<u32>().unwrap()).or_insert(0) += 1);
        }
        let (team, envelopes) = (fake.team(), fake.envelopes());
        let accepted = (1..).zip(&envelopes).filter(|(number, it)| {
            let is_refused = team.node(&Slot::message(*number)).unwrap().error.is_some();
            it.from.is_some() && it.kind != MessageKind::Reply && !is_refused
        });
        assert_eq!(read, accepted.map(|(number, _)| (number, 1)).collect(), "seed {seed}");
        let posts: Vec<_> = envelopes.iter().map(|it| (&it.from, &it.call, &it.to)).collect();
        assert_eq!(posts.len(), std::collections::BTreeSet::from_iter(&posts).len(), "seed {seed}");
    }
}
