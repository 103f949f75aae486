//! Each vendor is addressed in its own way, and a provider's deployments share its calls.

use crate::harness::chat::{ask, hello, streamed, with};
use crate::harness::*;

fn one_provider(entry: Value) -> Setup {
    let routes = json!([{"model": "*", "targets": ["p"]}]);
    Setup::yaml(json!({"providers": {"p": entry}, "routes": routes}).to_string())
}

#[tokio::test]
async fn azure_is_addressed_by_deployment_with_its_own_key_header() {
    let azure = Provider::start().await;
    let entry = json!({"preset": "azure", "base_url": azure.url, "api_key": "hush"});
    let dated = one_provider(with(entry.clone(), "api_version", "2024-10-21")).start().await;
    let current = one_provider(entry).start().await;

    dated.post("/chat/completions?api-version=1", hello()).key("clients").await.ok();
    azure.always(Reply::json(200, json!({"data": []})));
    dated.post("/audio/speech", json!({"model": "my voice"})).await.ok();
    dated.get("/files").await.ok();
    current.chat(hello()).await.ok();
    dated.chat(with(hello(), "model", "../../files")).await.refused(400, "invalid_request");

    let expected = [
        "/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21",
        "/openai/deployments/my%20voice/audio/speech?api-version=2024-10-21",
        "/openai/files?api-version=2024-10-21",
        "/openai/v1/chat/completions",
    ];
    assert_eq!(azure.calls().iter().map(|call| call.head.uri.to_string()).collect::<Vec<_>>(), expected);
    for call in azure.calls() {
        assert_eq!((call.header("api-key"), call.header("authorization")), (Some("hush"), None));
    }
}

#[tokio::test]
async fn a_presets_defaults_and_a_providers_headers_shape_the_call() {
    let mistral = Provider::start().await;
    let headers = json!({"X-Title": "ours", "x-api-key": "hush"});
    let gateway = one_provider(json!({"preset": "mistral", "base_url": mistral.url, "headers": headers}));
    let gateway = gateway.start().await;

    let call = gateway.chat(streamed(hello())).key("clients").header("x-title", "theirs");
    call.header("x-orkas-task", "t").header("x-orkas-task-budget", 500).await.ok();

    let call = mistral.last_call();
    let sent = ["x-title", "x-api-key", "authorization"].map(|name| call.header(name));
    assert_eq!(sent, [Some("ours"), Some("hush"), None]);
    assert!(call.json()["max_tokens"].is_u64() && call.json()["stream_options"].is_null());
    assert!(!gateway.stop().await.contains("hush"));
}

#[tokio::test]
async fn a_conversation_keeps_its_deployment_on_every_replica() {
    let provider = Provider::start().await;
    let deployments = json!({"a": {"api_key": "a"}, "b": {"api_key": "b"}});
    let entry = json!({"base_url": provider.url, "deployments": deployments});
    let (one, other) = (one_provider(entry.clone()).start().await, one_provider(entry).start().await);

    let (mut of_conversations, mut of_task) = (Vec::new(), Vec::new());
    for opening in (0..12).map(|n| format!("Question {n}")) {
        let first = one.chat(ask(&opening)).await.ok();
        let messages = json!([
            {"role": "system", "content": "It is noon."},
            {"role": "user", "content": [{"type": "text", "text": opening}]},
            {"role": "assistant", "content": "Yes."},
            {"role": "user", "content": "Why?"},
        ]);
        other.chat(with(hello(), "messages", messages)).await.ok();
        let deployment = first.header("x-orkas-deployment").unwrap();
        assert_eq!(provider.last_call().header("authorization").unwrap(), format!("Bearer {deployment}"));
        of_conversations.push(deployment.to_owned());

        let in_task = one.chat(ask(&opening)).header("x-orkas-task", "t").await.ok();
        of_task.push(in_task.header("x-orkas-deployment").unwrap().to_owned());
    }
    assert!(of_conversations.iter().any(|it| *it != of_conversations[0]));
    assert!(of_task.iter().all(|it| *it == of_task[0]));
}

#[tokio::test]
async fn a_sibling_is_tried_before_the_next_target_and_has_its_own_breaker() {
    let (failing, sibling, spare) =
        (Provider::start().await, Provider::start().await, Provider::start().await);
    let deployments =
        json!({"failing": {"base_url": failing.url}, "well": {"base_url": sibling.url, "weight": 0}});
    let config = json!({
        "providers": {"p": {"deployments": deployments}, "spare": {"base_url": spare.url}},
        "routes": [{"model": "*", "targets": ["p", "spare"], "breaker": {"failures": 2, "cooldown": "1h"}}],
    });
    let gateway = Setup::yaml(config.to_string()).start().await;
    failing.always(Reply::error(503, "overloaded"));

    for attempts in [2, 2, 1] {
        let answer = gateway.chat(hello()).await.ok();
        assert_eq!(answer.header("x-orkas-target"), Some("p/gpt-4o"));
        assert_eq!(answer.number("x-orkas-attempts"), attempts);
    }
    sibling.always(Reply::error(402, "no_credit"));
    assert_eq!(gateway.chat(hello()).await.ok().header("x-orkas-target"), Some("spare/gpt-4o"));
}

#[tokio::test]
async fn models_are_listed_and_retrieved_in_each_sdks_shape() {
    let provider = Provider::start().await;
    provider.always(Reply::json(200, json!({"data": [{"id": "org/m", "object": "model"}, {"id": "dear"}]})));
    let gateway =
        Setup::to(&[&provider]).with("keys: [{ name: a, key: k, models: ['org/*'] }]").start().await;
    let as_anthropic =
        |path| gateway.get(path).header("x-api-key", "k").header("anthropic-version", "2023-06-01");

    assert_eq!(
        gateway.get("/models/org%2Fm").key("k").await.ok().json(),
        json!({"id": "org/m", "object": "model"})
    );
    gateway.get("/models/dear").key("k").await.refused(404, "model_not_found");
    let page = as_anthropic("/models").await.ok().json();
    assert_eq!(
        json!([page["data"][0]["type"], page["last_id"], page["has_more"]]),
        json!(["model", "org/m", false])
    );
    assert_eq!(as_anthropic("/models/org/none").await.json()["error"]["type"], "not_found_error");
}
