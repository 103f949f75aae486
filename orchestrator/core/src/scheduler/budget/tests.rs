//! A model that writes all that it may, and a provider that bills a call whether or not its answer arrives.

use fastrand::Rng;
use serde_json::json;

use crate::run::*;
use crate::scheduler::agent::testing::calling;
use crate::scheduler::testing::FakeEngine;

const INPUT: u64 = 8;

fn worst_case(request: &EffectRequest) -> u64 {
    let Effect::Model(call) = &request.effect else { panic!("not a model call") };
    INPUT + call.max_output_tokens.expect("a call under a budget has a limit")
}

fn billed(fake: &FakeEngine) -> u64 {
    fake.performed.iter().map(|(_, request)| worst_case(request)).sum()
}

/// Each call is answered, times out by itself, or hangs until a limit above it ends it.
fn play(fake: &mut FakeEngine, seed: u64) {
    let mut random = Rng::with_seed(seed);
    for _ in 0..100_000 {
        if fake.status().has_ended() {
            return;
        }
        match random.u8(..10) {
            0 => drop(fake.pass(700)),
            1 if fake.mail.is_empty() => {
                fake.runs.keys().cloned().collect::<Vec<_>>().iter().for_each(|run| fake.reload(run))
            }
            fate @ 2..6 if !fake.calls.is_empty() => {
                let at = random.usize(..fake.calls.len());
                match fate {
                    2 => fake.answer(at, Err(RunError::timed_out("too slow")), 0),
                    _ => fake.answer(at, Ok(json!({"content": "Done."})), worst_case(&fake.calls[at].1)),
                }
            }
            _ => fake.deliver_one(),
        }
    }
    panic!("the run is stuck: seed {seed}");
}

#[test]
fn no_budget_is_passed_at_any_level_whatever_times_out() {
    let library = [
        "{name: leaf, nodes: {m: {map: [1, 2, 3], model: m, prompt: p, max_tokens: 4000, on_failure: continue}}}",
        "{name: free, nodes: {m: {map: [1, 2, 3], model: m, prompt: p, retry: {max: 2}, on_failure: continue}}}",
        "{name: middle, nodes: {c: {map: [1, 2], flow: leaf, on_failure: continue}}}",
        "{name: aborts, nodes: {m: {map: [1, 2, 3], model: m, prompt: p, max_tokens: 1000}}}",
        "{name: above, nodes: {c: {map: [1, 2], flow: aborts}}}",
        "agents: {a: {model: m}, b: {model: m, watchdog: 1s}, c: {model: m}, t: {debate: {speakers: [a, b], judge: c}}}",
    ];
    for work in [
        "model: m, prompt: p, max_tokens: 4000",
        "model: m, prompt: p, retry: {max: 3}",
        "flow: leaf, timeout: 1s, retry: {max: 1}",
        "flow: free, timeout: 1s",
        "flow: middle, timeout: 1s",
        "agent: b, prompt: p, timeout: 3s",
        "agent: t, prompt: p",
        "flow: aborts, retry: {max: 4}",
        "flow: above, retry: {max: 4}",
    ] {
        let limited = format!(
            "{{name: limited, budget: {{tokens: 10000}}, concurrency: 3,
              nodes: {{n: {{map: [1, 2, 3, 4, 5, 6], {work}, on_failure: continue}}}}}}"
        );
        for seed in 0..20 {
            let library = [&library[..], &[&limited]].concat();
            let mut fake = FakeEngine::start("nodes: {c: {flow: limited, timeout: 1d}}", &library);
            play(&mut fake, seed);
            assert!((1..=10_000).contains(&billed(&fake)), "{work}, seed {seed}: {}", billed(&fake));
        }
    }
}

#[test]
fn calls_that_do_not_fit_together_take_turns() {
    let flow =
        "{budget: {tokens: 9000}, nodes: {m: {map: [1, 2, 3, 4, 5], model: m, prompt: p, max_tokens: 4000}}}";
    let mut fake = FakeEngine::start(flow, &[]);
    assert_eq!(fake.calls.len(), 2);
    assert_eq!(fake.settle().status(), RunStatus::Succeeded);
    assert!(fake.performed.iter().all(|(_, request)| worst_case(request) == INPUT + 4000));
}

