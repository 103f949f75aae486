//! Budgets and limits across replicas, restarts and outages.

use tempfile::TempDir;

use super::budgets::{costing, spending};
use crate::harness::chat::hello;
use crate::harness::redis::Redis;
use crate::harness::*;

pub const KEYS: &str = "keys:
  - {name: ann, key: k-ann, budget: {tokens: 1000}}
  - {name: bob, key: k-bob, limits: {requests_per_minute: 2}}
  - {name: cy, key: k-cy}";

/// A loaded machine must not look like an outage.
pub fn replica(provider: &Provider, redis: &Redis) -> Setup {
    Setup::to(&[provider]).with(KEYS).with(&format!("state: {{redis: '{}', timeout: 5s}}", redis.url()))
}

#[tokio::test]
async fn calls_at_once_on_many_replicas_never_pass_a_budget() {
    let (provider, redis, gate) = (Provider::start().await, Redis::start(), Gate::default());
    let fleet = [replica(&provider, &redis).start().await, replica(&provider, &redis).start().await];
    provider.always(spending(300).after(&gate));

    let calls: Vec<_> = (0..30).map(|n| fleet[n % 2].chat(costing(300)).key("k-ann").spawn()).collect();
    eventually("every call is sent or refused", async || {
        provider.calls().len() + calls.iter().filter(|call| call.is_finished()).count() == calls.len()
    })
    .await;
    assert_eq!(provider.calls().len(), 3);
    gate.open();

    for gateway in &fleet {
        assert_eq!(gateway.usage("?key=ann", 3).await["output_tokens"], 3 * 292);
        gateway.chat(costing(300)).key("k-ann").await.refused(429, "insufficient_quota");
    }
}

#[tokio::test]
async fn without_redis_budgets_refuse_rates_are_local_and_usage_is_written_afterwards() {
    let (provider, mut redis) = (Provider::start().await, Redis::start());
    let gateway = replica(&provider, &redis).start().await;
    let in_task = || gateway.chat(costing(100)).key("k-cy").header("x-orkas-task", "job");
    in_task().header("x-orkas-task-budget", 500).await.ok();
    gateway.usage("", 1).await;

    redis.stop();
    let refused = gateway.chat(costing(100)).key("k-ann").await.refused(503, "state_unavailable");
    assert_eq!(refused.number("retry-after"), 1);
    in_task().await.refused(503, "state_unavailable");
    gateway.chat(hello()).key("k-cy").await.ok();
    gateway.chat(hello()).key("k-bob").await.ok();
    gateway.chat(hello()).key("k-bob").await.ok();
    gateway.chat(hello()).key("k-bob").await.refused(429, "rate_limit_exceeded");
    gateway.shows(r#"orkas_calls_without_redis_total{outcome="served"} 2"#).await;
    gateway.shows(r#"orkas_calls_without_redis_total{outcome="refused"} 3"#).await;
    gateway.shows("orkas_usage_unsaved_requests 3").await;

    redis.restart();
    gateway.shows("orkas_usage_unsaved_requests 0").await;
    assert_eq!(gateway.usage("", 4).await["requests"], 4);
    gateway.chat(costing(1000)).key("k-ann").await.ok();
}

#[tokio::test]
async fn one_setting_serves_budgets_while_redis_hangs_and_they_are_charged_once() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    let gateway = replica(&provider, &redis).with("budgets: {without_redis: serve}").start().await;
    provider.always(spending(400));
    gateway.chat(costing(400)).key("k-ann").await.ok();

    redis.pause();
    gateway.chat(costing(400)).key("k-ann").await.ok();
    gateway.chat(costing(1001)).key("k-ann").await.refused(429, "insufficient_quota");
    redis.resume();

    assert_eq!(gateway.usage("?key=ann", 2).await["requests"], 2);
    gateway.chat(costing(201)).key("k-ann").await.refused(429, "insufficient_quota");
    gateway.chat(costing(200)).key("k-ann").await.ok();
}

#[tokio::test]
async fn a_clean_stop_loses_no_spend_in_either_store() {
    let (provider, redis, data) = (Provider::start().await, Redis::start(), TempDir::new().unwrap());
    provider.always(spending(600));
    let alone = || Setup::to(&[&provider]).with(KEYS).flag("--data", data.path().display());

    for [before, after] in [[(); 2].map(|()| alone()), [(); 2].map(|()| replica(&provider, &redis))] {
        let gateway = before.start().await;
        gateway.chat(costing(600)).key("k-ann").await.ok();
        gateway.chat(costing(600)).key("k-cy").await.ok();
        gateway.stop().await;

        let gateway = after.start().await;
        assert_eq!(gateway.admin("/usage").await.json()["requests"], 2);
        gateway.chat(costing(600)).key("k-ann").await.refused(429, "insufficient_quota");
    }
}

#[tokio::test]
async fn a_redis_that_is_out_of_memory_is_an_outage_and_loses_no_usage() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    let gateway = replica(&provider, &redis).start().await;

    redis.ask("config set maxmemory 1");
    gateway.chat(costing(100)).key("k-ann").await.refused(503, "state_unavailable");
    gateway.chat(hello()).key("k-bob").await.ok();
    gateway.shows("orkas_usage_unsaved_requests 1").await;
    redis.ask("config set maxmemory 0");

    assert_eq!(gateway.usage("", 1).await["requests"], 1);
    gateway.chat(costing(1000)).key("k-ann").await.ok();
}

#[tokio::test]
async fn usage_from_an_outage_outlives_a_clean_stop_and_is_written_once() {
    let (provider, mut redis, data) = (Provider::start().await, Redis::start(), TempDir::new().unwrap());
    let setup = |redis: &Redis| {
        let serving = replica(&provider, redis).with("budgets: {without_redis: serve}");
        serving.flag("--data", data.path().display())
    };
    let paths = || std::fs::read_dir(&data).unwrap().map(|file| file.unwrap().path());
    let files = || paths().filter(|path| path.is_file()).collect::<Vec<_>>();
    provider.always(spending(400));
    let gateway = setup(&redis).start().await;
    redis.stop();
    gateway.chat(costing(400)).key("k-ann").await.ok();
    gateway.stop().await;
    let [left] = &files()[..] else { panic!("{:?}", files()) };
    let copy = std::fs::read(left).unwrap();

    let gateway = setup(&redis).start().await;
    gateway.shows("orkas_usage_unsaved_requests 1").await;
    redis.restart();
    gateway.shows("orkas_usage_unsaved_requests 0").await;
    assert!(files().is_empty());

    // As if that replica had died between sending the file and deleting it.
    std::fs::write(left, &copy).unwrap();
    let gateway = setup(&redis).start().await;
    assert!(files().is_empty());
    assert_eq!(gateway.usage("?key=ann", 1).await["requests"], 1);
    gateway.chat(costing(601)).key("k-ann").await.refused(429, "insufficient_quota");
    gateway.chat(costing(600)).key("k-ann").await.ok();

    std::fs::write(left, &copy[..20]).unwrap();
    assert!(setup(&redis).error_output().await.contains(left.to_str().unwrap()));
}

#[tokio::test]
async fn a_stop_ends_the_process_whichever_thread_goes_first() {
    let provider = Provider::start().await;
    for _ in 0..10 {
        let gateway = Setup::to(&[&provider]).flag("--threads", 16).start().await;
        gateway.chat(hello()).await.ok();
        gateway.stop().await;
    }
}
