//! A background response is billed once, for what it used, whatever becomes of the gateway that began it.

use crate::harness::chat::with;
use crate::harness::redis::Redis;
use crate::harness::responses::*;
use crate::harness::*;

const KEYS: &str = "keys: [{name: ann, key: k, budget: {tokens: 1500}}]";

fn request() -> Value {
    with(with(ask("Hello"), "background", true), "max_output_tokens", 900)
}

fn ended() -> Reply {
    Reply::json(200, completed("resp_1", json!([]), [8, 400]))
}

async fn is_billed_once(gateway: &Gateway) {
    let figures = async || {
        let usage = gateway.usage("", 0).await;
        json!([usage["requests"], usage["output_tokens"], usage["unconfirmed_tokens"]])
    };
    eventually("the reported usage is all that is charged", async || figures().await == json!([1, 400, 0]))
        .await;
}

#[tokio::test]
async fn it_stays_charged_over_a_stop_or_a_kill_until_its_usage_is_reported() {
    for is_killed in [false, true] {
        let (provider, data) = (Provider::start().await, tempfile::tempdir().unwrap());
        let start = || Setup::to(&[&provider]).with(KEYS).flag("--data", data.path().display()).start();
        provider.always(Reply::json(200, running("resp_1")));
        let mut gateway = start().await;
        gateway.post("/responses", request()).key("k").await.ok();

        for _ in 0..2 {
            if is_killed {
                gateway.kill().await
            } else {
                drop(gateway.stop().await)
            }
            gateway = start().await;
            assert!(gateway.usage("", 1).await["unconfirmed_tokens"].as_u64() >= Some(900));
        }
        provider.always(ended());
        is_billed_once(&gateway).await;

        gateway.stop().await;
        let gateway = start().await;
        gateway.get("/responses/resp_1").key("k").await.ok();
        is_billed_once(&gateway).await;
    }
}

#[tokio::test]
async fn one_replica_takes_over_from_one_that_stops() {
    let (provider, redis) = (Provider::start().await, Redis::start());
    let state = format!("state: {{redis: '{}', timeout: 5s}}", redis.url());
    let replica = || Setup::to(&[&provider]).with(KEYS).with(&state).start();
    let (first, others) = (replica().await, [replica().await, replica().await]);
    provider.always(Reply::json(200, running("resp_1")));
    first.post("/responses", request()).key("k").await.ok();

    first.stop().await;
    provider.always(ended());

    for gateway in &others {
        gateway.get("/responses/resp_1").key("k").await.ok();
    }
    for gateway in &others {
        is_billed_once(gateway).await;
    }
}

#[tokio::test]
async fn a_clients_own_credential_is_not_stored_so_its_next_read_settles_the_response() {
    let (provider, data) = (Provider::start().await, tempfile::tempdir().unwrap());
    let start = || Setup::to(&[&provider]).flag("--data", data.path().display()).start();
    provider.always(Reply::json(200, running("resp_1")));
    let gateway = start().await;
    gateway.post("/responses?api-key=sk-own-secret", request()).key("sk-own-secret").await.ok();
    gateway.stop().await;
    for file in std::fs::read_dir(data.path()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("sk-own-secret"));
    }

    provider.always(ended());
    let gateway = start().await;
    gateway.get("/responses/resp_1").key("sk-own-secret").await.ok();

    assert_eq!(gateway.usage("", 0).await["output_tokens"], 400);
}

#[tokio::test]
async fn one_that_ends_with_no_report_is_charged_as_unconfirmed() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    provider.script([Reply::json(200, running("resp_1"))]);
    provider.always(Reply::json(200, with(running("resp_1"), "status", "cancelled")));

    gateway.post("/responses", request()).key("k").await.ok();

    let usage = gateway.usage("", 1).await;
    assert_eq!([&usage["input_tokens"], &usage["output_tokens"]], [0, 0]);
    assert!(usage["unconfirmed_tokens"].as_u64() > Some(0));
}
