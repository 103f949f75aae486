//! Anthropic's Messages API is relayed, metered, limited and failed over.

use tokio::process::Command;

use crate::harness::chat::{streamed, with};
use crate::harness::claude::{self, ask, events, says};
use crate::harness::*;

const MESSAGES: &str = "/messages";
const COUNT: &str = "/messages/count_tokens";

fn overloaded_after(sent: usize) -> Reply {
    claude::stream(
        events("Hal").into_iter().take(sent).chain([claude::error("overloaded_error", "Overloaded")]),
    )
}

#[tokio::test]
async fn anthropics_sdk_works_unchanged() {
    let provider = Provider::start().await;
    provider.answer_with(|call| match call.json()["model"].as_str().unwrap() {
        _ if call.head.uri.path().ends_with(COUNT) => Reply::json(200, json!({"input_tokens": 1234})),
        "streams" => claude::stream(events("Hi there")),
        "dying" => claude::stream(events("Hal").into_iter().take(4)).die(),
        "overloaded" => overloaded_after(2),
        _ => says("Hi", json!({"input_tokens": 9, "output_tokens": 2})),
    });
    let route = |model| json!({"model": model, "targets": ["mock"], "retry": {"max": 0}});
    let config = json!({
        "providers": {"mock": {"base_url": provider.url, "api": "anthropic", "api_key": "k-provider"}},
        "routes": (["whole", "beta", "streams", "dying", "overloaded"].map(route)),
        "keys": [{"name": "sdk", "key": "k-sdk"}],
    });
    let gateway = Setup::yaml(config.to_string()).start().await;

    let mut client = Command::new(binary::workspace().join(".tools/python/bin/python"));
    client.arg(binary::workspace().join("tests/sdk/messages.py")).kill_on_drop(true).env_clear();
    client.env("ANTHROPIC_BASE_URL", gateway.url().trim_end_matches("/v1")).env("ANTHROPIC_API_KEY", "k-sdk");
    let exit = binary::finish(&mut client).await;

    assert!(exit.success, "{}", exit.stderr);
    let expected = json!({
        "message": "Hi",
        "beta": 9,
        "stream": ["Hi there", 7],
        "count": 1234,
        "wrong_key": ["AuthenticationError", "authentication_error"],
        "no_route": ["NotFoundError", "not_found_error"],
        "overloaded": ["OverloadedError", "overloaded_error"],
        "dead_stream": ["APIStatusError", "api_error"],
        "over_budget": ["RateLimitError", "rate_limit_error"],
    });
    assert_eq!(serde_json::from_str::<Value>(&exit.stdout).unwrap(), expected);
    let beta = &provider.calls()[0];
    assert_eq!(beta.head.uri.query(), Some("beta=true"));
    assert_eq!(
        ["x-api-key", "authorization", "anthropic-version", "anthropic-beta"].map(|name| beta.header(name)),
        [Some("k-provider"), None, Some("2026-10-21"), Some("a-beta,another")]
    );
}

#[tokio::test]
async fn an_overload_before_the_first_block_fails_over_unseen() {
    let (busy, spare) = (Provider::start().await, Provider::start().await);
    let gateway = claude::setup(&[&busy, &spare]).route("retry: {max: 0}").start().await;
    busy.script([Reply::json(529, claude::error("overloaded_error", "Overloaded")), overloaded_after(2)]);
    spare.always(claude::stream(events("Hi")));

    for _ in 0..2 {
        let answer = gateway.post(MESSAGES, streamed(ask("Hello"))).await.ok();
        assert_eq!(answer.header("x-orkas-target"), Some("p2/claude-sonnet-4-5"));
        assert_eq!(answer.events(), events("Hi"));
    }
    let usage = gateway.usage("", 2).await;
    assert_eq!([&usage["input_tokens"], &usage["cached_tokens"], &usage["output_tokens"]], [80, 60, 14]);
}

#[tokio::test]
async fn an_overload_in_the_answer_is_relayed_and_billed_so_far() {
    let (busy, spare) = (Provider::start().await, Provider::start().await);
    let gateway = claude::setup(&[&busy, &spare]).start().await;
    busy.always(overloaded_after(4));

    let answer = gateway.post(MESSAGES, streamed(ask("Hello"))).await.ok();

    assert_eq!(answer.events()[4..], [claude::error("overloaded_error", "Overloaded")]);
    assert!(spare.calls().is_empty());
    assert_eq!(gateway.usage("", 1).await["input_tokens"], 40);
}

