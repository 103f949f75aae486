//! What a provider keeps is reached through the target that made it, and only by its own key.

use crate::harness::chat::with;
use crate::harness::redis::Redis;
use crate::harness::responses::*;
use crate::harness::*;

const KEYS: &str = "keys: [{name: ann, key: k-ann}, {name: bob, key: k-bob}]";

#[tokio::test]
async fn a_follow_up_returns_to_the_same_target_on_any_replica() {
    let (first, maker, redis) = (Provider::start().await, Provider::start().await, Redis::start());
    let state = format!("state: {{redis: '{}', timeout: 5s}}", redis.url());
    let replica = || Setup::to(&[&first, &maker]).route("retry: {max: 0}").with(KEYS).with(&state).start();
    let (one, other) = (replica().await, replica().await);
    let thought = json!({"type": "reasoning", "summary": [], "encrypted_content": "sealed"});
    first.always(Reply::error(503, "overloaded"));
    maker.always(streamed(&completed("resp_1", json!([thought, message("msg_1", "Hi")]), [20, 5])));

    one.post("/responses", with(ask("Hi"), "stream", true)).key("k-ann").await.ok();

    for follow_up in [
        with(ask("Go on"), "previous_response_id", "resp_1"),
        ask(json!([{"type": "item_reference", "id": "msg_1"}])),
        ask(json!([thought, {"role": "user", "content": "Go on"}])),
    ] {
        let answer = other.post("/responses", follow_up).key("k-ann").await.ok();
        assert_eq!(answer.header("x-orkas-target"), Some("p2/gpt-4o"));
    }
    maker.always(Reply::error(503, "overloaded"));
    let follow_up = with(ask("Go on"), "previous_response_id", "resp_1");
    other.post("/responses", follow_up).key("k-ann").await.refused(503, "overloaded");
    assert_eq!(first.calls().len(), 1);
}

#[tokio::test]
async fn a_follow_up_returns_to_the_deployment_that_made_it() {
    let (east, west) = (Provider::start().await, Provider::start().await);
    let deployments = json!({"east": {"base_url": east.url}, "west": {"base_url": west.url}});
    let routes = json!([{"model": "*", "targets": ["p"]}]);
    let config = json!({"providers": {"p": {"deployments": deployments}}, "routes": routes});
    let gateway = Setup::yaml(config.to_string()).start().await;
    east.always(Reply::json(200, greeting("east")));
    west.always(Reply::json(200, greeting("west")));

    for turn in 0..16 {
        let id = gateway.post("/responses", ask(format!("Hi {turn}"))).await.ok().json()["id"].clone();
        let follow_up = with(ask("Go on"), "previous_response_id", id.clone());
        assert_eq!(gateway.post("/responses", follow_up).await.ok().json()["id"], id);
        assert_eq!(gateway.get(&format!("/responses/{}", id.as_str().unwrap())).await.ok().json()["id"], id);
    }
}

#[tokio::test]
async fn no_key_reaches_what_was_made_for_another() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(KEYS).start().await;
    provider.script([Reply::json(200, json!({"id": "conv_1", "object": "conversation"}))]);
    provider.always(Reply::json(200, greeting("1")));
    gateway.post("/conversations", "{}").key("k-ann").await.ok();
    gateway.post("/responses", ask("Hi")).key("k-ann").await.ok();
    let reference = json!([{"type": "item_reference", "id": "msg_1"}]);
    let follow_up = with(ask("Go on"), "previous_response_id", "resp_1");
    let calls = || {
        [
            gateway.post("/responses", &follow_up),
            gateway.post("/responses/compact", &follow_up),
            gateway.post("/responses/input_tokens", &follow_up),
            gateway.post("/responses", with(ask("Go on"), "conversation", "conv_1")),
            gateway.post("/responses", ask(reference.clone())),
            gateway.post("/conversations", json!({"items": reference})),
            gateway.get("/conversations/conv_1/items"),
            gateway.get("/responses/resp_1"),
            gateway.get("/responses/resp_1/input_items"),
            gateway.post("/responses/resp_1/cancel", ""),
            gateway.get("/responses/resp_1").sending("DELETE", ""),
        ]
    };

    for call in calls() {
        call.key("k-bob").await.refused(404, "not_found");
    }
    gateway.get("/responses/resp_1/../resp_2").key("k-ann").await.refused(404, "unknown_url");
    assert_eq!(provider.calls().len(), 2);
    for call in calls() {
        call.key("k-ann").await.ok();
    }
}

#[tokio::test]
async fn a_conversation_is_made_at_the_default_provider_and_a_key_at_its_limit_can_still_read_it() {
    let (first, default) = (Provider::start().await, Provider::start().await);
    let keys = "keys: [{name: ann, key: k-ann, limits: {requests_per_minute: 2}}]";
    let gateway = Setup::to(&[&first, &default]).with("default_provider: p2").with(keys).start().await;
    default.script([Reply::json(200, json!({"id": "conv_1", "object": "conversation"}))]);
    default.always(Reply::json(200, greeting("1")));

    gateway.post("/conversations", "{}").key("k-ann").await.ok();
    gateway.post("/responses", with(ask("Hi"), "conversation", "conv_1")).key("k-ann").await.ok();

    gateway.post("/conversations", "{}").key("k-ann").await.refused(429, "rate_limit_exceeded");
    let read = gateway.get("/conversations/conv_1/items").header("x-original-url", "/v1/responses/resp_2");
    read.key("k-ann").await.ok();
    assert!(!default.last_call().head.headers.contains_key("x-original-url"));
    assert!(first.calls().is_empty());
}

#[tokio::test]
async fn reading_a_response_again_costs_nothing_even_if_it_failed() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    let failed = with(greeting("1"), "error", json!({"code": "server_error"}));
    provider.script([Reply::json(200, &failed), streamed(&greeting("1")), Reply::json(200, greeting("2"))]);

    assert_eq!(gateway.get("/responses/resp_1").await.ok().json(), failed);
    assert_eq!(gateway.get("/responses/resp_1?stream=true").await.ok().events().len(), 3);
    assert_eq!(provider.last_call().head.uri.query(), Some("stream=true"));

    gateway.post("/responses/compact", ask("Hi")).await.ok();
    assert_eq!(gateway.usage("", 1).await["input_tokens"], 20);
}
