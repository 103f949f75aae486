//! Short-term memory on a real Redis.

use futures_util::future::join_all;

use crate::harness::orchestrator::{Daemon, Project};
use crate::harness::redis::{Access, Redis};
use crate::harness::*;

const SESSION: &str = "/v1/memory/ann/sessions/s";

async fn replica(short_term: &str) -> Daemon {
    Project::new(format!("memory: {{ short_term: {{ {short_term} }} }}")).serve().await
}

/// A busy machine can keep Redis from answering for more than the default second.
async fn patient_replica(short_term: &str) -> Daemon {
    replica(&format!("{short_term}, timeout: 10s")).await
}

fn edit(daemon: &Daemon, edit: Value) -> Request {
    daemon.get(SESSION).sending("PATCH", edit)
}

fn say(daemon: &Daemon, id: &str, text: &str) -> Request {
    let message = json!({"id": id, "role": "user", "content": text});
    daemon.post("/v1/memory/ann/turns", json!({"session": "s", "messages": [message]}))
}

#[tokio::test]
async fn replicas_share_a_session_and_lose_no_edit() {
    let (single, cluster) = (Redis::start(), Redis::cluster(&Access::default()));
    for setting in
        [format!("redis: '{}'", single.url()), format!("redis: '{}', cluster: true", cluster[0].url())]
    {
        let replicas = [patient_replica(&setting).await, patient_replica(&setting).await];
        let edits = (0..20).map(|n| edit(&replicas[n % 2], json!({"push": n.to_string()})).into_future());
        join_all(edits).await.into_iter().for_each(|answer| drop(answer.ok()));
        for daemon in &replicas {
            edit(daemon, json!({"pop": true})).header("idempotency-key", "once").await.ok();
            assert_eq!(daemon.get(SESSION).await.ok().json()["tasks"].as_array().unwrap().len(), 19);
        }

        replicas[0].get(SESSION).sending("DELETE", "").await.ok();

        assert_eq!(replicas[1].get(SESSION).await.ok().json()["tasks"], json!([]));
    }
}

#[tokio::test]
async fn redis_expires_a_session_and_forgetting_reaches_into_it() {
    let redis = Redis::start();
    let daemon = patient_replica(&format!("redis: '{}'", redis.url())).await;
    say(&daemon, "m1", "My code word is heron.").await.ok();
    say(&daemon, "m2", "Thanks.").await.ok();

    daemon.post("/v1/memory/ann/forget", json!({"ids": ["m1"]})).await.ok();
    say(&daemon, "m1", "My code word is heron.").await.ok();

    let key = redis.ask("keys *:s");
    let stored = redis.ask(&format!("hget {key} json"));
    assert!(stored.contains("Thanks.") && !stored.contains("heron"), "{stored}");
    assert!((1..=1800).contains(&redis.ask(&format!("ttl {key}")).parse::<i32>().unwrap()));
    daemon.get("/v1/memory/ann").sending("DELETE", "").await.ok();
    assert_eq!(redis.ask("dbsize"), "0");
}

#[tokio::test]
async fn while_redis_is_down_the_cache_is_read_and_no_turn_is_lost() {
    let mut redis = Redis::start();
    let daemon = patient_replica(&format!("redis: '{}'", redis.url())).await;
    edit(&daemon, json!({"set": {"city": "Rome"}})).await.ok();
    redis.stop();

    edit(&daemon, json!({"push": "lost"})).await.refused(503, "storage_unavailable");
    say(&daemon, "m1", "I need a hotel with a pool.").await.ok();
    let note =
        daemon.post("/v1/memory/ann/recall", json!({"query": "hotel", "session": "s"})).await.ok().text();
    assert!(note.contains("Rome") && note.contains("pool"), "{note}");

    redis.restart();
    assert_eq!(edit(&daemon, json!({"push": "book"})).await.ok().json()["tasks"], json!(["book"]));
}

#[tokio::test]
async fn a_silent_redis_gets_its_whole_timeout() {
    for (setting, timeout) in [("", "1s"), (", timeout: 2s", "2s")] {
        let redis = Redis::start();
        let daemon = replica(&format!("redis: '{}'{setting}", redis.url())).await;
        let has_connected = async || edit(&daemon, json!({"push": "book"})).await.status.is_success();
        eventually("an edit reaches Redis", has_connected).await;
        redis.pause();

        // The first has a connection, and the second must make one.
        for _ in 0..2 {
            let error = edit(&daemon, json!({"push": "pack"})).await.refused(503, "storage_unavailable");
            assert!(error.text().contains(&format!("no answer within {timeout}")), "{}", error.text());
        }
    }
}
