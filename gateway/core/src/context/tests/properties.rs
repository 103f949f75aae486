//! Seeded conversations, sent turn by turn under seeded settings. A failure names its seed.

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 24;
const SCRAPS: [&str; 22] = [
    "订单已经发出。",
    "🙂",
    "é",
    "\r\n",
    "\n",
    "\n",
    "\u{1b}[31m",
    "\\n",
    "\\",
    "\"",
    "{",
    "]",
    "```",
    " src/tax/rates.rs",
    " Error: ",
    " never ",
    "$4",
    " ORD-7712",
    ". ",
    "        ",
    "-",
    "aVeryLongWordThatHasNoEndInSightAndGoesOnAndOnAndOn",
];

fn text(random: &mut Rng) -> String {
    let size = [0, 5, 40, 150, 400][random.usize(..5)];
    match random.u8(..5) {
        0 => prose(size, random.usize(..3)),
        1 => (0..size / 8).map(|_| format!("{} /var/job/{}.log\n", prose(3, 0), random.u16(..))).collect(),
        2 => {
            Value::from_iter((0..size / 12).map(|n| json!({"id": random.u32(..), "tags": [n, {"é": null}]})))
                .to_string()
        }
        _ => (0..size / 2).map(|_| SCRAPS[random.usize(..SCRAPS.len())]).collect(),
    }
}

/// Each request of an agent's run.
fn requests(random: &mut Rng) -> Vec<Vec<Value>> {
    let mut messages = opening();
    let turn = |_| {
        if random.u8(..3) == 0 {
            messages.extend((0..random.usize(1..3)).map(|_| says("assistant", text(random))));
            messages.extend((random.u8(..6) == 0).then(|| says("system", "Be brief.")));
            messages.push(says("user", text(random)));
        } else {
            let ids: Vec<_> = (0..random.usize(1..4)).map(|n| format!("call_{n}")).collect();
            messages.push(calls(random.bool().then(|| text(random)), &ids, &json!({"input": text(random)})));
            for id in ids {
                let result = text(random);
                let as_parts = json!([{"type": "text", "text": result}]);
                messages.push(answers(&id, if random.bool() { as_parts } else { result.into() }));
            }
        }
        messages.clone()
    };
    (0..18).map(turn).collect()
}

fn settings(random: &mut Rng) -> Value {
    let mut stages = ["condense", "summarize", "drop"];
    random.shuffle(&mut stages);
    let stages = &stages[..random.usize(1..=3)];
    json!({
        "budget": random.u64(1500..4000),
        "stages": stages,
        "keep_turns": random.usize(..4),
        "compact_to": 0.1 + random.f64() * 0.6,
        "result_cap": (stages.contains(&"condense") && random.bool()).then_some(200),
    })
}

fn each_seed(check: impl Fn(&mut Rng, &str)) {
    (0..SEEDS).for_each(|seed| check(&mut Rng::with_seed(seed), &format!("seed {seed}")));
}

/// How many results answer no call, and how many calls have no result.
fn faults(messages: &[Value]) -> usize {
    let (mut faults, mut awaited) = (0, Vec::new());
    for message in messages {
        if message["role"] != "tool" {
            faults += awaited.len();
            awaited =
                message["tool_calls"].as_array().into_iter().flatten().map(|call| &call["id"]).collect();
        } else if let Some(at) = awaited.iter().position(|id| **id == message["tool_call_id"]) {
            awaited.remove(at);
        } else {
            faults += 1;
        }
    }
    faults + awaited.len()
}

#[test]
fn a_cold_replica_sends_what_a_warm_one_does() {
    each_seed(|random, seed| {
        let (settings, requests) = (settings(random), requests(random));
        let warm = Fixture::new(&settings);
        for (turn, request) in requests.iter().enumerate() {
            let sent = warm.send(request);
            if turn % 6 == 5 {
                assert_eq!(sent, Fixture::new(&settings).send(request), "{seed}");
                assert_eq!(sent, warm.send(request), "{seed}");
            }
        }
    });
}

