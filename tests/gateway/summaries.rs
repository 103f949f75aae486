//! Summaries that a model writes.

use tempfile::TempDir;

use crate::harness::chat::{self, agent_history};
use crate::harness::*;

fn setup(provider: &Provider, summarizer: &Provider, more: &str) -> Setup {
    Setup::yaml(format!(
        "providers:
  main: {{ base_url: '{}', api_key: secret-of-main }}
  small: {{ base_url: '{}', api_key: secret-of-small }}
routes:
  - model: '*'
    targets: [main]
    context: {{ budget: 4000, summarizer: small/writer, {more} }}
",
        provider.url, summarizer.url
    ))
}

fn summary(text: &str) -> Reply {
    Reply::json(200, chat::completion(text, chat::usage(1000, 50)))
}

fn last_sent(provider: &Provider) -> String {
    provider.last_call().json().to_string()
}

#[tokio::test]
async fn each_stretch_is_summarized_once_on_top_of_the_last_and_billed_to_the_caller() {
    let (provider, summarizer) = (Provider::start().await, Provider::start().await);
    let gateway = setup(&provider, &summarizer, "").start().await;
    summarizer.script((1..10).map(|n| summary(&format!("Summary number {n}."))));

    for turns in 1..=30 {
        let answer = gateway.chat(agent_history(turns)).header("x-orkas-task", "audit").await.ok();
        assert!(answer.number("x-orkas-tokens-sent") <= 4000);
    }

    let asked: Vec<_> = summarizer.calls().iter().map(|call| call.json().to_string()).collect();
    assert!((2..=6).contains(&asked.len()), "{} summaries", asked.len());
    assert!(asked[0].contains("aisle 1 next") && !asked[1].contains("aisle 1 next"));
    assert!(asked[1].contains("Summary number 1."));
    let sent = provider.last_call().json();
    let note =
        sent["messages"].as_array().unwrap().iter().rfind(|message| message["role"] == "user").unwrap();
    assert!(note["content"].as_str().unwrap().ends_with(&format!("Summary number {}.", asked.len())));
    let summaries = asked.len() as u64;
    let usage = gateway.usage("?task=audit", 30 + summaries).await;
    assert_eq!(usage["input_tokens"], 30 * chat::INPUT_TOKENS + summaries * 1000);
}

#[tokio::test]
async fn calls_that_need_the_same_summary_wait_for_one_writer() {
    let (provider, summarizer, gate) = (Provider::start().await, Provider::start().await, Gate::default());
    let gateway = setup(&provider, &summarizer, "summarizer_timeout: 5m").start().await;
    summarizer.always(summary("Stock is fine.").after(&gate));

    let calls: Vec<_> = (0..4).map(|_| gateway.chat(agent_history(20)).spawn()).collect();
    let waiting = async || gateway.admin("/metrics").await.text().contains("orkas_requests_in_flight 5");
    eventually("four calls and one summary are in flight", waiting).await;
    gate.open();

    for call in calls {
        call.await.unwrap().ok();
    }
    assert_eq!(summarizer.calls().len(), 1);
    assert!(provider.calls().iter().all(|call| call.json().to_string().contains("Stock is fine.")));
}

#[tokio::test]
async fn a_summary_outlives_the_process() {
    let (provider, summarizer, data) =
        (Provider::start().await, Provider::start().await, TempDir::new().unwrap());
    summarizer.script([summary("The first wording."), summary("Another wording.")]);

    for _ in 0..2 {
        let gateway = setup(&provider, &summarizer, "").flag("--data", data.path().display()).start().await;
        gateway.chat(agent_history(20)).await.ok();
        assert!(last_sent(&provider).contains("The first wording."));
    }
    assert_eq!(summarizer.calls().len(), 1);
}

#[tokio::test]
async fn replicas_share_a_summary_through_redis_and_serve_without_it() {
    let (provider, summarizer, mut redis) =
        (Provider::start().await, Provider::start().await, redis::Redis::start());
    let state = format!("state: {{redis: '{}', timeout: 10s}}", redis.url());
    let start = || setup(&provider, &summarizer, "").with(&state).start();
    let replicas = [start().await, start().await];
    summarizer.script([summary("The first wording."), summary("Another wording.")]);

    for replica in &replicas {
        replica.chat(agent_history(20)).await.ok();
        assert!(last_sent(&provider).contains("The first wording."));
    }
    redis.stop();
    replicas[0].chat(agent_history(40)).await.ok();

    assert!(last_sent(&provider).contains("Another wording."));
}

#[tokio::test]
async fn a_failing_or_slow_summarizer_is_replaced_by_an_extract_that_is_then_kept() {
    for bad_reply in [Reply::error(500, "broken"), Reply::silence(), summary(" "), Reply::json(200, "{}")] {
        let (provider, summarizer) = (Provider::start().await, Provider::start().await);
        let gateway = setup(&provider, &summarizer, "summarizer_timeout: 200ms").start().await;
        summarizer.always(bad_reply);

        gateway.chat(agent_history(20)).await.ok();
        let first = last_sent(&provider);
        summarizer.always(summary("Too late."));
        gateway.chat(agent_history(20)).await.ok();

        assert!(first.contains("A summary of earlier turns") && first.contains("aisle 0 next"), "{first}");
        assert_eq!(last_sent(&provider), first);
    }
}

#[tokio::test]
async fn a_long_summary_is_cut_to_the_budget() {
    let (provider, summarizer) = (Provider::start().await, Provider::start().await);
    let gateway = setup(&provider, &summarizer, "hard_cap: 4000").start().await;
    summarizer.always(summary(&"库存 is fine. ".repeat(20_000)));

    assert!(gateway.chat(agent_history(20)).await.ok().number("x-orkas-tokens-sent") <= 4000);

    assert!(last_sent(&provider).contains("库存 is fine.") && last_sent(&provider).len() < 20_000);
}

#[tokio::test]
async fn observing_calls_no_summarizer() {
    let (provider, summarizer) = (Provider::start().await, Provider::start().await);
    let gateway = setup(&provider, &summarizer, "mode: observe").start().await;

    gateway.chat(agent_history(20)).await.ok();

    assert_eq!((provider.calls().len(), summarizer.calls().len()), (1, 0));
}
