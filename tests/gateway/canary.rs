//! A canary ramps or rolls back by itself, the same on every replica and across restarts.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::harness::chat::{self, hello};
use crate::harness::redis::Redis;
use crate::harness::*;

/// A loaded machine must not look like a slow candidate.
const LENIENT_LATENCY: &str = "targets: [new], max_latency_ratio: 1000";

fn yaml(old: &Provider, new: &Provider, canary: &str) -> String {
    with_rollout(old, new, "canary", canary)
}

pub fn with_rollout(old: &Provider, new: &Provider, kind: &str, settings: &str) -> String {
    format!(
        "providers: {{old: {{base_url: '{}', api_key: a}}, new: {{base_url: '{}', api_key: b}}}}\n\
         routes:\n  - model: gpt-4o\n    targets: [old]\n    retry: {{max: 0}}\n    {kind}: {{{settings}}}\n",
        old.url, new.url
    )
}

fn replica(old: &Provider, new: &Provider, redis: &Redis) -> Setup {
    let state = format!("keys: [{{name: ann, key: k}}]\nstate: {{redis: '{}', timeout: 5s}}", redis.url());
    Setup::yaml(yaml(old, new, &format!("{LENIENT_LATENCY}, stages: [0.2, 0.5, 1]"))).with(&state)
}

pub async fn status(gateway: &Gateway) -> Value {
    gateway.admin("/rollouts").await.ok().json()["rollouts"][0].take()
}

async fn apply(gateway: &Gateway, action: &str) -> ClientReply {
    gateway.admin(&format!("/rollouts/gpt-4o/{action}")).sending("POST", "").await
}

/// Waits without asking for the report, which would itself bring the replica up to date.
async fn serves_share(gateway: &Gateway, share: f64) {
    gateway.shows(&format!("orkas_canary_share{{route=\"gpt-4o\"}} {share}")).await;
}

/// Makes one call in each task, checks that all are answered, and returns the tasks that the canary served.
async fn on_canary(gateway: &Gateway, tasks: usize) -> BTreeSet<usize> {
    let mut taken = BTreeSet::new();
    for task in 0..tasks {
        let answer = gateway.chat(hello()).key("k").header("x-orkas-task", task).await.ok();
        taken.extend(answer.header("x-orkas-canary").map(|_| task));
    }
    taken
}

#[tokio::test]
async fn a_healthy_candidate_ramps_to_all_traffic_and_keeps_its_tasks() {
    let (old, new) = (Provider::start().await, Provider::start().await);
    let quick = format!("{LENIENT_LATENCY}, min_duration: 0s, min_calls: 3");
    let gateway = Setup::yaml(yaml(&old, &new, &quick)).start().await;

    let mut earlier = BTreeSet::new();
    eventually("the canary is promoted", async || {
        let taken = on_canary(&gateway, 80).await;
        assert!(taken.is_superset(&std::mem::replace(&mut earlier, taken.clone())));
        status(&gateway).await["state"] == "promoted"
    })
    .await;

    let before = old.calls().len();
    assert_eq!((on_canary(&gateway, 20).await.len(), old.calls().len()), (20, before));
}

#[tokio::test]
async fn a_failing_candidate_costs_no_client_an_error_and_stays_rolled_back() {
    let (old, new, data) = (Provider::start().await, Provider::start().await, TempDir::new().unwrap());
    let start = async |canary: &str| {
        let canary = format!("{canary}, stages: [0.5, 1]");
        Setup::yaml(yaml(&old, &new, &canary)).flag("--data", data.path().display()).start().await
    };
    let gateway = start(LENIENT_LATENCY).await;
    new.always(Reply::error(400, "unsupported_parameter"));

    on_canary(&gateway, 40).await;
    serves_share(&gateway, 0.0).await;
    drop(gateway);

    let gateway = start(&format!("{LENIENT_LATENCY}, min_calls: 7")).await;
    assert_eq!(on_canary(&gateway, 20).await.len(), 0);
    assert!(status(&gateway).await["reason"].as_str().unwrap().contains("calls failed, against 0 of"));
    assert_eq!(apply(&gateway, "advance").await.status, 409);
    drop(gateway);

    let another = start("targets: [new/gpt-5]").await;
    assert_eq!(status(&another).await["state"], "ramping");
}

#[tokio::test]
async fn a_reload_starts_a_canary_and_keeps_its_stage_and_its_calls() {
    let (old, new) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::to(&[&old]).start().await;
    gateway.reload(Setup::yaml(yaml(&old, &new, LENIENT_LATENCY))).await;
    serves_share(&gateway, 0.05).await;
    apply(&gateway, "advance").await.ok();
    let taken = on_canary(&gateway, 30).await;

    gateway.reload(Setup::yaml(yaml(&old, &new, &format!("{LENIENT_LATENCY}, min_calls: 500")))).await;

    assert_eq!(on_canary(&gateway, 30).await, taken);
    let lacking = 500 - 2 * taken.len();
    assert_eq!(status(&gateway).await["waits_for"], format!("{lacking} more calls to the candidate"));

    gateway.reload(Setup::to(&[&old])).await;
    eventually("its gauges go", async || !gateway.admin("/metrics").await.text().contains("orkas_canary_"))
        .await;
}