#[test]
fn a_turn_that_fits_extends_the_last_and_no_pair_is_parted() {
    each_seed(|random, seed| {
        let mut settings = settings(random);
        settings["result_cap"] = Value::Null;
        let fixture = Fixture::new(&settings);
        let (mut asked, mut last) = (0, Vec::new());
        for request in requests(random) {
            let (sent, extended) = (fixture.send(&request), [&last[..], &request[asked..]].concat());
            let person_speaks = request.last().unwrap()["role"] == "user";
            if fixture.count(&extended) <= fixture.settings.budget.unwrap().0 && !person_speaks {
                assert_eq!(sent.messages, extended, "{seed}");
            }
            assert_eq!((faults(&sent.messages), &sent.messages[..2]), (0, &request[..2]), "{seed}");
            assert_eq!(sent.tokens, fixture.count(&sent.messages), "{seed}");
            let shared = std::iter::zip(&last, &sent.messages).take_while(|(old, new)| old == new).count();
            assert!(sent.cached <= fixture.count(&last[..shared]), "{seed} claims more cache than it has");
            (asked, last) = (request.len(), sent.messages);
        }
    });
}

#[test]
fn the_default_stages_hold_the_budget() {
    each_seed(|random, seed| {
        let budget = random.u64(2000..5000);
        let fixture = Fixture::new(&json!({"budget": budget}));
        for request in requests(random) {
            let newest = request.iter().rposition(|message| message["role"] == "assistant").unwrap();
            let must_stay = |(at, message): &(usize, &Value)| *at >= newest || message["role"] == "user";
            let protected: Vec<_> =
                request.iter().enumerate().filter(must_stay).map(|(_, it)| it.clone()).collect();
            let tokens = fixture.send(&request).tokens;
            assert!(
                tokens <= budget || fixture.count(&protected) > budget / 2,
                "{seed} sent {tokens} of {budget}"
            );
        }
    });
}

#[test]
fn no_setting_loses_a_word_of_the_persons() {
    each_seed(|random, seed| {
        let (settings, request) = (settings(random), requests(random).pop().unwrap());
        let sent = Fixture::new(&settings).send(&request);
        let typed = request.iter().filter(|message| message["role"] == "user");
        for words in typed.map(|message| message["content"].as_str().unwrap()) {
            assert!(sent.has(words) || condense::structured(words).is_some(), "{seed} lost {words:?}");
        }
    });
}

#[test]
fn roles_that_alternated_still_do() {
    each_seed(|random, seed| {
        let mut messages = opening();
        for _ in 0..40 {
            let action = says("assistant", format!("{}\n```sh\nls\n```", text(random)));
            messages.extend(match random.u8(..4) {
                0 => vec![says("assistant", text(random)), says("user", "Go on.")],
                1 => vec![action, says("user", format!("OBSERVATION:\n{}", text(random)))],
                _ => exchange(1, text(random)).into(),
            });
        }
        let sent = Fixture::new(&settings(random)).send(&messages).messages;
        for [before, after] in sent[1..].array_windows() {
            assert_ne!(before["role"] == "assistant", after["role"] == "assistant", "{seed}");
        }
    });
}

#[test]
fn a_malformed_conversation_is_not_made_worse_at_any_budget() {
    each_seed(|random, seed| {
        let mut messages = requests(random).pop().unwrap();
        for _ in 0..6 {
            let at = random.usize(..messages.len());
            match random.u8(..5) {
                0 => drop(messages.remove(at)),
                1 => messages.insert(at, messages[at].clone()),
                2 => messages.insert(at, answers("lost", text(random))),
                3 => messages[at]["content"] = Value::Null,
                _ => messages.insert(at, json!({"role": 7, "content": {"a": 1}, "tool_calls": "none"})),
            }
        }
        let mut settings = settings(random);
        for budget in [1, 60, 400, 2000] {
            settings["budget"] = budget.into();
            settings["hard_cap"] = random.bool().then_some(budget).into();
            let fixture = Fixture::new(&settings);
            let sent = fixture.send(&messages);
            assert!(faults(&sent.messages) <= faults(&messages), "{seed} at {budget}");
            assert_eq!(sent.tokens, fixture.count(&sent.messages), "{seed} at {budget}");
        }
    });
}

#[test]
fn any_text_can_be_cut_to_any_size() {
    each_seed(|random, seed| {
        for allowance in [0, 1, 7, 60, 300] {
            let text = text(random);
            for cut in [condense::cut, summarize::extract, summarize::reply].map(|cut| cut(&text, allowance))
            {
                assert!(cut.len() <= allowance * 2 + 200, "{seed}: {} bytes for {allowance}", cut.len());
            }
        }
    });
}
