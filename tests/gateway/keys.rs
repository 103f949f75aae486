//! Keys that are issued, changed and revoked while gateways run.

use tempfile::TempDir;

use crate::harness::chat::{self, hello};
use crate::harness::redis::Redis;
use crate::harness::*;

pub async fn create(gateway: &Gateway, terms: Value) -> String {
    let answer = gateway.admin("/keys").sending("POST", terms).await;
    assert_eq!(answer.status, 201, "{}", answer.text());
    answer.json()["key"].as_str().unwrap().to_owned()
}

pub async fn until_status(gateway: &Gateway, key: &str, status: u16) {
    let what = format!("the key is answered with {status}");
    eventually(&what, async || gateway.chat(hello()).key(key).await.status == status).await;
}

pub fn shared(redis: &Redis) -> String {
    format!("state: {{redis: '{}', timeout: 10s}}", redis.url())
}

fn asking(model: &str) -> Value {
    chat::with(hello(), "model", json!(model))
}

#[tokio::test]
async fn the_command_line_creates_rotates_and_revokes_beside_a_running_gateway() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    for state in [String::new(), shared(&redis)] {
        let gateway = Setup::to(&[&provider]).with(&state).start().await;
        gateway.chat(hello()).await.ok();

        let first = gateway.run("keys create ann").await.printed();
        gateway.chat(hello()).key(&first).await.ok();
        gateway.chat(hello()).await.refused(401, "invalid_api_key");

        let second = gateway.run("keys rotate ann").await.printed();
        gateway.chat(hello()).key(&second).await.ok();
        gateway.chat(hello()).key(&first).await.refused(401, "invalid_api_key");
        assert_eq!(gateway.usage("?key=ann", 2).await["requests"], 2);

        gateway.run("keys revoke ann").await.printed();
        until_status(&gateway, &second, 401).await;
        assert!(gateway.run("keys revoke ann").await.error_output().contains("no key named \"ann\""));
    }
}

#[tokio::test]
async fn replicas_share_keys() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    let replica = || Setup::to(&[&provider]).with(&shared(&redis)).start();
    let (one, other) = (replica().await, replica().await);

    let key = create(&one, json!({"name": "ann@example.com"})).await;
    other.chat(hello()).key(&key).await.ok();

    other.admin("/keys/ann%40example.com").sending("DELETE", "").await.ok();
    other.chat(hello()).key(&key).await.refused(401, "invalid_api_key");
    until_status(&one, &key, 401).await;
}

#[tokio::test]
async fn of_racing_creations_of_one_name_exactly_one_succeeds() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    for state in [String::new(), shared(&redis)] {
        let gateway = Setup::to(&[&provider]).with(&state).start().await;
        let racing = [(); 8].map(|()| gateway.admin("/keys").sending("POST", json!({"name": "ann"})).spawn());
        let mut statuses = Vec::new();
        for answer in racing {
            statuses.push(answer.await.unwrap().status.as_u16());
        }
        statuses.sort_unstable();
        assert_eq!(statuses, [201, 409, 409, 409, 409, 409, 409, 409]);
    }
}

#[tokio::test]
async fn keys_survive_a_kill_and_revoking_the_last_does_not_open_the_gateway() {
    let (provider, data) = (Provider::start().await, TempDir::new().unwrap());
    let start = || Setup::to(&[&provider]).flag("--data", data.path().display()).start();
    let key = create(&start().await, json!({"name": "ann"})).await;

    let gateway = start().await;
    gateway.chat(hello()).key(&key).await.ok();
    gateway.admin("/keys/ann").sending("DELETE", "").await.ok();
    gateway.chat(hello()).await.refused(401, "invalid_api_key");
    drop(gateway);

    let gateway = start().await;
    gateway.chat(hello()).await.refused(401, "invalid_api_key");
    gateway.chat(hello()).key(&key).await.refused(401, "invalid_api_key");
}

#[tokio::test]
async fn a_secret_is_never_stored_logged_listed_or_sent_on() {
    let (provider, data) = (Provider::start().await, TempDir::new().unwrap());
    let setup = Setup::yaml("").flag("--upstream", &provider.url).flag("--data", data.path().display());
    let gateway = setup.start().await;
    let key = create(&gateway, json!({"name": "ann"})).await;

    gateway.chat(hello()).key(&key).header("x-api-key", &key).await.ok();

    let call = provider.last_call();
    assert_eq!((call.header("authorization"), call.header("x-api-key")), (None, None));
    gateway.logs("\"status\":200").await;
    let mut texts = vec![gateway.admin("/keys").await.ok().text()];
    for file in std::fs::read_dir(&data).unwrap() {
        texts.push(String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into());
    }
    texts.push(gateway.stop().await);
    assert!(texts.iter().all(|text| !text.contains(&key[key.len() - 16..])));
}

#[tokio::test]
async fn a_rotated_secret_works_for_its_grace_and_no_longer() {
    let gateway = Setup::to(&[&Provider::start().await]).start().await;
    let status = async |key: &str| gateway.chat("{}").key(key).await.status;
    let rotate = async |grace: &str| {
        let answer = gateway.admin("/keys/ann/rotate").sending("POST", json!({"grace": grace})).await;
        answer.ok().json()["key"].as_str().unwrap().to_owned()
    };
    let first = create(&gateway, json!({"name": "ann"})).await;

    let second = rotate("1h").await;
    assert_eq!([status(&first).await, status(&second).await], [400, 400]);

    rotate("50ms").await;
    assert_eq!(status(&first).await, 401);
    eventually("the grace has ended", async || status(&second).await == 401).await;
}

