//! A call reserves its cost before it is sent and settles afterwards, so that no budget is exceeded.

use crate::harness::chat::{self, hello};
use crate::harness::*;

async fn with_budget(provider: &Provider, tokens: u64) -> Gateway {
    let ann = format!("{{name: ann, key: k-ann, budget: {{tokens: {tokens}, per: month}}}}");
    let keys = format!("keys: [{ann}, {{name: bob, key: k-bob}}]");
    Setup::to(&[provider]).route("retry: {max: 0}").with(&keys).start().await
}

/// A request that can cost this much at most: 8 tokens of input, and the rest as answers of one token each,
/// a limit that the gateway cannot lower.
pub fn costing(tokens: u64) -> Value {
    chat::with(chat::with(hello(), "max_tokens", 1), "n", tokens - 8)
}

pub fn spending(tokens: u64) -> Reply {
    Reply::json(200, chat::completion("done", chat::usage(8, tokens - 8)))
}

#[tokio::test]
async fn of_many_calls_at_once_only_those_that_fit_are_sent() {
    let (provider, gate) = (Provider::start().await, Gate::default());
    let gateway = with_budget(&provider, 1000).await;
    provider.always(spending(300).after(&gate));

    let calls: Vec<_> = (0..20).map(|_| gateway.chat(costing(300)).key("k-ann").spawn()).collect();
    eventually("every call is sent or refused", async || {
        provider.calls().len() + calls.iter().filter(|call| call.is_finished()).count() == calls.len()
    })
    .await;
    assert_eq!(provider.calls().len(), 3);
    // What is only reserved may be released, so this error allows a retry.
    gateway.chat(costing(300)).key("k-ann").await.refused(429, "rate_limit_exceeded");
    gate.open();
    gateway.usage("?key=ann", 3).await;

    let spent = gateway.chat(costing(300)).key("k-ann").await.refused(429, "insufficient_quota");
    assert_eq!(spent.header("x-should-retry"), Some("false"));
}

#[tokio::test]
async fn what_a_call_held_and_did_not_spend_comes_back() {
    let provider = Provider::start().await;
    let gateway = with_budget(&provider, 1000).await;
    provider.script([spending(100), Reply::error(500, "broken")]);

    gateway.chat(costing(1000)).key("k-ann").await.ok();
    gateway.usage("?key=ann", 1).await;
    assert!(gateway.chat(costing(900)).key("k-ann").await.status.is_server_error());

    gateway.chat(costing(901)).key("k-ann").await.refused(429, "insufficient_quota");
    gateway.chat(costing(900)).key("k-ann").await.ok();
}

#[tokio::test]
async fn a_call_with_no_output_limit_is_given_one_that_fits() {
    let provider = Provider::start().await;
    let gateway = with_budget(&provider, 500).await;

    gateway.chat(hello()).key("k-ann").await.ok();

    let sent = provider.last_call().json();
    let limit = sent["max_completion_tokens"].as_u64().or(sent["max_tokens"].as_u64());
    assert!(limit.is_some_and(|limit| (1..=492).contains(&limit)), "{sent}");
}

#[tokio::test]
async fn every_choice_and_every_huge_limit_counts_against_the_budget() {
    let provider = Provider::start().await;
    let gateway = with_budget(&provider, 1000).await;

    let asking =
        |limit: u64, n: u64| gateway.chat(chat::with(chat::with(hello(), "max_tokens", limit), "n", n));
    asking(400, u64::MAX).key("k-ann").await.refused(429, "insufficient_quota");

    asking(u64::MAX, 4).key("k-ann").await.ok();
    assert_eq!(provider.last_call().json()["max_tokens"], (1000 - 8) / 4);
}

#[tokio::test]
async fn a_tasks_budget_can_be_lowered_but_not_raised_and_belongs_to_its_key() {
    let provider = Provider::start().await;
    let gateway = with_budget(&provider, 1_000_000).await;
    provider.always(spending(100));
    let call = |key, budget: u64| {
        gateway
            .chat(costing(100))
            .key(key)
            .header("x-orkas-task", "audit")
            .header("x-orkas-task-budget", budget)
    };

    call("k-ann", 5000).await.ok();
    call("k-ann", 250).await.ok();
    assert_eq!(gateway.usage("?task=audit", 2).await["output_tokens"], 184);

    call("k-ann", 5000).await.refused(429, "insufficient_quota");
    call("k-bob", 100).await.ok();
}

#[tokio::test]
async fn a_budget_header_that_is_no_number_is_refused_rather_than_ignored() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;

    for header in ["x-orkas-task-budget", "x-orkas-context-budget"] {
        let request = gateway.chat(hello()).header("x-orkas-task", "audit").header(header, "plenty");
        assert!(request.await.refused(400, "invalid_request").text().contains(header));
    }
}

#[tokio::test]
async fn a_field_in_another_letter_case_cannot_slip_a_limit_or_a_model_past_the_gateway() {
    let provider = Provider::start().await;
    let gateway = with_budget(&provider, 1000).await;

    for field in ["Max_Tokens", "MODEL", "N", "max_to\u{212a}ens", "me\u{17f}sages"] {
        gateway
            .chat(chat::with(costing(100), field, 9999))
            .key("k-ann")
            .await
            .refused(400, "invalid_request");
    }
    gateway.chat(chat::with(costing(100), "Trace_Id", 1)).key("k-ann").await.ok();
}

#[tokio::test]
async fn a_call_that_times_out_is_billed_its_input() {
    let provider = Provider::start().await;
    let setup = Setup::to(&[&provider]).route("retry: {max: 0}").route("timeouts: {first_byte: 100ms}");
    let gateway = setup.start().await;
    provider.always(Reply::silence());

    gateway.chat(hello()).await.refused(504, "upstream_timeout");

    assert_eq!(gateway.usage("", 1).await["input_tokens"], 8);
}
