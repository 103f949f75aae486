//! Skips, budgets, compression and overflows across a translation.

use super::*;

#[tokio::test]
async fn a_target_that_cannot_express_a_request_is_skipped_with_its_reason() {
    let pair = Pair::start("claude, gpt", "").await;
    let asked = request(json!({"n": 2}));
    let reason = "claude/m: the Messages API cannot express `n` above 1";

    let served = pair.gateway.chat(&asked).await.ok();
    pair.gpt.always(Reply::error(500, "down"));
    let failed = pair.gateway.chat(&asked).await.refused(500, "down");

    assert_eq!([served.header("x-orkas-skipped"), failed.header("x-orkas-skipped")], [Some(reason); 2]);
    assert_eq!((served.number("x-orkas-attempts"), pair.claude.calls().len()), (1, 0));
    pair.gateway.logs(reason).await;
}

#[tokio::test]
async fn a_request_that_no_target_can_express_is_refused_with_the_cause() {
    let (claude, gpt) = (Pair::start("claude", "").await, Pair::start("gpt", "").await);
    let part = |part: Value| json!({"messages": [user(json!([part]))]});
    let prefill = json!({"messages": [user("Hi"), {"role": "assistant", "content": "{"}]});
    for (pair, path, fields, cause) in [
        (&claude, "/embeddings", json!({"input": "a"}), "a call to /embeddings"),
        (&claude, "/chat/completions", json!({"logprobs": true}), "`logprobs`"),
        (&claude, "/chat/completions", json!({"web_search_options": {}}), "`web_search_options`"),
        (&claude, "/chat/completions", json!({"response_format": {"type": "json_object"}}), "`json_object`"),
        (&claude, "/chat/completions", json!({"tools": "all"}), "`tools` that is not a list"),
        (&claude, "/chat/completions", part(json!({"type": "input_audio"})), "`input_audio`"),
        (&claude, "/chat/completions", part(json!({"type": "file", "file": {"file_id": "f"}})), "`file_id`"),
        (&claude, "/chat/completions", prefill.clone(), "does not end with"),
        (&gpt, "/messages", prefill, "last assistant message"),
        (&gpt, "/messages", json!({"tools": [{"type": "web_search_20250305"}]}), "`web_search_20250305`"),
        (&gpt, "/messages", json!({"inference_geo": "us"}), "`inference_geo`"),
        (&gpt, "/messages", part(json!({"type": "document", "source": {"type": "url"}})), "`url`"),
        (&gpt, "/messages", part(json!({"type": "my secret\r\nplan"})), "of type `my`"),
    ] {
        let answer = pair.gateway.post(path, request(fields)).await.refused(400, "unsupported_by_targets");
        assert!(answer.text().contains(cause), "{}", answer.text());
    }
    assert!(claude.claude.calls().is_empty() && gpt.gpt.calls().is_empty());
}

#[tokio::test]
async fn a_translated_request_that_is_refused_goes_on_to_the_next_target() {
    let pair = Pair::start("claude, gpt", "").await;
    pair.claude
        .always(Reply::json(400, anthropic_error("invalid_request_error", "tool_choice: not supported")));

    assert_eq!(pair.gateway.chat(chat::hello()).await.ok().said(), chat::GREETING);
}

#[tokio::test]
async fn a_budget_caps_the_limit_that_anthropic_requires() {
    let pair = Pair::start("claude/claude-haiku-4-5", "").await;
    let limit = || pair.claude.last_call().json()["max_tokens"].as_u64().unwrap();
    let under_budget =
        || pair.gateway.chat(chat::hello()).header("x-orkas-task", "t").header("x-orkas-task-budget", 250);

    pair.gateway.chat(chat::hello()).await.ok();
    assert_eq!(limit(), 64_000);
    under_budget().await.ok();
    assert!((200..250).contains(&limit()), "{}", limit());
    under_budget().await.refused(429, "insufficient_quota");
}

#[tokio::test]
async fn an_overflow_at_anthropic_is_compressed_and_keeps_each_call_with_its_result() {
    let pair = Pair::start("claude", "context: {}").await;
    let overflow =
        anthropic_error("invalid_request_error", "prompt is too long: 12000 tokens > 6000 maximum");
    pair.claude.script([Reply::json(400, overflow)]);

    assert_eq!(pair.gateway.chat(chat::agent_history(30)).await.ok().said(), "Hi.");

    let calls = pair.claude.calls();
    assert!(calls[1].body.len() < calls[0].body.len() * 2 / 3);
    let ids = |turn: &Value, field: &str| -> Vec<Value> {
        turn["content"].as_array().unwrap().iter().filter_map(|block| block.get(field).cloned()).collect()
    };
    for turns in calls[1].json()["messages"].as_array().unwrap().windows(2) {
        assert_ne!(turns[0]["role"], turns[1]["role"]);
        assert_eq!(ids(&turns[0], "id"), ids(&turns[1], "tool_use_id"));
    }
}

#[tokio::test]
async fn claude_can_summarize_for_a_chat_client() {
    let pair = Pair::start("gpt", "context: { budget: 4000, summarizer: claude/writer }").await;
    pair.claude.always(Reply::json(200, message(json!([text("Stock is fine.")]), "end_turn")));

    pair.gateway.chat(chat::agent_history(20)).await.ok();

    assert!(pair.gpt.last_call().json().to_string().contains("Stock is fine."));
}

#[tokio::test]
async fn a_messages_history_is_summarized_on_the_clients_key_and_then_translated() {
    let pair = Pair::start("gpt", "context: { budget: 2000, summarizer: gpt/writer }").await;
    pair.gpt.script([completion(json!({"content": "Stock is fine."}), "stop")]);
    let mut history = vec![user("Count the stock.")];
    for aisle in 0..40 {
        let notes =
            format!("Aisle {aisle} holds {} crates, and none of them is damaged. ", aisle * 7).repeat(10);
        history.extend([json!({"role": "assistant", "content": notes}), user("Go on.")]);
    }

    let answer = pair.messages(request(json!({"messages": history}))).await.ok();

    let calls = pair.gpt.calls();
    assert_eq!(calls[0].header("authorization"), Some("Bearer own-key"));
    assert!(calls[1].json().to_string().contains("Stock is fine."));
    assert!(answer.number("x-orkas-tokens-sent") <= 2000);
}

#[tokio::test]
async fn a_chat_clients_hour_long_cache_mark_is_reserved_at_its_price() {
    let pair = Pair::start("claude/claude-haiku-4-5", "").await;
    let limit = async |ttl: &str| {
        let marked = json!({
            "model": "m", "messages": [user("word ".repeat(5000))],
            "cache_control": {"type": "ephemeral", "ttl": ttl},
        });
        let call = pair.gateway.chat(marked).header("x-orkas-task", ttl);
        call.header("x-orkas-task-budget-usd", "0.05").await.ok();
        pair.claude.last_call().json()["max_tokens"].as_u64().unwrap()
    };

    // 5,000 tokens at $2 a million in place of $1.25 leave 750 fewer of output at $5.
    assert!(limit("1h").await + 750 <= limit("5m").await);
}
