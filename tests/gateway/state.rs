//! A gateway on each kind of Redis, and on a data folder.

use tempfile::TempDir;

use super::keys::{create, shared, until_status};
use crate::harness::chat::hello;
use crate::harness::redis::{Access, Redis};
use crate::harness::*;

const PASSWORD: &str = "p@ss/word#1";

struct Secured {
    authority: Authority,
    access: Access,
    _files: TempDir,
}

impl Secured {
    fn new() -> Self {
        let authority = Authority::generate();
        let files = authority.server_files();
        let access = Access { password: Some(PASSWORD), tls: Some(files.path().to_owned()) };
        Self { authority, access, _files: files }
    }

    fn setup(&self, provider: &Provider, state: &str) -> Setup {
        let state = format!("state: {{password: '{PASSWORD}', timeout: 10s, {state}}}");
        Setup::to(&[provider]).with(&state).env("SSL_CERT_FILE", self.authority.file())
    }
}

/// A key with a budget takes every path to Redis: keys, admission, settling and reports.
async fn issue_and_spend(gateway: &Gateway) -> String {
    let key = create(gateway, json!({"name": "ann", "budget": {"tokens": 1_000_000}})).await;
    gateway.chat(hello()).key(&key).header("x-orkas-task", "t").await.ok();
    gateway.usage("?key=ann&by=task", 1).await;
    key
}

#[tokio::test]
async fn redis_is_reached_over_tls_with_a_password() {
    let (provider, secured) = (Provider::start().await, Secured::new());
    let redis = Redis::with(&secured.access);
    let gateway = secured.setup(&provider, &format!("redis: '{}'", redis.url())).start().await;

    let key = issue_and_spend(&gateway).await;

    let stored = redis.ask("hgetall orkas:v1:keys");
    assert!(stored.contains("ann") && !stored.contains(&key), "{stored}");
    assert!(!gateway.stop().await.contains(PASSWORD));
}

#[tokio::test]
async fn a_wrong_password_or_an_unknown_certificate_is_named_and_lets_no_one_in() {
    let (provider, secured, untrusted) = (Provider::start().await, Secured::new(), Authority::generate());
    let redis = Redis::with(&secured.access);
    let wrong = format!("state: {{redis: '{}', password: not-that-one}}", redis.url());
    for (trusted, named) in [(secured.authority.file(), "WRONGPASS"), (untrusted.file(), "certificate")] {
        let gateway = Setup::to(&[&provider]).with(&wrong).env("SSL_CERT_FILE", trusted).start().await;
        gateway.chat(hello()).await.refused(503, "state_unavailable");
        gateway.logs(named).await;
        assert!(!gateway.stop().await.contains("not-that-one"));
    }
}

#[tokio::test]
async fn keys_and_spend_follow_a_sentinel_failover() {
    let (provider, secured) = (Provider::start().await, Secured::new());
    let mut master = Redis::with(&secured.access);
    let (replica, sentinel, absent) = (master.replica(), master.sentinel(Some("its-own")), Port::reserve());
    let state = format!(
        "redis: 'rediss://{absent},{}', sentinel: {{master: main, password: its-own}}",
        sentinel.url()
    );
    let gateway = secured.setup(&provider, &state).start().await;
    let key = issue_and_spend(&gateway).await;
    // Writes arrive in order, so the replica then has all before this one.
    master.ask("set marker arrived");
    replica.wait_for("get marker", "arrived");

    sentinel.wait_for("sentinel failover main", "OK");
    // The old master still answers, and what it takes now is lost.
    gateway.logs_times("connected to Redis", 2).await;
    master.stop();

    until_status(&gateway, &key, 200).await;
    create(&gateway, json!({"name": "bob"})).await;
    assert_eq!(replica.ask("hexists orkas:v1:keys bob"), "1");
    gateway.usage("?key=ann", 2).await;
}

#[tokio::test]
async fn a_cluster_is_reached_through_any_of_its_nodes() {
    let (provider, secured) = (Provider::start().await, Secured::new());
    let nodes = Redis::cluster(&secured.access);
    let through = |node: &Redis| secured.setup(&provider, &format!("redis: '{}', cluster: true", node.url()));

    let key = issue_and_spend(&through(&nodes[0]).start().await).await;

    let other = through(&nodes[2]).start().await;
    other.chat(hello()).key(&key).await.ok();
    assert_eq!(other.usage("?key=ann", 2).await["requests"], 2);
}