#[tokio::test]
async fn streams_that_die_roll_a_candidate_back() {
    let (old, new) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::yaml(yaml(&old, &new, &format!("{LENIENT_LATENCY}, stages: [0.5]"))).start().await;
    new.always(Reply::stream().event(chat::words("Hel")));

    for task in 0..40 {
        gateway.chat(chat::streamed(hello())).header("x-orkas-task", task).await.ok();
    }

    assert_eq!(status(&gateway).await["state"], "rolled_back");
}

#[tokio::test]
async fn a_slow_candidate_is_rolled_back_though_it_fails_no_call() {
    const TASKS: usize = 80;
    let (old, new, late) = (Provider::start().await, Provider::start().await, Gate::default());
    let gateway = Setup::yaml(yaml(&old, &new, "targets: [new], stages: [0.5]")).start().await;
    new.always(Reply::json(200, chat::completion("Hi", chat::usage(8, 1))).after(&late));

    let began = Instant::now();
    let call = |task| gateway.chat(hello()).header("x-orkas-task", task).into_future();
    let calls: JoinSet<_> = (0..TASKS).map(call).collect();
    eventually("the baseline has answered, and the candidate has the rest", async || {
        status(&gateway).await["baseline"]["measured"] == TASKS - new.calls().len()
    })
    .await;
    // However loaded the machine, that is twice what any of the baseline's calls took.
    tokio::time::sleep(2 * began.elapsed() + Duration::from_millis(100)).await;
    late.open();

    assert!(calls.join_all().await.iter().all(|answer| answer.status == 200));
    serves_share(&gateway, 0.0).await;
    let reason = status(&gateway).await["reason"].take();
    assert!(reason.as_str().unwrap().contains("time to first byte is"), "{reason}");
    assert_eq!(on_canary(&gateway, 20).await.len(), 0);
}

#[tokio::test]
async fn a_compression_policy_can_be_the_candidate() {
    let provider = Provider::start().await;
    let gateway = Setup::yaml(yaml(&provider, &provider, "context: {budget: 1500}")).start().await;
    let is_compressed =
        async || gateway.chat(chat::agent_history(12)).await.ok().header("x-orkas-compression").is_some();

    apply(&gateway, "promote").await.ok();
    assert!(is_compressed().await);
    apply(&gateway, "rollback").await.ok();
    assert!(!is_compressed().await);
    assert_eq!(apply(&gateway, "restart").await.ok().json()["rollouts"][0]["share"], 0.05);
    assert_eq!(apply(&gateway, "hurry").await.status, 400);
    assert!(gateway.run("rollouts advance gpt4o").await.error_output().contains("did you mean \"gpt-4o\""));
}

#[tokio::test]
async fn a_response_that_the_candidate_keeps_can_be_continued_after_a_rollback() {
    let (old, new) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::yaml(yaml(&old, &new, LENIENT_LATENCY)).start().await;
    new.always(Reply::json(
        200,
        json!({"id": "resp_1", "object": "response", "status": "completed", "output": []}),
    ));
    let first = json!({"model": "gpt-4o", "input": "Hello"});

    apply(&gateway, "promote").await.ok();
    gateway.post("/responses", &first).await.ok();
    apply(&gateway, "rollback").await.ok();

    let next = gateway.post("/responses", chat::with(first, "previous_response_id", "resp_1")).await.ok();
    assert_eq!(next.header("x-orkas-target"), Some("new/gpt-4o"));
}

#[tokio::test]
async fn replicas_share_the_stage_the_tasks_and_the_call_counts() {
    let (old, new, redis) = (Provider::start().await, Provider::start().await, Redis::start());
    let fleet = [replica(&old, &new, &redis).start().await, replica(&old, &new, &redis).start().await];

    assert!(fleet[0].run("rollouts advance gpt-4o").await.printed().contains("ramping at 50%"));
    serves_share(&fleet[0], 0.5).await;
    let taken = on_canary(&fleet[0], 30).await;
    let newcomer = replica(&old, &new, &redis).start().await;
    assert_eq!(on_canary(&newcomer, 30).await, taken);

    // Too few for either replica to decide alone.
    new.always(Reply::error(400, "unsupported_parameter"));
    apply(&newcomer, "restart").await.ok();
    apply(&newcomer, "advance").await.ok();
    for gateway in &fleet {
        status(gateway).await;
        for task in taken.iter().take(3) {
            gateway.chat(hello()).key("k").header("x-orkas-task", task).await.ok();
        }
    }
    for gateway in fleet.iter().chain([&newcomer]) {
        serves_share(gateway, 0.0).await;
    }
}

#[tokio::test]
async fn without_redis_a_replica_rolls_back_alone_and_tells_the_others_later() {
    let (old, new, mut redis) = (Provider::start().await, Provider::start().await, Redis::start());
    let gateway = replica(&old, &new, &redis).start().await;
    redis.stop();
    assert_eq!(on_canary(&replica(&old, &new, &redis).start().await, 30).await.len(), 0);

    new.always(Reply::error(500, "broken"));
    eventually("no task is on the canary", async || on_canary(&gateway, 60).await.is_empty()).await;

    redis.restart();
    eventually("Redis is back", async || gateway.admin("/rollouts").await.status == 200).await;
    eventually("the rollback is stored", async || status(&gateway).await["state"] == "rolled_back").await;
    assert_eq!(on_canary(&replica(&old, &new, &redis).start().await, 30).await.len(), 0);
}
