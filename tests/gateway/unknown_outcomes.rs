//! An attempt that the provider may bill without reporting it is charged to budgets, apart from usage.

use crate::harness::chat::{hello, streamed, words};
use crate::harness::*;

async fn under_a_budget(provider: &Provider, tokens: u64) -> Gateway {
    Setup::to(&[provider])
        .route("retry: {max: 3, backoff: 1ms}")
        .with(&format!("keys: [{{name: ann, key: ann-key, budget: {{tokens: {tokens}}}}}]"))
        .start()
        .await
}

fn limited_to(tokens: u64) -> Value {
    let mut body = hello();
    body["max_tokens"] = tokens.into();
    body
}

fn broken() -> Reply {
    Reply::new(200, "application/json").send(r#"{"choices":["#).die()
}

#[tokio::test]
async fn a_hang_up_is_charged_its_output_limit_up_to_the_bound() {
    for (model, limit, charged) in [("gpt-4o", 4000, 4000), ("gpt-5", 100_000, 32_000)] {
        let provider = Provider::start().await;
        let gateway = under_a_budget(&provider, 1_000_000).await;
        provider.always(Reply::silence());
        let mut body = limited_to(limit);
        body["model"] = model.into();

        let call = gateway.chat(body).key("ann-key").spawn();
        provider.has_had_calls(1).await;
        call.abort();

        let usage = gateway.usage("", 1).await;
        assert_eq!((&usage["output_tokens"], &usage["unconfirmed_tokens"]), (&json!(0), &json!(charged)));
    }
}

#[tokio::test]
async fn every_attempt_that_breaks_off_is_charged_and_the_next_needs_room_of_its_own() {
    let provider = Provider::start().await;
    let gateway = under_a_budget(&provider, 8030).await;
    provider.always(broken());

    let reply = gateway.chat(limited_to(4000)).key("ann-key").await.refused(502, "upstream_unavailable");

    assert_eq!((provider.calls().len(), reply.header("x-orkas-interrupted")), (2, Some("true")));
    let usage = gateway.usage("", 1).await;
    assert_eq!((&usage["requests"], &usage["input_tokens"]), (&json!(1), &json!(0)));
    assert_eq!(usage["unconfirmed_tokens"], 2 * (4000 + reply.number("x-orkas-tokens-sent")));
}

#[tokio::test]
async fn a_retry_that_is_answered_is_one_request_and_an_error_reply_costs_nothing() {
    let provider = Provider::start().await;
    let gateway = under_a_budget(&provider, 100_000).await;
    provider.script([Reply::error(500, "broken"), broken(), Reply::error(429, "slow_down")]);

    let reply = gateway.chat(limited_to(4000)).key("ann-key").await.ok();

    let usage = gateway.usage("", 1).await;
    assert_eq!((reply.number("x-orkas-attempts"), &usage["requests"]), (4, &json!(1)));
    assert_eq!(usage["output_tokens"], reply.json()["usage"]["completion_tokens"]);
    assert_eq!(usage["unconfirmed_tokens"], 4000 + reply.number("x-orkas-tokens-sent"));
}

#[tokio::test]
async fn a_stream_that_is_cancelled_is_charged_by_its_time_and_never_past_its_limit() {
    for (limit, expected) in [(100, 99..=99), (16_000, 500..=15_998)] {
        let provider = Provider::start().await;
        let gateway = under_a_budget(&provider, 100_000).await;
        provider.always(Reply::stream().event(words("begun")).stall());

        gateway.chat(streamed(limited_to(limit))).key("ann-key").open().await.read_until("begun").await;

        let usage = gateway.usage("", 1).await;
        let charged =
            usage["unconfirmed_tokens"].as_u64().unwrap() + usage["output_tokens"].as_u64().unwrap() - 1;
        assert!(expected.contains(&charged), "{usage}");
    }
}

#[tokio::test]
async fn each_attempt_that_times_out_is_charged_its_input_even_if_it_writes_nothing() {
    let provider = Provider::start().await;
    let setup =
        Setup::to(&[&provider]).route("retry: {max: 2, backoff: 1ms}").route("timeouts: {first_byte: 50ms}");
    let gateway = setup.start().await;
    provider.always(Reply::silence());

    let reply =
        gateway.post("/embeddings", json!({"model": "text-embedding-3-small", "input": "Hi there"})).await;

    let (usage, input) = (gateway.usage("", 1).await, reply.number("x-orkas-tokens-sent"));
    assert_eq!((&usage["input_tokens"], &usage["unconfirmed_tokens"]), (&json!(input), &json!(2 * input)));
}

#[tokio::test]
async fn a_stream_that_breaks_off_is_charged_for_hosted_tools_only_once_it_has_shown_a_call() {
    let created = json!({"type": "response.created", "response": {"id": "resp_1", "status": "in_progress"}});
    let item =
        |kind| json!({"type": "response.output_item.added", "output_index": 0, "item": {"type": kind}});
    let text = json!({"type": "response.output_text.delta", "output_index": 1, "delta": "Hi"});
    for (events, expected) in [
        (vec![created.clone()], 500..16_000),
        (vec![created.clone(), item("reasoning"), text.clone()], 500..16_000),
        (vec![created, item("web_search_call"), text], 200_000..500_000),
    ] {
        let provider = Provider::start().await;
        let keys = "keys: [{name: ann, key: ann-key, budget: {tokens: 9000000}}]";
        let gateway = Setup::to(&[&provider]).route("retry: {max: 0}").with(keys).start().await;
        provider.always(events.iter().fold(Reply::stream(), Reply::event));

        let body =
            json!({"model": "gpt-5", "input": "Hi", "stream": true, "tools": [{"type": "web_search"}]});
        gateway.post("/responses", body).key("ann-key").await;

        let usage = gateway.usage("", 1).await;
        assert!(expected.contains(&usage["unconfirmed_tokens"].as_u64().unwrap()), "{events:?}: {usage}");
    }
}

#[tokio::test]
async fn input_that_was_reported_as_cached_is_not_charged_again_when_its_stream_breaks_off() {
    let provider = Provider::start().await;
    let yaml = format!("providers: {{p: {{preset: anthropic, base_url: '{}'}}}}", provider.url);
    let gateway = Setup::yaml(yaml + "\nroutes: [{model: '*', targets: [p]}]").start().await;
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 100_000, "output_tokens": 1});
    let delta =
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}});
    provider.always(
        Reply::stream().event(json!({"type": "message_start", "message": {"usage": usage}})).event(delta),
    );
    let text = json!({"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}});
    let messages = json!([{"role": "user", "content": [text]}]);

    let body = json!({"model": "claude-opus-4-6", "max_tokens": 101, "stream": true, "messages": messages});
    gateway.post("/messages", body).await;

    assert_eq!(gateway.usage("", 1).await["unconfirmed_cost_usd"], 0.0025);
}
