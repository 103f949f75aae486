//! Budgets in money: prices, teams, the cost header and alerts.

use crate::harness::chat::{self, hello, streamed};
use crate::harness::*;

/// A call of 8 tokens in and 92 out costs $0.001.
const PRICE: &str = "models: {gpt-4o: {price: {input: 10, cached_input: 1, output: 10}}}";

fn tenth_of_a_cent() -> Value {
    super::budgets::costing(100)
}

async fn priced(provider: &Provider, yaml: &str) -> Gateway {
    provider.always(Reply::json(200, chat::completion("done", chat::usage(8, 92))));
    Setup::to(&[provider]).with(PRICE).with(yaml).start().await
}

#[tokio::test]
async fn a_calls_cost_is_in_its_header_the_usage_and_the_metrics() {
    let provider = Provider::start().await;
    let gateway = priced(&provider, "").await;
    let cached = chat::with(chat::usage(1000, 50), "prompt_tokens_details", json!({"cached_tokens": 900}));
    provider.script([Reply::json(200, chat::completion("done", cached))]);

    assert_eq!(gateway.chat(hello()).await.ok().header("x-orkas-cost-usd"), Some("0.0024"));
    let unpriced = gateway.chat(chat::with(hello(), "model", "home-made")).await.ok();
    assert_eq!(unpriced.header("x-orkas-cost-usd"), None);

    let metrics = gateway.admin("/metrics").await.text();
    assert!(metrics.contains(r#"orkas_cost_usd_total{key="anonymous",target="p1/gpt-4o"} 0.0024"#));
    provider.answer_with(chat::healthy);
    assert_eq!(gateway.chat(streamed(hello())).await.ok().header("x-orkas-cost-usd"), None);
    let usage = gateway.usage("", 3).await;
    assert_eq!((&usage["cost_usd"], &usage["unpriced_requests"]), (&json!(0.00269), &json!(1)));
}

#[tokio::test]
async fn a_teams_keys_share_its_money_and_a_webhook_is_told_before_it_runs_out() {
    let (provider, hook) = (Provider::start().await, Provider::start().await);
    hook.script([Reply::error(500, "busy")]);
    let yaml = format!(
        "teams: [{{name: ops, budget: {{usd: 0.003, alert_at: 0.6}}}}]\n\
         keys: [{{name: ann, key: k-ann, team: ops}}, {{name: bob, key: k-bob, team: ops}}]\n\
         budgets: {{alert_webhook: '{}/hook-secret'}}",
        hook.url
    );
    let gateway = priced(&provider, &yaml).await;

    for key in ["k-ann", "k-bob", "k-ann"] {
        gateway.chat(tenth_of_a_cent()).key(key).await.ok();
    }
    let refused = gateway.chat(tenth_of_a_cent()).key("k-bob").await.refused(429, "insufficient_quota");
    assert!(refused.text().contains("has $0 of $0.003 left"), "{}", refused.text());

    hook.has_had_calls(2).await;
    let text = r#"the budget of team "ops" has used $0.002 of $0.003"#;
    assert_eq!(
        hook.last_call().json(),
        json!({
            "type": "budget_alert", "text": text, "scope": "team", "name": "ops",
            "unit": "usd", "per": "total", "limit": 0.003, "spent": 0.002,
        })
    );
    gateway.logs("budget alert").await;
    assert!(!gateway.stop().await.contains("hook-secret"));
}

#[tokio::test]
async fn a_tasks_budget_can_be_in_money() {
    let provider = Provider::start().await;
    let gateway = priced(&provider, "").await;
    let call = |usd| {
        gateway.chat(tenth_of_a_cent()).header("x-orkas-task", "job").header("x-orkas-task-budget-usd", usd)
    };

    call("0.0015").await.ok();
    call("5").await.refused(429, "insufficient_quota");
    for bad in ["$5", "-1", "NaN", "inf", "0,5"] {
        assert!(call(bad).await.refused(400, "invalid_request").text().contains("x-orkas-task-budget-usd"));
    }
}

#[tokio::test]
async fn a_model_with_no_price_is_refused_under_money_with_the_way_to_add_one() {
    let provider = Provider::start().await;
    let gateway = priced(&provider, "keys: [{name: ann, key: k-ann, budget: {usd: 5}}]").await;

    let refused = gateway.chat(chat::with(hello(), "model", "home-made")).key("k-ann").await;

    let message = refused.refused(400, "model_not_priced").json()["error"]["message"].take();
    assert!(provider.calls().is_empty());
    let advice = message.as_str().unwrap().split_once("tokens: ").unwrap().1;
    let keys = "keys: [{name: ann, key: k-ann, budget: {usd: 5}}]";
    let fixed = Setup::to(&[&provider])
        .with(keys)
        .with(&advice.replace("INPUT", "1").replace("OUTPUT", "2"))
        .start()
        .await;
    fixed.chat(chat::with(hello(), "model", "home-made")).key("k-ann").await.ok();
}

#[tokio::test]
async fn a_call_reserves_its_most_expensive_targets_price_and_pays_that_of_the_one_that_answered() {
    let (cheap, dear) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::to(&[&cheap, &dear])
        .route("retry: {max: 0}")
        .with("models: {p1/gpt-4o: {price: {input: 1, output: 1}}, p2/gpt-4o: {price: {input: 10, output: 10}}}")
        .with("keys: [{name: ann, key: k-ann, budget: {usd: 0.001}}]")
        .start()
        .await;
    cheap.script([Reply::error(503, "overloaded")]);

    gateway.chat(super::budgets::costing(101)).key("k-ann").await.refused(429, "insufficient_quota");
    for cost in ["0.00029", "0.000029"] {
        let answer = gateway.chat(chat::with(hello(), "max_tokens", 10)).key("k-ann").await.ok();
        assert_eq!(answer.header("x-orkas-cost-usd"), Some(cost));
    }
}

#[tokio::test]
async fn input_that_is_only_estimated_is_held_with_a_margin() {
    let provider = Provider::start().await;
    let gateway = priced(&provider, "keys: [{name: ann, key: k-ann, budget: {tokens: 100}}]").await;

    let estimated = chat::with(tenth_of_a_cent(), "model", "home-made");
    assert!(
        gateway.chat(estimated).key("k-ann").await.refused(429, "insufficient_quota").text().contains("102")
    );
    gateway.chat(tenth_of_a_cent()).key("k-ann").await.ok();
}
