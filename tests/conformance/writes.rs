//! With default settings, no write is made twice, and a stop cuts no work short.

use std::collections::BTreeSet;

use super::{call, called, keys, post_action};
use crate::harness::backends::Backends;
use crate::harness::orchestrator::Project;
use crate::harness::*;

on_both!(
    no_payment_is_made_twice_through_kills,
    a_payment_whose_answer_is_lost_is_not_retried,
    a_stop_lets_a_call_finish_and_leaves_no_other_in_doubt,
    a_stop_lets_an_open_chat_finish,
    a_stop_drops_a_call_at_its_limit,
);

/// With the tool `pay`, which has a URL and only these other keys.
fn project(bank: &Provider, keys: &str) -> Project {
    let flow = json!({"name": "two", "nodes": two_payments(), "output": "paid"});
    Project::new(format!("tools: {{pay: {{http: {{url: '{}'}}, {keys}}}}}\nflows: [two.json]", bank.url))
        .file("two.json", flow)
}

fn two_payments() -> Value {
    json!({"a": call("pay", "a", &[]), "b": call("pay", "b", &["a"])})
}

async fn no_payment_is_made_twice_through_kills(backends: Backends) {
    const PAYMENTS: usize = 24;
    const KILLED_AT: [usize; 2] = [5, 14];
    let bank = Provider::echo().await;
    let mut orkas = backends.serve(|| project(&bank, "")).await;
    bank.script(
        (1..=PAYMENTS).map(|n| if KILLED_AT.contains(&n) { Reply::silence() } else { Reply::json(200, n) }),
    );
    let each =
        json!({"map": (0..PAYMENTS).collect::<Vec<_>>(), "tool": "pay", "args": {"name": "p{{ item }}"}});
    let run = orkas.begin_flow(json!({"concurrency": 1, "nodes": {"each": each}}), json!({})).await;

    for calls in KILLED_AT {
        bank.has_had_calls(calls).await;
        orkas.kill_a_replica().await;
    }

    bank.has_had_calls(PAYMENTS).await;
    let items = orkas.reaches(&run, "waiting").await["nodes"]["each"]["items"].take();
    let in_doubt = items.as_object().unwrap().values().filter(|item| item["wait"]["for"] == "decision");
    assert_eq!(in_doubt.count(), KILLED_AT.len());
    let payees: BTreeSet<_> = called(&bank).into_iter().collect();
    assert_eq!((bank.calls().len(), payees.len(), keys(&bank).len()), (PAYMENTS, PAYMENTS, PAYMENTS));
}

async fn a_payment_whose_answer_is_lost_is_not_retried(backends: Backends) {
    let bank = Provider::echo().await;
    let orkas = backends.serve(|| project(&bank, "")).await;
    let broken = Reply::new(200, "application/json").send("{").die();
    let busy = Reply::error(503, "busy").header("retry-after", 0);
    for (before, lost) in
        [Reply::error(500, "crash"), Reply::error(502, "proxy"), busy, broken].into_iter().enumerate()
    {
        bank.script([lost]);
        let run = orkas.begin(json!({"a": {"tool": "pay", "retry": {"max": 3, "backoff": "1ms"}}})).await;

        assert_eq!(orkas.reaches(&run, "waiting").await["nodes"]["a"]["wait"]["for"], "decision");
        let corrected = orkas.post(&format!("/v1/runs/{run}/nodes/a/approve"), json!({"data": {"usd": 1}}));
        corrected.await.refused(400, "invalid_request");
        assert_eq!(bank.calls().len(), before + 1);
    }
}

async fn a_stop_lets_a_call_finish_and_leaves_no_other_in_doubt(backends: Backends) {
    let (bank, gate) = (Provider::echo().await, Gate::default());
    let mut orkas = backends.serve(|| project(&bank, "max_concurrency: 1")).await;
    bank.script([Reply::json(200, 1).after(&gate)]);
    let run = orkas.begin(two_payments()).await;
    bank.has_had_calls(1).await;
    let queued = orkas.begin(json!({"c": call("pay", "c", &[])})).await;

    orkas.terminate().await;
    orkas.logs("waiting for calls in flight").await;
    gate.open();
    orkas.replicas[0].exits().await;
    orkas.replicas[0].start_again().await;

    orkas.reaches(&run, "succeeded").await;
    orkas.reaches(&queued, "succeeded").await;
    assert_eq!(bank.calls().len(), 3);
}

async fn a_stop_lets_an_open_chat_finish(backends: Backends) {
    let (bank, gate) = (Provider::echo().await, Gate::default());
    let patient = || project(&bank, "").env("ORKAS_ORCHESTRATOR_SHUTDOWN_TIMEOUT", "1m");
    let mut orkas = backends.serve(patient).await;
    bank.script([Reply::json(200, 1).after(&gate)]);
    let client = orkas.post("/v1/chat/completions", chat::with(chat::hello(), "model", "flow/two")).spawn();
    bank.has_had_calls(1).await;

    orkas.terminate().await;
    orkas.logs("stopping").await;
    gate.open();

    assert_eq!(client.await.unwrap().ok().said(), "paid");
    orkas.replicas[0].exits().await;
    assert_eq!(called(&bank), ["a", "b"]);
}

async fn a_stop_drops_a_call_at_its_limit(backends: Backends) {
    let bank = Provider::echo().await;
    let hasty = || project(&bank, "").env("ORKAS_ORCHESTRATOR_SHUTDOWN_TIMEOUT", "100ms");
    let mut orkas = backends.serve(hasty).await;
    bank.script([Reply::silence()]);
    let run = orkas.begin(two_payments()).await;
    bank.has_had_calls(1).await;

    orkas.replicas[0].stop().await;
    orkas.replicas[0].start_again().await;

    assert_eq!(orkas.reaches(&run, "waiting").await["nodes"]["a"]["wait"]["for"], "decision");
    post_action(&orkas, &run, "nodes/a/approve").await.ok();
    orkas.reaches(&run, "succeeded").await;
    assert_eq!((called(&bank), keys(&bank).len()), (["a", "a", "b"].map(String::from).into(), 2));
}
