//! Random flows, crashed after every commit in turn. The bench checks that no finished slot runs again, and
//! that a repeated call is marked as one; here each result must match that of a run without crashes.

#![expect(clippy::disallowed_methods, reason = "the number of seeds comes from the environment")]

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::state::Activity;
use super::testing::{FakeEngine, spec};
use crate::run::{Input, Json, RunId, RunSpec, RunStatus, Signal, Wait};

/// Without `ORKAS_SEEDS`, these few seeds are crashed after only so many of their commits.
const SEEDS: u64 = 4;
const COMMITS_TRIED: usize = 12;
const CONCURRENCY: usize = 3;

/// Its output does not depend on the order in which things happen. `child` is a flow that it may run.
fn random_flow(random: &mut Rng, name: &str, size: usize, child: Option<&str>) -> String {
    let (mut nodes, mut output) = (Map::new(), Vec::new());
    for at in 0..size {
        let needs: Vec<_> =
            (0..random.usize(..=at.min(2))).map(|_| format!("n{}", random.usize(..at))).collect();
        let seen: Vec<_> = needs.iter().map(|need| format!("{{{{ nodes.{need}.output }}}}")).collect();
        let call = |tool, fail: u32| json!({"tool": tool, "args": {"at": at, "seen": seen, "fail": fail}});
        let (mut node, more) = match (random.u8(..12), child) {
            (0, _) => (call("echo", 2), json!({"retry": {"max": 2}})),
            (1, _) => (call("echo", 1), json!({})),
            (2, _) => (call("echo", u32::MAX), json!({"on_failure": "continue"})),
            (3, _) => {
                nodes.insert(format!("other{at}"), call("echo", random.u32(..2)));
                (
                    call("echo", u32::MAX * random.u32(..2)),
                    json!({"on_failure": {"run": format!("other{at}")}}),
                )
            }
            (4, _) => (json!({"approval": "ok?"}), json!({})),
            (5, _) => (json!({"timer": "1s"}), json!({})),
            (6, _) => (json!({"model": "m", "prompt": seen.concat()}), json!({})),
            (7, _) => (call("send", 0), json!({})),
            (_, Some(child)) => (json!({"flow": child}), json!({"retry": {"max": random.u8(..2)}})),
            (_, None) => (call("echo", 0), json!({})),
        };
        node.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        node["needs"] = needs.into();
        node["when"] = (random.u8(..8) > 0).into();
        if random.u8(..5) == 0 {
            node["map"] = json!([1, 2]);
        }
        nodes.insert(format!("n{at}"), node);
        output.push(format!("{{{{ [nodes.n{at}.status, nodes.n{at}.output] }}}}"));
    }
    json!({"name": name, "concurrency": CONCURRENCY, "nodes": nodes, "output": output}).to_string()
}

fn approvals(bench: &FakeEngine) -> Vec<(RunId, Signal)> {
    let of_runs = bench.runs.iter().flat_map(|(run, (core, _))| {
        let asked = core.state.slots.all().into_iter().filter(|slot| {
            matches!(
                core.state.activity(slot),
                Some(Activity::Waiting(Wait::Approval { .. } | Wait::Decision { .. }))
            )
        });
        asked.map(|slot| (run.clone(), Signal::Approve { slot, by: "ann".into(), data: Json::default() }))
    });
    of_runs.collect()
}

/// A person approves everything, and retries the run until it succeeds.
fn play(spec: &Arc<RunSpec>, seed: u64, crashes: Vec<usize>, mut moves_at: Option<usize>) -> (Value, usize) {
    let (mut bench, mut random) = (FakeEngine::crashing(spec.clone(), crashes), Rng::with_seed(seed));
    bench.keeps_mail = seed % 2 == 1;
    for _ in 0..100_000 {
        if moves_at.take_if(|commit| *commit <= bench.commits).is_some() {
            bench.move_to_another_daemon();
            bench.deliver();
        }
        match (bench.status(), random.u8(..40)) {
            (RunStatus::Succeeded, _) => {
                assert!(bench.settle().runs.values().all(|(core, _)| core.status() == RunStatus::Succeeded));
                return (bench.result().unwrap(), bench.commits);
            }
            (RunStatus::Failed, 0..10) => bench.signal(Signal::Retry { by: "ann".into() }).unwrap(),
            (_, 0..12) if !bench.calls.is_empty() => bench.perform(random.usize(..bench.calls.len())),
            (_, 12..16) => drop(bench.pass(500)),
            (_, 16..22) => {
                if let Some((run, signal)) = random.choice(approvals(&bench)) {
                    bench.step(&run, Input::Signal(signal)).unwrap();
                }
            }
            (_, 22) => {
                let idle =
                    bench.runs.iter().filter(|(_, (core, _))| core.is_idle()).map(|(run, _)| run.clone());
                if let Some(run) = random.choice(idle.collect::<Vec<_>>()) {
                    bench.reload(&run);
                }
            }
            _ => bench.deliver_one(),
        }
        for run in bench.runs.keys() {
            assert!(bench.calls.iter().filter(|(of, _)| of == run).count() <= CONCURRENCY);
        }
    }
    panic!("the run is stuck");
}

#[test]
fn a_crash_or_a_move_after_any_commit_changes_no_result() {
    let seeds = std::env::var("ORKAS_SEEDS").ok().map(|seeds| seeds.parse().unwrap());
    for seed in 0..seeds.unwrap_or(SEEDS) {
        let mut random = Rng::with_seed(seed);
        let leaf = random_flow(&mut random, "leaf", 2, None);
        let middle = random_flow(&mut random, "middle", 3, Some("leaf"));
        let spec = spec(&random_flow(&mut random, "top", 7, Some("middle")), &[&leaf, &middle]);
        let (expected, commits) = play(&spec, seed, Vec::new(), None);
        println!("seed {seed}: {commits} commits");
        let stride = if seeds.is_some() { 1 } else { commits.div_ceil(COMMITS_TRIED) };
        for (round, commit) in (1..=commits).step_by(stride).enumerate() {
            let crashes = vec![commit, commit + random.usize(1..10)];
            assert_eq!(
                play(&spec, seed, crashes.clone(), None).0,
                expected,
                "seed {seed}, crashes {crashes:?}"
            );
            if round % 5 == 4 {
                assert_eq!(
                    play(&spec, seed, Vec::new(), Some(commit)).0,
                    expected,
                    "seed {seed}, move {commit}"
                );
            }
        }
    }
}
