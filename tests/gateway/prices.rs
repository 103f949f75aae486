//! A call is held and billed as its provider prices it, and what cannot be metered is refused under a budget.

use crate::harness::chat::{self, hello, streamed, with};
use crate::harness::*;

const COST: &str = "x-orkas-cost-usd";
const MODELS: &str = "models:
  m: { tokenizer: o200k_base, price: { input: 10, output: 10 }, service_tiers: { priority: { input: 20, output: 20 } },
       tool_prices: { web_search: 0.01 } }
  large: { price: { input: 100, output: 100 } }";

fn with_tool(tool: Value) -> Value {
    json!({"model": "m", "input": "hi", "max_output_tokens": 92, "tools": Value::Array(vec![tool])})
}

#[tokio::test]
async fn a_hosted_search_is_held_and_billed_whole_streamed_or_in_the_background() {
    let provider = Provider::start().await;
    let keys = "keys: [{name: ann, key: ann}, {name: bob, key: bob, budget: {usd: 0.005}}]";
    let gateway = Setup::to(&[&provider]).with(MODELS).with(keys).start().await;
    let search = json!({"type": "web_search_call", "id": "ws_1", "action": {"type": "search"}});
    let response = responses::completed("resp_1", json!([search, search]), [8, 92]);
    provider.script([
        Reply::json(200, response.clone()),
        responses::streamed(&response),
        Reply::json(200, responses::running("resp_1")),
        Reply::json(200, response),
    ]);
    let ask = with_tool(json!({"type": "web_search"}));

    gateway.post("/responses", &ask).key("bob").await.refused(429, "insufficient_quota");
    assert_eq!(gateway.post("/responses", &ask).key("ann").await.ok().header(COST), Some("0.021"));
    gateway.post("/responses", streamed(ask.clone())).key("ann").await.ok();
    gateway.post("/responses", with(ask, "background", true)).key("ann").await.ok();

    assert_eq!(gateway.usage("", 3).await["cost_usd"], 0.063);
}

#[tokio::test]
async fn a_model_named_inside_a_call_is_billed_at_its_price_and_needs_permission() {
    let provider = Provider::start().await;
    let config = format!(
        "providers: {{a: {{base_url: '{}', api: anthropic}}}}\nroutes: [{{model: '*', targets: [a]}}]\n",
        provider.url
    );
    let keys = "keys: [{name: ann, key: ann, models: [m, large]}, {name: bob, key: bob, models: [m]}]";
    let gateway = Setup::yaml(config).with(MODELS).with(keys).start().await;
    let runs = json!([{"input_tokens": 8, "output_tokens": 92}, {"type": "advisor_message", "model": "large", "input_tokens": 8, "output_tokens": 92}]);
    provider.always(claude::says("Hi", json!({"input_tokens": 8, "output_tokens": 92, "iterations": runs})));
    let ask = with(with(hello(), "model", "m"), "max_tokens", 92);
    let advised = with(
        ask.clone(),
        "tools",
        json!([{"type": "advisor_20260301", "name": "advisor", "model": "large"}]),
    );

    for request in [advised, with(ask.clone(), "fallbacks", json!([{"model": "large"}]))] {
        assert_eq!(gateway.post("/messages", &request).key("ann").await.ok().header(COST), Some("0.011"));
        gateway.post("/messages", &request).key("bob").await.refused(403, "model_not_allowed");
    }
    gateway
        .post("/messages", with(ask, "fallbacks", "default"))
        .key("ann")
        .await
        .refused(403, "model_not_allowed");
}

#[tokio::test]
async fn what_cannot_be_metered_is_refused_under_any_budget_unless_the_key_is_allowed() {
    let provider = Provider::start().await;
    provider.always(Reply::json(200, responses::completed("resp_1", json!([]), [8, 92])));
    let keys = "keys:
  - { name: free, key: free }
  - { name: capped, key: capped, budget: { tokens: 10000000 } }
  - { name: allowed, key: allowed, budget: { usd: 100 }, unmetered: true }";
    let gateway = Setup::to(&[&provider]).with(MODELS).with(keys).start().await;
    let audio = json!({"type": "input_audio", "input_audio": {"format": "mp3", "data": "AAAA"}});
    let first = gateway.post("/responses", json!({"model": "m", "input": "hi"})).key("free");
    first.header("x-orkas-task", "job").header("x-orkas-task-budget-usd", 50).await.ok();

    for (path, request) in [
        ("/responses", with_tool(json!({"type": "image_generation"}))),
        ("/responses", with_tool(json!({"type": "video_read"}))),
        ("/responses", json!({"model": "m", "input": [{"role": "user", "content": [audio]}]})),
        ("/images/generations", json!({"model": "m", "prompt": "A cat"})),
    ] {
        let call = |key| gateway.post(path, &request).key(key);
        let refused = call("capped").await.refused(403, "unmetered_not_allowed");
        assert!(refused.text().contains("unmetered: true"), "{}", refused.text());
        call("free").header("x-orkas-task", "job").await.refused(403, "unmetered_not_allowed");
        call("free").header("x-orkas-task", "uncapped").await.ok();
        call("allowed").await.ok();
    }
}

#[tokio::test]
async fn a_dearer_tier_that_an_account_was_seen_to_have_is_held_from_then_on() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).with(MODELS).start().await;
    provider.always(Reply::json(
        200,
        with(chat::completion("done", chat::usage(8, 92)), "service_tier", "priority"),
    ));
    let request = with(with(hello(), "model", "m"), "max_tokens", 2);
    let call = |task| {
        gateway.chat(&request).header("x-orkas-task", task).header("x-orkas-task-budget-usd", "0.00015")
    };

    call("a").await.ok();

    call("b").await.refused(429, "insufficient_quota");
}

#[tokio::test]
async fn a_price_file_replaces_built_in_prices_and_is_reloaded() {
    let (provider, folder) = (Provider::start().await, tempfile::tempdir().unwrap());
    provider.always(Reply::json(200, chat::completion("done", chat::usage(8, 92))));
    let path = folder.path().join("prices.json");
    let setup = || Setup::to(&[&provider]).with(&format!("prices: '{}'", path.display()));
    let list = |format: u32, rate: i32| {
        let models = json!({"GPT-4o": {"price": {"input": rate, "output": rate}}});
        format!(
            "{:#}",
            json!({"format": format, "source": "a test", "read_on": "2027-01-01", "models": models})
        )
    };
    std::fs::write(&path, format!("\u{feff}{}", list(1, 10).replace('\n', "\r\n"))).unwrap();
    let gateway = setup().start().await;
    let cost =
        async |model| gateway.chat(with(hello(), "model", model)).await.ok().header(COST).map(str::to_owned);
    assert_eq!(cost("gpt-4o").await.unwrap(), "0.001");
    assert!(cost("gpt-5").await.is_some());

    std::fs::write(&path, list(1, 20)).unwrap();
    eventually("the new price is in force", async || cost("gpt-4o").await.unwrap() == "0.002").await;

    for (text, cause) in [
        (list(1, -1), "-1 is not an amount"),
        (list(2, 1), "reads format 1"),
        (json!({"gpt-4o": {"input_cost_per_token": 1}}).to_string(), "not a price file"),
        (list(1, 1)[..40].to_owned(), "prices.json:"),
    ] {
        std::fs::write(&path, text).unwrap();
        let error_output = setup().error_output().await;
        assert!(error_output.contains("prices.json") && error_output.contains(cause), "{error_output}");
    }
    assert_eq!(cost("gpt-4o").await.unwrap(), "0.002");
}