#[tokio::test]
async fn an_expired_key_is_told_so_and_can_be_extended() {
    let provider = Provider::start().await;
    let old = "keys: [{name: old, key: old-secret, expires: 2020-01-31}]";
    let gateway = Setup::to(&[&provider]).with(old).start().await;
    let answer = gateway.chat(hello()).key("old-secret").await.refused(401, "invalid_api_key");
    assert!(answer.text().contains("expired at 2020-01-31T00:00:00Z"), "{}", answer.text());

    let key = create(&gateway, json!({"name": "ann", "expires": "1s"})).await;
    until_status(&gateway, &key, 401).await;
    assert_eq!(gateway.admin("/keys/ann").await.json()["status"], "expired");
    gateway.admin("/keys/ann").sending("PATCH", json!({"expires": null})).await.ok();
    gateway.chat(hello()).key(&key).await.ok();
}

#[tokio::test]
async fn a_key_sees_and_calls_only_its_models() {
    let provider = Provider::start().await;
    let routes = "routes: [{model: small-1, targets: [p]}, {model: large, targets: [p]}]";
    let gateway = Setup::yaml(format!("providers: {{p: {{base_url: '{}'}}}}\n{routes}", provider.url));
    let gateway = gateway.start().await;
    let key = gateway.run("keys create ann --models small-*,tiny").await.printed();

    gateway.chat(asking("large")).key(&key).await.refused(403, "model_not_allowed");
    gateway.chat(asking("small-1")).key(&key).await.ok();

    assert_eq!(provider.calls().len(), 1);
    let listed = gateway.get("/models").key(&key).await.ok().json();
    assert_eq!((&listed["data"][0]["id"], &listed["data"][1]), (&json!("small-1"), &Value::Null));
}

#[tokio::test]
async fn an_issued_key_is_held_to_its_limits_its_budget_and_its_teams() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with("teams: [{name: broke, budget: {tokens: 1}}]").start().await;
    for flags in ["a --budget 1tokens/day", "b --team broke"] {
        let key = gateway.run(&format!("keys create {flags}")).await.printed();
        gateway.chat(hello()).key(&key).await.refused(429, "insufficient_quota");
    }
    let key = gateway.run("keys create c --requests-per-minute 1").await.printed();
    gateway.chat(hello()).key(&key).await.ok();
    gateway.chat(hello()).key(&key).await.refused(429, "rate_limit_exceeded");
}

#[tokio::test]
async fn an_update_changes_only_what_it_names() {
    let gateway = Setup::to(&[&Provider::start().await]).with("keys: [{name: bob, key: k}]").start().await;
    let flags = "--models a --budget 2.5usd/month --budget 900tokens --concurrent 3 --tokens-per-minute 70";
    let key =
        gateway.run(&format!("keys create ann {flags} --expires 2999-01-31T09:00:00+01:00")).await.printed();

    gateway.run("keys update ann --models none --concurrent none --requests-per-minute 5").await.printed();

    let table = gateway.run("keys list").await.printed();
    let lines: Vec<_> =
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let terms = "2999-01-31T08:00:00Z $2.5/month, 900 tokens/total 5 requests/min, 70 tokens/min";
    assert_eq!(
        lines[1..],
        [format!("ann issued active {} {terms}", &key[key.len() - 4..]), "bob config active".into()]
    );
    assert_eq!(gateway.run("keys list --format json").await.printed(), gateway.admin("/keys").await.text());
}

#[tokio::test]
async fn a_bad_request_for_a_key_names_its_cause_and_changes_nothing() {
    let gateway = Setup::to(&[&Provider::start().await]).with("keys: [{name: bob, key: k}]").start().await;
    for (terms, status, named) in [
        (json!({}), 400, "name"),
        (json!({"name": "a b"}), 400, "letters"),
        (json!({"name": "anonymous"}), 400, "reserved"),
        (json!({"name": "bob"}), 409, "exists"),
        (json!({"name": "a", "budgte": {"usd": 1}}), 400, "budgte"),
        (json!({"name": "a", "budget": {"usd": -1}}), 400, "budget.usd"),
        (json!({"name": "a", "limits": {"concurrent": 0}}), 400, "limits.concurrent"),
        (json!({"name": "a", "models": []}), 400, "at least one"),
        (json!({"name": "a", "models": vec!["a-model"; 1000]}), 400, "4096"),
        (json!({"name": "a", "team": "x".repeat(70_000)}), 400, "65536"),
        (json!({"name": "a", "team": "nobody"}), 400, "nobody"),
        (json!({"name": "a", "expires": "2020-01-31"}), 400, "passed"),
        (json!({"name": "a", "expires": "01/02/2999"}), 400, "2030-01-31"),
        (json!({"name": "a", "expires": "2999-01-31T09:00"}), 400, "2030-01-31"),
        (json!({"name": "a", "expires": "99999999years"}), 400, "too long"),
    ] {
        let answer = gateway.admin("/keys").sending("POST", terms).await;
        assert!(answer.status == status && answer.text().contains(named), "{named}: {}", answer.text());
    }
    assert_eq!(gateway.admin("/keys/bob").sending("DELETE", "").await.status, 409);
    assert_eq!(gateway.admin("/keys/:revision").sending("DELETE", "").await.status, 404);
    assert_eq!(gateway.admin("/keys").await.json()["keys"].as_array().unwrap().len(), 1);
}
