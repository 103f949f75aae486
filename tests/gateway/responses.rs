//! `/v1/responses` is relayed, compressed, budgeted and failed over like a chat completion.

use crate::harness::chat::with;
use crate::harness::responses::*;
use crate::harness::*;

fn failing(code: &str) -> Reply {
    let failed = json!({"id": "resp_x", "status": "failed", "error": {"code": code, "message": "mock"}});
    announced("resp_x").send(event("response.failed", "response", failed))
}

#[tokio::test]
async fn a_stream_is_relayed_byte_for_byte_and_billed() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    let events = [
        event("response.created", "response", running("resp_1")),
        event("response.output_text.delta", "delta", json!("Hello there")),
        event("response.completed", "response", greeting("1")),
    ];
    provider.always(events.iter().cloned().fold(Reply::stream(), Reply::send));
    let body = r#"{ "stream":true, "input":"Hello", "temperature":1.0, "model":"gpt-4o" }"#;

    let answer = gateway.post("/responses", body).await.ok();

    assert_eq!((answer.text(), provider.last_call().body), (events.concat(), body.into()));
    assert_eq!(answer.number("x-orkas-tokens-in"), 8);
    let usage = gateway.usage("", 1).await;
    assert_eq!([&usage["input_tokens"], &usage["output_tokens"]], [20, 5]);
}

#[tokio::test]
async fn a_response_that_fails_before_its_output_is_failed_over_unless_the_input_is_to_blame() {
    let (first, spare) = (Provider::start().await, Provider::start().await);
    let gateway = Setup::to(&[&first, &spare]).route("retry: {max: 0}").start().await;
    first.script([failing("server_error"), failing("invalid_prompt")]);
    spare.always(streamed(&greeting("2")));
    let call = || gateway.post("/responses", with(ask("Hi"), "stream", true));

    let answer = call().await.ok();
    assert_eq!(answer.events()[0]["response"]["id"], "resp_2");
    assert!(!answer.text().contains("resp_x"));

    call().await.refused(400, "invalid_prompt");
    assert_eq!(spare.calls().len(), 1);
}

#[tokio::test]
async fn compression_keeps_calls_with_outputs_and_reasoning_with_what_it_precedes() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    provider.always(Reply::json(200, greeting("1")));
    let compaction = json!({"type": "compaction", "encrypted_content": "earlier"});
    let mut items = vec![json!({"role": "user", "content": "Fix the build."}), compaction.clone()];
    for turn in 0..40 {
        let (f, c) = (format!("f{turn}"), format!("c{turn}"));
        let log: String = (0..60).map(|line| format!("unit {turn}.{line} was compiled\n")).collect();
        items.extend([
            json!({"type": "reasoning", "summary": [], "encrypted_content": f}),
            json!({"type": "function_call", "call_id": f, "name": "build", "arguments": "{}"}),
            json!({"type": "custom_tool_call", "call_id": c, "name": "patch", "input": log}),
            json!({"type": "function_call_output", "call_id": f, "output": log}),
            json!({"type": "custom_tool_call_output", "call_id": c, "output": [{"type": "input_text", "text": log}]}),
        ]);
    }

    for budget in [3_000, 7_000, 20_000] {
        let call = gateway.post("/responses", ask(items.clone())).header("x-orkas-context-budget", budget);
        assert!(call.await.ok().number("x-orkas-tokens-sent") <= budget);

        let sent = provider.last_call().json()["input"].as_array().unwrap().clone();
        assert_eq!(sent[..2], items[..2]);
        let kept: Vec<_> = sent[2..].iter().filter(|item| item["role"].is_null()).collect();
        assert!(!kept.is_empty() && kept.len() % 5 == 0);
        for (kept, original) in kept.iter().rev().zip(items.iter().rev()) {
            for field in ["type", "call_id", "encrypted_content"] {
                assert_eq!(kept[field], original[field]);
            }
        }
    }

    let follow_up = with(ask(items), "previous_response_id", "resp_1");
    gateway.post("/responses", &follow_up).header("x-orkas-context-budget", 3_000).await.ok();
    assert_eq!(provider.last_call().json(), follow_up);
}