#[test]
fn a_workers_own_budget_bounds_its_first_call() {
    let team =
        "agents: {a: {model: m, workers: [w]}, w: {model: m, max_tokens: 4000, budget: {tokens: 500}}}";
    let mut fake = FakeEngine::agents(&[team]);
    fake.reply(calling(&[("delegate", json!({"worker": "w", "task": "Go."}))]));
    assert!((450..=500).contains(&worst_case(&fake.calls[0].1)));
}

#[test]
fn an_agent_has_tokens_left_to_ask_again_after_a_timeout() {
    let mut fake = FakeEngine::agent("budget: {tokens: 50000}");
    fake.answer(0, Err(RunError::timed_out("too slow")), 0);
    assert_eq!(fake.pass(1000).settle().status(), RunStatus::Succeeded);
    assert!(billed(&fake) <= 50_000);
}

#[test]
fn a_child_whose_prompt_outgrows_its_share_uses_what_the_task_has_free() {
    let child = format!("{{name: c, nodes: {{m: {{model: m, prompt: '{}'}}}}}}", "word ".repeat(2000));
    let mut fake =
        FakeEngine::start("{budget: {tokens: 8000}, nodes: {c: {map: [1, 2], flow: c}}}", &[&child]);
    assert_eq!(fake.settle().status(), RunStatus::Succeeded);
}

#[test]
fn a_crash_keeps_a_calls_reservation_and_its_key() {
    let mut fake =
        FakeEngine::start("{budget: {tokens: 1000}, nodes: {m: {map: [1, 2], model: m, prompt: p}}}", &[]);
    let effects =
        |fake: &FakeEngine| fake.calls.iter().map(|(_, request)| request.effect.clone()).collect::<Vec<_>>();
    let before = effects(&fake);
    fake.crash();
    assert_eq!(effects(&fake), before);
}

#[test]
fn retrying_a_run_never_spends_again_what_its_abandoned_calls_may_have_cost() {
    let calls = "map: [1, 2, 3, 4], model: m, prompt: p, max_tokens: 2000";
    let child = format!("{{name: c, nodes: {{m: {{{calls}}}}}}}");
    for nodes in [format!("m: {{{calls}}}"), "m: {model: m, prompt: p}, c: {flow: c}".into()] {
        let mut fake =
            FakeEngine::start(&format!("{{budget: {{tokens: 10000}}, nodes: {{{nodes}}}}}"), &[&child]);
        for _ in 0..5 {
            while !fake.calls.is_empty() {
                fake.answer(0, Err(RunError::timed_out("too slow")), 0);
                fake.deliver();
            }
            fake.signal(Signal::Retry { by: "ann".into() }).unwrap();
            fake.deliver();
        }
        assert!((8000..=10_000).contains(&billed(&fake)), "{nodes}: {}", billed(&fake));
    }
}

#[test]
fn a_retry_gets_back_the_tokens_of_a_child_that_had_no_model_call_in_flight() {
    let flow = "{budget: {tokens: 1000}, concurrency: 2, nodes: {c: {flow: c}, t: {tool: echo},
        m: {needs: [c, t], model: m, prompt: p}}}";
    let mut fake = FakeEngine::start(flow, &["{name: c, nodes: {t: {tool: echo}}}"]);
    fake.answer(0, Err(RunError::failed("it broke")), 0);
    fake.settle().signal(Signal::Retry { by: "ann".into() }).unwrap();
    assert_eq!(fake.settle().status(), RunStatus::Succeeded);
    assert!(worst_case(&fake.performed.last().unwrap().1) > 900);
}

#[test]
fn a_reply_that_broke_off_is_charged_and_a_refusal_is_not() {
    for (broke_off, calls) in [(true, 1), (false, 2)] {
        let flow =
            "{budget: {tokens: 4020}, nodes: {m: {model: m, prompt: p, max_tokens: 4000, retry: {max: 1}}}}";
        let mut fake = FakeEngine::start(flow, &[]);
        fake.answer(0, Err(RunError { broke_off, ..RunError::new(RunErrorKind::Unavailable, "502") }), 0);
        assert_eq!(fake.pass(60_000).performed.len(), calls);
    }
}