#[tokio::test]
async fn known_keys_work_through_an_outage_and_changes_wait_for_its_end() {
    let (provider, mut redis) = (Provider::start().await, Redis::start());
    let setup = Setup::to(&[&provider]).with(&shared(&redis));
    let (gateway, late) = (setup.start().await, Setup::to(&[&provider]).with(&shared(&redis)));
    let key = create(&gateway, json!({"name": "ann"})).await;

    redis.stop();
    gateway.chat(hello()).key(&key).await.ok();
    assert_eq!(gateway.admin("/keys/ann").sending("DELETE", "").await.status, 503);
    assert!(gateway.run("keys list").await.error_output().contains("Redis is unreachable"));
    let late = late.start().await;
    late.chat(hello()).key(&key).await.refused(503, "state_unavailable");
    late.chat(hello()).await.refused(503, "state_unavailable");

    redis.restart();
    until_status(&late, &key, 200).await;
    late.chat(hello()).await.refused(401, "invalid_api_key");
}

#[tokio::test]
async fn a_redis_that_hangs_holds_up_no_known_key() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    let gateway = Setup::to(&[&provider])
        .with(&format!("state: {{redis: '{}', timeout: 3s}}", redis.url()))
        .start()
        .await;
    let key = create(&gateway, json!({"name": "ann"})).await;

    redis.pause();
    gateway.chat(hello()).key(&key).await.ok();
    gateway.chat(hello()).key("sk-orkas-unheard-of").await.refused(503, "state_unavailable");

    redis.resume();
    until_status(&gateway, "sk-orkas-unheard-of", 401).await;
}

#[tokio::test]
async fn a_prefix_keeps_fleets_apart() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    let fleet = |prefix: &str| {
        let state = format!("state: {{redis: '{}', prefix: {prefix}, timeout: 10s}}", redis.url());
        Setup::to(&[&provider]).with(&state).with("keys: [{name: bob, key: k}]").start()
    };
    let key = issue_and_spend(&fleet("blue").await).await;

    let green = fleet("green").await;
    green.chat(hello()).key(&key).await.refused(401, "invalid_api_key");
    assert_eq!(green.usage("?key=ann", 0).await["requests"], 0);
}

#[tokio::test]
async fn a_second_gateway_on_one_data_folder_is_told_what_to_do() {
    let (provider, data) = (Provider::start().await, TempDir::new().unwrap());
    let setup = || Setup::to(&[&provider]).flag("--data", data.path().display());
    let _first = setup().start().await;
    assert!(setup().error_output().await.contains("another gateway is using the data folder"));
}

#[tokio::test]
async fn keys_are_issued_up_to_their_bound() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    let gateway = Setup::to(&[&provider]).with(&shared(&redis)).start().await;
    create(&gateway, json!({"name": "ann"})).await;
    let copy = "for i = 2, 19999 do redis.call('hset', KEYS[1], i, redis.call('hget', KEYS[1], 'ann')) end";
    redis.ask(&format!("eval {} 1 orkas:v1:keys", copy.replace(' ', "\t")));

    let last = create(&gateway, json!({"name": "last"})).await;

    gateway.chat(hello()).key(&last).await.ok();
    assert!(gateway.run("keys create more").await.error_output().contains("20000 keys"));
    assert_eq!(gateway.run("keys list").await.printed().lines().count(), 20_001);
}

#[tokio::test]
async fn a_key_with_terms_from_a_later_version_is_not_served_and_can_be_revoked() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    let gateway = Setup::to(&[&provider]).with(&shared(&redis)).start().await;
    let key = create(&gateway, json!({"name": "ann"})).await;
    let later = redis.ask("hget orkas:v1:keys ann").replace("\"team\"", "\"only_on_weekdays\"");

    redis.ask(&format!("hset orkas:v1:keys ann {later} :revision 1"));

    until_status(&gateway, &key, 401).await;
    assert_eq!(gateway.admin("/keys/ann").await.json()["status"], "unreadable");
    gateway.admin("/keys/ann").sending("DELETE", "").await.ok();
}