#[tokio::test]
async fn cache_reads_writes_and_the_providers_own_steps_are_each_priced() {
    let provider = Provider::start().await;
    let gateway = claude::setup(&[&provider]).start().await;
    let cached = json!({
        "input_tokens": 1000, "output_tokens": 100,
        "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 3000,
        "cache_creation": {"ephemeral_5m_input_tokens": 2000, "ephemeral_1h_input_tokens": 1000},
    });
    let steps = [
        json!({"input_tokens": 9000, "output_tokens": 900}),
        json!({"input_tokens": 1000, "output_tokens": 100}),
    ];
    let compacted = json!({"input_tokens": 1000, "output_tokens": 100, "iterations": steps});

    // At $3 a million in and $15 out: 0.003 + 0.0015, with 0.003 read, and 0.0075 + 0.006 written.
    for (usage, cost) in [(cached, "0.021"), (compacted, "0.045")] {
        provider.always(says("Hi", usage));
        let answer = gateway.post(MESSAGES, ask("Hello")).await.ok();
        assert_eq!(answer.header("x-orkas-cost-usd"), Some(cost));
    }
}

#[tokio::test]
async fn max_tokens_is_kept_if_it_fits_and_never_lowered_too_far_for_thinking() {
    let provider = Provider::start().await;
    let gateway = claude::setup(&[&provider]).start().await;
    provider.always(says("Hi", json!({"input_tokens": 9, "output_tokens": 2})));
    let thinking = with(ask("Hello"), "thinking", json!({"type": "enabled", "budget_tokens": 4000}));
    let request = with(thinking, "max_tokens", 5000);
    let under = |budget: u64| {
        gateway.post(MESSAGES, &request).header("x-orkas-task", budget).header("x-orkas-task-budget", budget)
    };

    under(1100).await.refused(429, "insufficient_quota");
    under(5200).await.ok();

    assert_eq!(provider.last_call().body, request.to_string());
    let unlimited = gateway.post(MESSAGES, with(ask("Hello"), "max_tokens", Value::Null)).await;
    assert!(unlimited.refused(400, "invalid_request").text().contains("max_tokens"));
}

#[tokio::test]
async fn tokens_are_estimated_where_the_target_cannot_count_them() {
    let (other, down) = (Provider::start().await, Provider::start().await);
    down.always(Reply::json(529, claude::error("overloaded_error", "Overloaded")));
    let request = json!({"model": "m", "messages": [{"role": "user", "content": " word".repeat(100)}]});

    for setup in [Setup::to(&[&other]), claude::setup(&[&down])] {
        let answer = setup.start().await.post(COUNT, &request).await.ok();
        assert_eq!((answer.json(), answer.header("x-orkas-target")), (json!({"input_tokens": 107}), None));
    }
    assert!(other.calls().is_empty());
}

#[tokio::test]
async fn reported_usage_corrects_estimates_and_reservations() {
    let provider = Provider::start().await;
    let gateway = claude::setup(&[&provider]).start().await;
    provider.answer_with(|call| match call.head.uri.path().ends_with(COUNT) {
        true => Reply::error(404, "not_found_error"),
        false => says("Hi", json!({"input_tokens": 4000, "output_tokens": 2})),
    });
    let request = ask(&" word".repeat(2000));
    let under_budget = |task| {
        gateway.post(MESSAGES, &request).header("x-orkas-task", task).header("x-orkas-task-budget", 3800)
    };

    let first = under_budget("first").await.ok();
    under_budget("second").await.refused(429, "insufficient_quota");

    let estimate = gateway.post(COUNT, &request).await.ok().json()["input_tokens"].as_u64().unwrap();
    assert!((3800..=4000).contains(&estimate), "{estimate}");
    let later = gateway.post(MESSAGES, &request).await.ok();
    assert_eq!(later.number("x-orkas-tokens-in"), first.number("x-orkas-tokens-in"));
}

#[tokio::test]
async fn a_client_cannot_choose_the_workspace_of_the_gateways_key() {
    let provider = Provider::start().await;
    provider.always(says("Hi", json!({"input_tokens": 9, "output_tokens": 2})));
    let gateway = claude::setup(&[&provider]).start().await;

    gateway.post("/messages", claude::ask("Hello")).header("anthropic-workspace-id", "another").await.ok();

    assert_eq!(provider.last_call().header("anthropic-workspace-id"), None);
}
