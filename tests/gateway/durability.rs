//! Spend and keys survive a kill, a full disk, and a Redis that loses its data.

use std::process::Command;

use tempfile::TempDir;

use super::budgets::{costing, spending};
use super::fleet::{KEYS, replica};
use super::keys::{create, shared, until_status};
use crate::harness::chat::hello;
use crate::harness::redis::Redis;
use crate::harness::*;

/// Waits until the gateway decides on ann's calls again, and asserts what is left of her 1,000 tokens.
async fn assert_left(gateway: &Gateway, tokens: u64) {
    let too_much = || gateway.chat(costing(tokens + 1)).key("k-ann");
    eventually("calls are decided again", async || too_much().await.status != 503).await;
    too_much().await.refused(429, "insufficient_quota");
    gateway.chat(costing(tokens)).key("k-ann").await.ok();
}

#[tokio::test]
async fn a_kill_loses_neither_a_finished_call_nor_one_in_flight() {
    let (provider, data, gate) = (Provider::start().await, TempDir::new().unwrap(), Gate::default());
    provider.script([spending(300).after(&gate), spending(200)]);
    let setup = || Setup::to(&[&provider]).with(KEYS).flag("--data", data.path().display());
    let gateway = setup().start().await;
    let in_flight = gateway.chat(costing(300)).key("k-ann").spawn();
    eventually("the call is sent", async || provider.calls().len() == 1).await;
    gateway.chat(costing(200)).key("k-ann").await.ok();

    drop((gateway, in_flight));

    let gateway = setup().start().await;
    let usage = gateway.usage("?key=ann", 2).await;
    assert_eq!((&usage["output_tokens"], &usage["unconfirmed_tokens"]), (&json!(192), &json!(300)));
    gateway.shows(r#"orkas_unconfirmed_tokens_total{key="ann"} 300"#).await;
    assert_left(&gateway, 500).await;
}

#[tokio::test]
async fn usage_under_no_budget_reaches_the_disk_unasked() {
    let (provider, data) = (Provider::start().await, TempDir::new().unwrap());
    let gateway = Setup::to(&[&provider]).with(KEYS).flag("--data", data.path().display()).start().await;

    gateway.chat(hello()).key("k-cy").await.ok();

    // The admin route would itself save it; the command only reads the file.
    let report = format!("usage --data {}", data.path().display());
    eventually("the usage is written", async || gateway.run(&report).await.printed().contains("cy")).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_only_calls_under_a_budget_and_only_while_it_lasts() {
    let provider = Provider::start().await;
    provider.always(spending(400));
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    let limit_file_size = |limit: &str| {
        let mut prlimit = Command::new("prlimit");
        prlimit.args([format!("--pid={}", gateway.pid()), format!("--fsize={limit}:")]);
        assert!(prlimit.status().unwrap().success());
    };

    limit_file_size("0");
    let refused = gateway.chat(costing(400)).key("k-ann").await.refused(503, "state_unavailable");
    assert!(refused.text().contains("disk may be full"), "{}", refused.text());
    gateway.chat(hello()).key("k-cy").await.ok();
    limit_file_size("unlimited");

    assert_eq!(provider.calls().len(), 1);
    assert_left(&gateway, 1000).await;
}

#[tokio::test]
async fn usage_from_an_outage_outlives_a_kill() {
    let (provider, mut redis, data) = (Provider::start().await, Redis::start(), TempDir::new().unwrap());
    provider.always(spending(400));
    let setup = |redis: &Redis| replica(&provider, redis).flag("--data", data.path().display());
    let gateway = setup(&redis).with("budgets: {without_redis: serve}").start().await;
    redis.stop();
    gateway.chat(costing(400)).key("k-ann").await.ok();
    gateway.shows("orkas_usage_unsaved_requests 1").await;

    drop(gateway);
    redis.restart();

    assert_left(&setup(&redis).start().await, 600).await;
}

#[tokio::test]
async fn replicas_put_spend_back_into_an_empty_redis_once() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    provider.always(spending(300));
    let fleet = [replica(&provider, &redis).start().await, replica(&provider, &redis).start().await];
    for (gateway, requests) in fleet.iter().zip(1..) {
        gateway.chat(costing(300)).key("k-ann").await.ok();
        gateway.usage("", requests).await;
    }

    redis.ask("flushall");

    for gateway in &fleet {
        gateway.shows("orkas_redis_restores_total 1").await;
    }
    assert_eq!(fleet[0].admin("/usage").await.json()["requests"], 2);
    assert_left(&fleet[0], 400).await;
}

#[tokio::test]
async fn an_empty_or_older_redis_gets_back_keys_rotations_and_revocations() {
    for is_empty in [true, false] {
        let (provider, redis) = (Provider::start().await, Redis::start());
        let setup = || Setup::to(&[&provider]).with(&shared(&redis));
        let gateway = setup().start().await;
        let revoked = create(&gateway, json!({"name": "ann"})).await;
        let rotated = create(&gateway, json!({"name": "bob"})).await;
        for name in ["orkas:v1:keys", "orkas:v1:{orkas:v1:keys}:times"].iter().filter(|_| !is_empty) {
            assert_eq!(redis.ask(&format!("copy {name} {name} db 1")), "1");
        }
        let newer = create(&gateway, json!({"name": "cy"})).await;
        gateway.admin("/keys/ann").sending("DELETE", "").await.ok();
        let rotation = gateway.admin("/keys/bob/rotate").sending("POST", "").await.ok().json();

        redis.ask("swapdb 0 1");

        gateway.logs("has written them back").await;
        for gateway in [&gateway, &setup().start().await] {
            let current = rotation["key"].as_str().unwrap();
            for (key, status) in
                [(&*revoked, 401), (&rotated, 401), (current, 200), (&newer, 200), ("x", 401)]
            {
                assert_eq!(gateway.chat(hello()).key(key).await.status, status);
            }
        }
    }
}

#[tokio::test]
async fn a_gateway_that_restarts_with_an_empty_or_older_redis_stays_closed() {
    for is_empty in [true, false] {
        let (provider, redis, data) = (Provider::start().await, Redis::start(), TempDir::new().unwrap());
        let setup = || Setup::to(&[&provider]).with(&shared(&redis));
        let gateway = setup().flag("--data", data.path().display()).start().await;
        let revoked = create(&gateway, json!({"name": "ann"})).await;
        if !is_empty {
            redis.ask("copy orkas:v1:keys orkas:v1:keys db 1");
        }
        gateway.admin("/keys/ann").sending("DELETE", "").await.ok();

        drop(gateway);
        redis.ask("swapdb 0 1");

        for gateway in [setup().flag("--data", data.path().display()).start().await, setup().start().await] {
            for key in [&*revoked, "a-stranger"] {
                gateway.chat(hello()).key(key).await.refused(401, "invalid_api_key");
            }
        }
    }
}

#[tokio::test]
async fn a_key_keeps_its_id_through_a_rotation_and_its_successor_gets_another() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    let id = async || gateway.admin("/keys/ann").await.json()["id"].as_str().unwrap().to_owned();
    let key = create(&gateway, json!({"name": "ann"})).await;
    let first = id().await;

    gateway.admin("/keys/ann/rotate").sending("POST", "").await.ok();
    until_status(&gateway, &key, 401).await;
    assert_eq!(id().await, first);

    gateway.admin("/keys/ann").sending("DELETE", "").await.ok();
    create(&gateway, json!({"name": "ann"})).await;
    assert!(first.starts_with("ann~") && id().await != first);
}
