//! A lead and its workers under seeded faults, crashed after every commit in turn. The bench checks that nothing
//! finished runs again; here every request must be a valid conversation, and the answer must be right.

#![expect(clippy::disallowed_methods, reason = "the number of seeds comes from the environment")]

use fastrand::Rng;
use serde_json::{Value, json};

use super::testing::{assert_paired, calling, saying, spec};
use crate::run::*;
use crate::scheduler::testing::FakeEngine;

const SEEDS: u64 = 2;
const TEAM: &str = "agents: {a: {model: m, tools: [echo, send], workers: [w], max_steps: 99, watchdog: 5s}, \
    w: {model: m, tools: [echo, send], max_steps: 99, watchdog: 5s}}";

/// Asks for each piece that it has not yet seen, and then names them all.
fn model(request: &ModelCall) -> Value {
    let task = request.messages[0]["content"].as_str().unwrap();
    let results = request.messages.iter().filter(|message| message["role"] == "tool");
    let seen: String = results.map(|result| result["content"].as_str().unwrap()).collect();
    let parts: &[&str] =
        if task == "Go." { &["echo", "send", "delegate", "delegate"] } else { &["echo", "send"] };
    let pieces = parts.iter().enumerate().map(|(at, tool)| (*tool, format!("<{task}{at}>")));
    let missing = pieces.filter(|(_, piece)| !seen.contains(piece));
    let calls: Vec<_> = missing.map(|(tool, piece)| (tool, json!({"worker": "w", "task": piece}))).collect();
    if calls.is_empty() { saying(&format!("Did {task}")) } else { calling(&calls) }
}

fn act(bench: &mut FakeEngine, random: &mut Rng) {
    let at = random.usize(..bench.calls.len());
    let broken = |kind| Err(RunError::new(kind, "it broke"));
    let result = match (&bench.calls[at].1.effect, random.u8(..20)) {
        (Effect::Model(request), fault) => {
            assert_paired(&request.messages);
            match fault {
                0 => broken(RunErrorKind::Unavailable),
                1 => Ok(json!({"content": null})),
                2 => Ok(json!({"tool_calls": [{"function": {"name": "echo", "arguments": "{\"ta"}}, 3]})),
                _ => Ok(model(request)),
            }
        }
        (_, 0..2) => broken(RunErrorKind::TimedOut),
        (_, 2) => broken(RunErrorKind::Failed),
        _ => return bench.perform(at),
    };
    bench.answer(at, result, 1);
}

/// A person approves whatever is asked, and retries the run until it succeeds. Gives the number of commits.
fn play(seed: u64, crashes: Vec<usize>) -> usize {
    let (mut bench, mut random) =
        (FakeEngine::crashing(spec(&[TEAM]).unwrap(), crashes.clone()), Rng::with_seed(seed));
    bench.keeps_mail = seed % 2 == 1;
    for _ in 0..100_000 {
        match (bench.status(), random.u8(..40)) {
            (RunStatus::Succeeded, _) => {
                assert_eq!(bench.result(), Ok(json!("Did Go.")), "seed {seed}, crashes {crashes:?}");
                assert_paired(&bench.conversation().messages);
                return bench.commits;
            }
            (RunStatus::Failed, _) => bench.signal(Signal::Retry { by: "ann".into() }).unwrap(),
            (_, 0..16) if !bench.calls.is_empty() => act(&mut bench, &mut random),
            (_, 16..20) => drop(bench.pass(200)),
            (_, 20) => drop(bench.pass(5000)),
            (_, 21..24) => approve_one(&mut bench),
            _ => bench.deliver_one(),
        }
    }
    panic!("the run is stuck: seed {seed}, crashes {crashes:?}");
}

fn approve_one(bench: &mut FakeEngine) {
    let asking = bench.runs.iter().find_map(|(run, (_, journal))| {
        let view = RunView::of(run, journal)?;
        let asks = |node: &NodeView| matches!(node.wait, Some(Wait::Approval { .. } | Wait::Question { .. }));
        view.slots().find(|(_, node)| asks(node)).map(|(slot, _)| (run.clone(), slot))
    });
    if let Some((run, slot)) = asking {
        let signal = Signal::Approve { slot, by: "ann".into(), data: Json::default() };
        bench.step(&run, Input::Signal(signal)).unwrap();
    }
}

#[test]
fn agents_reach_their_answer_through_faults_and_a_crash_after_any_commit() {
    for seed in 0..std::env::var("ORKAS_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap()) {
        for commit in 1..=play(seed, Vec::new()) {
            play(seed, vec![commit, commit + 1 + commit % 7]);
        }
    }
}
