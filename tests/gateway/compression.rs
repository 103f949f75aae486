//! What a route's `context` does to live traffic, and what the gateway reports of it.

use crate::harness::binary;
use crate::harness::chat::agent_history;
use crate::harness::*;

/// The sum of the series of `name` that have `label`.
async fn metric(gateway: &Gateway, name: &str, label: &str) -> f64 {
    let text = gateway.admin("/metrics").await.text();
    let series = text.lines().filter(|line| line.starts_with(name) && line.contains(label));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[tokio::test]
async fn observing_changes_nothing_and_reports_what_enforcing_saves() {
    let provider = Provider::start().await;
    let enforcing = Setup::to(&[&provider]).route("context: {budget: 3000}").start().await;
    let observing =
        Setup::to(&[&provider]).route("context: {budget: 3000, hard_cap: 3000, mode: observe}").start().await;
    let mut removed = 0;

    for request in (1..40).map(agent_history) {
        let answer = enforcing.chat(&request).await.ok();
        removed += answer.number("x-orkas-tokens-in") - answer.number("x-orkas-tokens-sent");
        assert_eq!(observing.chat(&request).await.ok().header("x-orkas-compression"), None);
        assert_eq!(provider.last_call().body, request.to_string());
    }

    for (gateway, mode) in [(&enforcing, r#"mode="enforce""#), (&observing, r#"mode="observe""#)] {
        assert_eq!(metric(gateway, "orkas_compression_removed_tokens_total", mode).await, removed as f64);
        // Nearly all that was removed would have been read from the cache, at a tenth of the price.
        let net = metric(gateway, "orkas_compression_net_saved_tokens", mode).await;
        assert!(net > 0.0 && net < removed as f64 / 5.0, "{net} of {removed}");
    }
}

#[tokio::test]
async fn a_fresh_replica_sends_the_same_bytes() {
    let provider = Provider::start().await;
    let start = || Setup::to(&[&provider]).route("context: {budget: 3000}").start();
    let (warm, fresh) = (start().await, start().await);
    for turns in 1..=30 {
        warm.chat(agent_history(turns)).await.ok();
    }
    let expected = provider.last_call().body;

    assert!(fresh.chat(agent_history(30)).await.ok().header("x-orkas-compression").is_some());

    assert_eq!(provider.last_call().body, expected);
}

#[tokio::test]
async fn the_provider_decides_whether_a_malformed_history_is_valid() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).route("context: {budget: 3000}").start().await;
    let (mut request, orphan) =
        (agent_history(30), json!({"role": "tool", "tool_call_id": "lost", "content": null}));
    request["messages"].as_array_mut().unwrap().push(orphan.clone());
    provider.always(Reply::error(400, "orphan_result"));

    gateway.chat(request).await.refused(400, "orphan_result");

    assert_eq!(provider.last_call().json()["messages"].as_array().unwrap().last(), Some(&orphan));
}

#[tokio::test]
async fn every_shipped_profile_serves_and_holds_its_budget() {
    let provider = Provider::start().await;
    for (profile, budget) in [("default", 12_000), ("classic", 12_000), ("coding", 74_000)] {
        let path = binary::workspace().join(format!("config/{profile}.yaml"));
        let gateway =
            Setup::yaml("").flag("--config", path.display()).flag("--upstream", &provider.url).start().await;

        let answer = gateway.chat(agent_history(400)).await.ok();

        let sizes = (answer.number("x-orkas-tokens-sent"), answer.number("x-orkas-tokens-in"));
        assert!(sizes.0 <= budget && budget < sizes.1, "{profile}: {sizes:?}");
    }
}