#[tokio::test]
async fn a_budget_caps_the_output_and_covers_the_history_that_the_provider_holds() {
    let provider = Provider::start().await;
    let gateway =
        Setup::to(&[&provider]).with("keys: [{name: ann, key: k, budget: {tokens: 1000}}]").start().await;
    provider
        .script([[300, 50], [358, 42]].map(|used| Reply::json(200, completed("resp_1", json!([]), used))));
    let follow_up =
        || gateway.post("/responses", with(ask("Hello"), "previous_response_id", "resp_1")).key("k");

    gateway.post("/responses", ask("Hello")).key("k").await.ok();
    let cap = || provider.last_call().json()["max_output_tokens"].as_u64().unwrap();
    assert!((1..=992).contains(&cap()));
    follow_up().await.ok();
    assert!((1..=1000 - 350 - 358).contains(&cap()));
    follow_up().await.refused(429, "insufficient_quota");
}

#[tokio::test]
async fn a_background_response_holds_its_reservation_until_it_is_billed() {
    let (provider, done) = (Provider::start().await, Gate::default());
    let gateway =
        Setup::to(&[&provider]).with("keys: [{name: ann, key: k, budget: {tokens: 1000}}]").start().await;
    provider.script([Reply::json(200, running("resp_1")), Reply::json(200, running("resp_1"))]);
    provider.always(Reply::json(200, completed("resp_1", json!([]), [8, 400])).after(&done));
    let body = with(with(ask("Hello"), "background", true), "max_output_tokens", 900);

    gateway.post("/responses", &body).key("k").await.ok();
    gateway.post("/responses", &body).key("k").await.refused(429, "rate_limit_exceeded");
    done.open();

    eventually("it is billed", async || gateway.usage("", 0).await["output_tokens"] == 400).await;
    assert_eq!(provider.last_call().head.uri.path(), "/v1/responses/resp_1");
}

#[tokio::test]
async fn a_background_stream_is_billed_in_full_after_a_hang_up() {
    let provider = Provider::start().await;
    let gateway = Setup::to(&[&provider]).start().await;
    provider.script([announced("resp_1").stall()]);
    provider.always(Reply::json(200, completed("resp_1", json!([]), [8, 400])));

    let body = with(with(ask("Hello"), "background", true), "stream", true);
    gateway.post("/responses", body).open().await.read_until("resp_1").await;

    let usage = gateway.usage("", 1).await;
    assert_eq!([&usage["requests"], &usage["output_tokens"]], [1, 400]);
}

#[tokio::test]
async fn an_async_call_is_kept_until_its_output_and_may_then_go() {
    let provider = Provider::start().await;
    provider.always(Reply::json(200, completed("resp_1", json!([]), [8, 2])));
    let gateway = Setup::to(&[&provider]).start().await;
    let mut items = vec![json!({"role": "user", "content": "Build it."})];
    for step in 0..24 {
        let call =
            |id: &str| json!({"type": "function_call", "call_id": id, "name": "run", "arguments": "{}"});
        let output = |id: &str| {
            let log = format!("line {step} of the log\n").repeat(100);
            json!({"type": "function_call_output", "call_id": id, "output": log})
        };
        let id = format!("call_{step}");
        items.extend((step == 1).then(|| with(call("slow"), "async", true)));
        items.extend([call(&id), output(&id)]);
        items.extend((step == 10).then(|| output("slow")));

        gateway.post("/responses", ask(items.clone())).header("x-orkas-context-budget", 3_000).await.ok();

        let sent = provider.last_call().json();
        let slow = sent["input"].as_array().unwrap().iter().filter(|item| item["call_id"] == "slow").count();
        let allowed: &[usize] = match step {
            0 | 23 => &[0],
            1..10 => &[1],
            10 => &[2],
            _ => &[0, 2],
        };
        assert!(allowed.contains(&slow), "step {step}: {slow}");
    }
}
