//! A shadow measures a candidate, and the client notices nothing.

use tempfile::TempDir;

use super::canary::{status, with_rollout};
use crate::harness::chat::{self, hello};
use crate::harness::*;

const TO_NEW: &str = "targets: [new/gpt-4o-mini], share: 1, budget: {tokens: 10000000}";

fn shadowed(old: &Provider, new: &Provider, shadow: &str) -> Setup {
    Setup::yaml(with_rollout(old, new, "shadow", shadow))
}

/// The report, once the count at `pointer` is reached.
async fn report(gateway: &Gateway, pointer: &str, count: u64) -> Value {
    let mut report = Value::Null;
    eventually(&format!("{pointer} is {count}"), async || {
        report = status(gateway).await;
        report.pointer(pointer).and_then(Value::as_u64) >= Some(count)
    })
    .await;
    report
}

fn calling(name: &str, arguments: &str) -> Reply {
    let piece = |function| chat::delta(json!({"tool_calls": [{"index": 0, "function": function}]}));
    let reply = Reply::stream().event(piece(json!({"name": name, "arguments": &arguments[..3]})));
    reply
        .event(piece(json!({"arguments": &arguments[3..]})))
        .event(chat::finish("tool_calls"))
        .event("[DONE]")
}

#[tokio::test]
async fn pairs_are_compared_and_billed_to_the_shadow_alone() {
    let (old, new) = (Provider::start().await, Provider::start().await);
    let keys = "keys: [{name: ann, key: k, limits: {requests_per_minute: 2}}]";
    let gateway = shadowed(&old, &new, TO_NEW).with(keys).start().await;
    new.script([
        Reply::json(200, chat::completion("Hi", chat::usage(1000, 100))),
        Reply::error(500, "broken"),
    ]);

    for pairs in 1..=2 {
        let call =
            gateway.chat(hello()).key("k").header("x-orkas-task", "job").header("idempotency-key", "1");
        assert_eq!(call.await.ok().header("x-orkas-target"), Some("old/gpt-4o"));
        report(&gateway, "/candidate/calls", pairs).await;
    }
    gateway.chat(hello()).key("k").await.refused(429, "rate_limit_exceeded");

    let report = report(&gateway, "/candidate/calls", 2).await;
    let figures =
        |side| json!(["errors", "input_tokens", "output_tokens", "cost_usd"].map(|it| &report[side][it]));
    assert_eq!(figures("baseline"), json!([0, 21, 8, 0.0001325]));
    assert_eq!(figures("candidate"), json!([1, 1000, 100, 0.00021]));
    assert_eq!(new.calls().len(), 2);
    assert!(new.last_call().header("idempotency-key").unwrap().starts_with("orkas-retry-"));
    assert_eq!(new.last_call().json(), chat::with(hello(), "model", "gpt-4o-mini"));
    assert_eq!(gateway.usage("?task=job", 2).await["input_tokens"], 2 * chat::INPUT_TOKENS);
    assert_eq!(gateway.usage("?key=shadow:gpt-4o", 2).await["input_tokens"], 1000);

    let table = gateway.run("rollouts").await.printed();
    assert!(table.starts_with("shadow of gpt-4o: mirroring at 100%") && table.contains("0.00021"), "{table}");
    gateway.run("rollouts reset gpt-4o").await.printed();
    assert_eq!(gateway.admin("/rollouts").await.json()["rollouts"][0]["candidate"]["calls"], 0);
}

