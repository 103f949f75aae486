//! A call holds the price of the tier that it asks for, and pays that of the tier that served it.

use crate::harness::chat::{self, hello, streamed, with};
use crate::harness::*;

/// A call of 8 tokens in and 92 out costs $0.001 at the standard tier.
const PRICES: &str = "models: {m: {tokenizer: o200k_base, price: {input: 10, output: 10}, \
    service_tiers: {flex: {input: 5, output: 5}, priority: {input: 20, output: 20}}}}";
const COST: &str = "x-orkas-cost-usd";

fn asking(tier: Option<&str>) -> Value {
    with(with(with(hello(), "model", "m"), "max_tokens", 92), "service_tier", tier)
}

fn served_at(tier: Option<&str>) -> Reply {
    Reply::json(200, with(chat::completion("done", chat::usage(8, 92)), "service_tier", tier))
}

#[tokio::test]
async fn a_call_pays_for_the_tier_that_served_it() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(PRICES).start().await;

    for (asked, served, cost) in [
        (Some("priority"), Some("priority"), Some("0.002")),
        (Some("fast"), None, Some("0.002")),
        (Some("priority"), Some("default"), Some("0.001")),
        (Some("auto"), Some("priority"), Some("0.002")),
        (Some("flex"), Some("flex"), Some("0.0005")),
        (Some("flex"), None, Some("0.001")),
        (None, Some("ultrafast"), Some("0.001")),
        (Some("ultrafast"), Some("ultrafast"), Some("0.001")),
    ] {
        provider.script([served_at(served)]);
        assert_eq!(gateway.chat(asking(asked)).await.ok().header(COST), cost, "{asked:?}, {served:?}");
    }
}

#[tokio::test]
async fn streams_and_responses_pay_for_their_tier() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(PRICES).start().await;
    let last = with(chat::usage_chunk(chat::usage(8, 92)), "service_tier", "flex");
    let response = with(responses::completed("resp_1", json!([]), [8, 92]), "service_tier", "flex");
    provider.script([
        Reply::stream().event(chat::finish("stop")).event(last).event("[DONE]"),
        Reply::json(200, response.clone()),
        responses::streamed(&response),
        Reply::json(200, responses::running("resp_1")),
        Reply::json(200, response),
    ]);

    gateway.chat(streamed(asking(Some("flex")))).await.ok();
    let ask = json!({"model": "m", "input": "hi", "service_tier": "flex"});
    for request in [ask.clone(), streamed(ask.clone()), with(ask, "background", true)] {
        gateway.post("/responses", request).await.ok();
    }

    assert_eq!(gateway.usage("", 4).await["cost_usd"], 0.002);
}

#[tokio::test]
async fn fast_messages_pay_the_priority_price_unless_translation_leaves_the_speed_out() {
    let (anthropic, openai) = (Provider::start().await, Provider::start().await);
    let config = json!({
        "providers": {"a": {"base_url": anthropic.url, "api": "anthropic"}, "o": {"base_url": openai.url}},
        "routes": [{"model": "m", "targets": ["a", "o"], "retry": {"max": 0}}],
    });
    let mut config = with(config, "models", json!({"m": {"price": {"input": 10, "output": 10}}}));
    config["models"]["m"]["service_tiers"] = json!({"priority": {"input": 20, "output": 20}});
    let gateway = Setup::yaml(config.to_string()).start().await;
    let at = |speed| claude::says("Hi", json!({"input_tokens": 8, "output_tokens": 92, "speed": speed}));
    anthropic.script([at(Some("fast")), at(None), at(Some("standard")), Reply::error(503, "overloaded")]);
    openai.always(served_at(None));

    for cost in ["0.002", "0.002", "0.001", "0.001"] {
        let request = with(with(with(hello(), "model", "m"), "max_tokens", 92), "speed", "fast");
        assert_eq!(gateway.post("/messages", request).await.ok().header(COST), Some(cost));
    }
    anthropic.script([at(None)]);
    assert_eq!(gateway.post("/messages", asking(Some("priority"))).await.ok().header(COST), Some("0.002"));
}

#[tokio::test]
async fn a_background_response_that_only_its_client_saw_end_keeps_its_tier() {
    let provider = Provider::start().await;
    provider.answer_with(|call| match (call.head.method.as_str(), call.header("x-reader")) {
        ("POST", _) => Reply::json(200, responses::running("resp_1")),
        (_, Some(_)) => Reply::json(
            200,
            with(responses::completed("resp_1", json!([]), [8, 92]), "service_tier", "priority"),
        ),
        _ => Reply::error(503, "the gateway's own polls learn nothing"),
    });
    let gateway = Setup::to(&[&provider]).with(PRICES).start().await;

    gateway.post("/responses", json!({"model": "m", "input": "hi", "background": true})).await.ok();
    gateway.get("/responses/resp_1").header("x-reader", "client").await.ok();

    assert_eq!(gateway.usage("", 1).await["cost_usd"], 0.002);
}

#[tokio::test]
async fn a_more_expensive_tier_cannot_exceed_a_budget() {
    let provider = Provider::start().await;
    provider.always(served_at(None));
    let keys = "keys: [{name: ann, key: k-ann, budget: {usd: 0.0015}}]";
    let gateway = Setup::to(&[&provider]).with(PRICES).with(keys).start().await;

    let twice = asking(Some("default")).to_string().replacen('{', r#"{"service_tier":"priority","#, 1);
    gateway.chat(twice).key("k-ann").await.refused(400, "invalid_request");
    gateway.chat(asking(Some("priority"))).key("k-ann").await.ok();
    // At $20 a million the budget buys 75 tokens, of which 8 are input.
    assert_eq!(provider.last_call().json()["max_tokens"], 67);
}

#[tokio::test]
async fn a_tier_with_no_price_is_refused_under_money_with_the_way_to_add_one() {
    let provider = Provider::start().await;
    let setup = || Setup::to(&[&provider]).with("keys: [{name: ann, key: k-ann, budget: {usd: 5}}]");
    let request = with(hello(), "service_tier", "ultrafast");

    let refused = setup().start().await.chat(&request).key("k-ann").await;

    let message = refused.refused(400, "model_not_priced").json()["error"]["message"].take();
    let (cause, advice) = message.as_str().unwrap().split_once("tokens: ").unwrap();
    assert!(cause.contains("has no ultrafast price"), "{cause}");
    setup()
        .with(&advice.replace("INPUT", "1").replace("OUTPUT", "2"))
        .start()
        .await
        .chat(&request)
        .key("k-ann")
        .await
        .ok();
}
