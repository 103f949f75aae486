//! What a call holds: input that cannot be foreseen, lowered output limits, and caps on a client's conversations.

use super::budgets::{costing, spending};
use crate::harness::chat::{self, hello};
use crate::harness::*;

async fn in_front_of(provider: &Provider, api: &str, terms: &str) -> Gateway {
    let yaml = format!(
        "providers: {{p: {{base_url: '{}', api: {api}}}}}
routes: [{{model: '*', targets: [p], retry: {{max: 0}}}}]
models: {{small: {{window: 8000}}}}
keys: [{{name: ann, key: k-ann, {terms}}}]",
        provider.url
    );
    Setup::yaml(yaml).start().await
}

/// Sends ten copies of `request` at once, and returns how many the provider got.
async fn admitted(
    gateway: &Gateway,
    provider: &Provider,
    path: &str,
    request: &Value,
    reply: Reply,
) -> usize {
    let (gate, before) = (Gate::default(), provider.calls().len());
    provider.always(reply.after(&gate));
    let calls: Vec<_> = (0..10).map(|_| gateway.post(path, request).key("k-ann").spawn()).collect();
    let sent = || provider.calls().len() - before;
    eventually("every call is sent or refused", async || {
        sent() + calls.iter().filter(|call| call.is_finished()).count() == calls.len()
    })
    .await;
    gate.open();
    gateway.usage("", provider.calls().len() as u64).await;
    sent()
}

fn invalid(message: &str) -> Reply {
    Reply::json(400, json!({"error": {"message": message, "type": "invalid_request_error"}}))
}

#[tokio::test]
async fn a_call_with_unforeseen_input_runs_alone_until_its_kind_is_known_and_cheap_calls_leave_a_floor() {
    let part = |part| chat::with(costing(100), "messages", json!([{"role": "user", "content": [part]}]));
    let used = |input| Reply::json(200, chat::completion("done", chat::usage(input, 10)));
    for (request, expected) in [
        (chat::with(costing(100), "web_search_options", json!({})), [1, 3, 3]),
        (part(json!({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}})), [1, 10, 10]),
        (part(json!({"type": "file", "file": {"file_data": "https://example.com/a.pdf"}})), [1, 10, 10]),
    ] {
        let provider = Provider::start().await;
        let gateway = in_front_of(&provider, "openai", "budget: {tokens: 120000}").await;
        for expected in expected {
            let sent = admitted(&gateway, &provider, "/chat/completions", &request, used(2000)).await;
            assert_eq!(sent, expected, "{request}");
        }
    }
}

#[tokio::test]
async fn sub_agents_that_ask_for_128000_tokens_run_at_once_with_valid_thinking() {
    let provider = Provider::start().await;
    let gateway = in_front_of(&provider, "anthropic", "budget: {usd: 4}").await;
    let request = json!({
        "model": "claude-opus-4-6", "max_tokens": 128_000, "messages": hello()["messages"],
        "thinking": {"type": "enabled", "budget_tokens": 127_999},
    });
    let reply = json!({"type": "message", "content": [], "usage": {"input_tokens": 9, "output_tokens": 9}});

    assert_eq!(admitted(&gateway, &provider, "/messages", &request, Reply::json(200, reply)).await, 10);

    let mut total = 0;
    for sent in provider.calls().iter().map(|call| call.json()) {
        let [limit, thinking] =
            [&sent["max_tokens"], &sent["thinking"]["budget_tokens"]].map(|it| it.as_u64().unwrap());
        assert!(limit >= 4096 && (1024..=limit / 4 * 3).contains(&thinking), "{sent}");
        total += limit;
    }
    // At $25 a million.
    assert!(total <= 160_000);
}

#[tokio::test]
async fn a_provider_with_no_preset_gets_the_limit_in_a_field_that_it_reads() {
    let provider = Provider::start().await;
    let gateway = in_front_of(&provider, "openai", "budget: {tokens: 2000}").await;
    provider.answer_with(|call| match call.json() {
        sent if sent["model"] != "qwen3" && sent.get("max_tokens").is_some() => {
            invalid("'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
        }
        _ => spending(20),
    });
    for (model, field, attempts) in [
        ("qwen3", "max_tokens", 1),
        ("gpt-5", "max_completion_tokens", 1),
        ("our-o3", "max_completion_tokens", 2),
    ] {
        for request in [hello(), chat::with(hello(), "max_completion_tokens", 50_000)] {
            let answer = gateway.chat(chat::with(request, "model", model)).key("k-ann").await.ok();
            assert_eq!(answer.number("x-orkas-attempts"), attempts, "{model}");
            assert!(provider.last_call().json()[field].as_u64().unwrap() < 2000, "{model}");
        }
    }
}

#[tokio::test]
async fn a_limit_fits_the_window_whether_the_catalogue_or_only_the_provider_knows_it() {
    let provider = Provider::start().await;
    let gateway = in_front_of(&provider, "openai", "budget: {tokens: 100000}").await;
    for wording in [
        "This model's maximum context length is 8000 tokens. However, you requested SUM tokens (30 in the messages, LIMIT in the completion).",
        "'max_tokens' or 'max_completion_tokens' is too large: LIMIT. This model's maximum context length is 8000 tokens and your request has 30 input tokens",
        "This model's maximum context length is 8000 tokens. However, you requested LIMIT output tokens and your prompt contains at least 1 input tokens",
        "max_tokens=LIMIT cannot be greater than max_model_len=max_total_tokens=8000.",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 7900]",
    ] {
        provider.answer_with(move |call| match call.json()["max_tokens"].as_u64().unwrap() {
            ..=7970 => spending(20),
            limit => invalid(
                &wording.replace("LIMIT", &limit.to_string()).replace("SUM", &(limit + 30).to_string()),
            ),
        });
        for (model, attempts) in [("small", 1), ("unlisted", 2)] {
            for request in [hello(), chat::with(hello(), "max_tokens", 32_000)] {
                let answer = gateway.chat(chat::with(request, "model", model)).key("k-ann").await.ok();
                assert_eq!(answer.number("x-orkas-attempts"), attempts, "{model}: {wording}");
                assert!(provider.last_call().json()["max_tokens"].as_u64() > Some(7800));
            }
        }
    }
}

#[tokio::test]
async fn a_key_caps_each_conversation_of_a_coding_agent() {
    let provider = Provider::start().await;
    let gateway = in_front_of(&provider, "openai", "task_budget: {tokens: 110}").await;
    provider.always(spending(100));
    let issued = gateway.run("keys create bob --task-budget 110tokens").await.printed();
    let user = |id: &str| chat::with(costing(100), "metadata", json!({"user_id": id}));
    for key in ["k-ann", &issued] {
        for (task, header, body) in [
            ("a", "x-claude-code-session-id", costing(100)),
            ("b", "session-id", costing(100)),
            ("c", "x-other", user(r#"{"device_id":"d","session_id":"c"}"#)),
            ("d", "x-other", user("user_1f_account__session_d")),
        ] {
            let call = || gateway.chat(&body).key(key).header(header, task);
            call().await.ok();
            let refused = call().header("x-orkas-task-budget", 9000).await.refused(429, "insufficient_quota");
            assert!(refused.text().contains(&format!(r#"task \"{task}\""#)), "{}", refused.text());
        }
    }

    gateway.run("keys update bob --task-budget 300tokens").await.printed();
    let resumed = || gateway.chat(costing(100)).key(&issued).header("session-id", "b");
    eventually("the gateway has read the higher cap", async || resumed().await.status == 200).await;
    assert!(gateway.run("keys list").await.printed().contains("300 tokens/task"));
}