#[tokio::test]
async fn streamed_tool_calls_are_compared_by_what_they_mean() {
    let (old, new) = (Provider::start().await, Provider::start().await);
    let gateway = shadowed(&old, &new, TO_NEW).start().await;
    old.always(calling("add", r#"{"a":1,"b":2}"#));
    let (same, other) = (r#"{ "b": 2, "a": 1 }"#, r#"{"a":3}"#);
    new.script([calling("add", same), calling("add", other), calling("sub", same)]);

    let tools = json!([{"type": "function", "function": {"name": "add"}}]);
    for _ in 0..4 {
        gateway.chat(chat::streamed(chat::with(hello(), "tools", tools.clone()))).await.ok();
    }

    let expected = json!({"same": 1, "other_arguments": 1, "other_tools": 2, "none": 0});
    assert_eq!(report(&gateway, "/candidate/calls", 4).await["tool_calls"], expected);
}

#[tokio::test]
async fn a_candidate_that_hangs_delays_no_one_and_is_billed_at_a_stop() {
    let (old, new, data) = (Provider::start().await, Provider::start().await, TempDir::new().unwrap());
    let setup =
        || shadowed(&old, &new, &format!("{TO_NEW}, concurrent: 2")).flag("--data", data.path().display());
    let gateway = setup().start().await;
    new.always(Reply::silence());

    for _ in 0..5 {
        gateway.chat(hello()).await.ok();
    }
    new.has_had_calls(2).await;
    gateway.stop().await;

    let gateway = setup().start().await;
    assert_eq!(report(&gateway, "/skipped/busy", 3).await["skipped"], json!({"busy": 3}));
    assert_eq!(gateway.usage("?key=shadow:gpt-4o", 2).await["input_tokens"], 16);
}

#[tokio::test]
async fn mirroring_stops_at_its_budget_and_never_repeats_a_side_effect() {
    let (old, new) = (Provider::start().await, Provider::start().await);
    let gateway = shadowed(&old, &new, "targets: [new], share: 1, budget: {tokens: 50}").start().await;
    let short = || chat::with(hello(), "max_tokens", 20);

    gateway.chat(chat::with(short(), "tools", json!([{"type": "mcp", "server_label": "mail"}]))).await.ok();
    gateway.chat(short()).await.ok();
    report(&gateway, "/candidate/calls", 1).await;
    gateway.chat(short()).await.ok();

    let report = report(&gateway, "/skipped/insufficient_quota", 1).await;
    assert_eq!(report["skipped"], json!({"insufficient_quota": 1, "side_effects": 1}));
    assert_eq!(new.calls().len(), 1);
}

#[tokio::test]
async fn a_policy_is_tried_on_the_same_target_without_opening_its_breaker() {
    let provider = Provider::start().await;
    let shadow = "context: {budget: 1500}, share: 1, budget: {tokens: 10000000}";
    let gateway = shadowed(&provider, &provider, shadow).route("breaker: {failures: 1}").start().await;
    let history = chat::agent_history(12);
    let whole = history.to_string().len();
    provider.answer_with(move |call| match call.body.len() < whole / 2 {
        true => Reply::error(500, "broken"),
        false => chat::healthy(call),
    });

    for pairs in 1..=2 {
        assert_eq!(gateway.chat(&history).await.ok().header("x-orkas-compression"), None);
        assert_eq!(report(&gateway, "/candidate/calls", pairs).await["candidate"]["errors"], pairs);
    }
}

#[tokio::test]
async fn a_copy_never_carries_the_clients_credential() {
    let (old, new) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::yaml(format!(
        "providers: {{old: {{base_url: '{}'}}, new: {{base_url: '{}'}}}}\n\
         routes: [{{model: gpt-4o, targets: [old], shadow: {{{TO_NEW}}}}}]",
        old.url, new.url
    ));
    let gateway = gateway.start().await;

    gateway.chat(hello()).key("sk-mine").header("openai-organization", "org-mine").await.ok();

    report(&gateway, "/candidate/calls", 1).await;
    assert_eq!(old.last_call().header("authorization"), Some("Bearer sk-mine"));
    let copy = new.last_call();
    assert_eq!((copy.header("authorization"), copy.header("openai-organization")), (None, None));
    assert!(gateway.run("check").await.printed().contains("shadow -> new/gpt-4o-mini (no `api_key`"));
}
