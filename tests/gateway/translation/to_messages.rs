//! A chat client on an Anthropic target.

use super::*;

#[tokio::test]
async fn a_chat_request_arrives_whole_with_its_schemas_as_spelled() {
    let pair = Pair::start("claude/claude-haiku-4-5", "").await;
    let image = |url: &str| json!({"type": "image_url", "image_url": {"url": url}});
    let pdf = json!({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"}});
    let calls = [tool_call("call_0", "look", r#"{"z":1.50}"#), tool_call("fn.look:1", "look", "")];
    let result = |id: &str, content: &str| json!({"role": "tool", "tool_call_id": id, "content": content});
    let asked = request(json!({
        "messages": [
            {"role": "developer", "content": "Be brief."},
            user(json!([text("See"), image("data:image/png;base64,AAAA"), image("https://example.com/a.png"), pdf])),
            {"role": "assistant", "content": "", "tool_calls": calls},
            result("fn.look:1", ""), result("call_0", "one"),
            {"role": "assistant", "content": "Again.", "tool_calls": [calls[0]]},
            result("call_0", "two"), user("Go on"),
        ],
        "tools": [{"type": "function", "function": {"name": "look", "parameters": "SCHEMA", "strict": true}}],
        "tool_choice": {"type": "function", "function": {"name": "look"}}, "parallel_tool_calls": false,
        "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": "SCHEMA"}},
        "stop": "END", "temperature": 1.4, "seed": 3, "n": 1, "logprobs": false,
    }));

    let answer = pair.gateway.chat(with_schema(asked)).key("own-key").await.ok();

    let (sent, schema) = (pair.claude.last_call(), serde_json::from_str::<Value>(SCHEMA).unwrap());
    let source =
        |media_type: &str, data: &str| json!({"type": "base64", "media_type": media_type, "data": data});
    let result =
        |id: &str, said: &str| json!({"type": "tool_result", "tool_use_id": id, "content": [text(said)]});
    let look = |id: &str| tool_use(id, "look", serde_json::from_str(r#"{"z":1.50}"#).unwrap());
    let expected = json!({
        "model": "claude-haiku-4-5", "max_tokens": 4000, "temperature": 1, "stop_sequences": ["END"],
        "system": [text("Be brief.")],
        "messages": [
            user(json!([
                text("See"),
                {"type": "image", "source": source("image/png", "AAAA")},
                {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
                {"type": "document", "source": source("application/pdf", "JVBERi0x"), "title": "a.pdf"},
            ])),
            {"role": "assistant", "content": [look("call_0"), tool_use("call_renamed_1", "look", json!({}))]},
            user(json!([{"type": "tool_result", "tool_use_id": "call_renamed_1"}, result("call_0", "one")])),
            {"role": "assistant", "content": [text("Again."), look("call_renamed_2")]},
            user(json!([result("call_renamed_2", "two"), text("Go on")])),
        ],
        "tools": [{"name": "look", "input_schema": schema, "strict": true}],
        "tool_choice": {"type": "tool", "name": "look", "disable_parallel_tool_use": true},
        "output_config": {"format": {"type": "json_schema", "schema": schema}},
    });
    assert_eq!(sent.json(), expected);
    let body = String::from_utf8_lossy(&sent.body);
    assert_eq!((body.matches(SCHEMA).count(), body.matches(r#"{"z":1.50}"#).count()), (2, 2));
    assert_eq!((sent.head.uri.path(), sent.header("x-api-key")), ("/v1/messages", Some("own-key")));
    assert_eq!(answer.header("x-orkas-omitted"), Some("seed"));
}

#[tokio::test]
async fn each_generation_of_claude_gets_only_the_settings_that_it_takes() {
    let pair = Pair::start("claude", "").await;
    let (adaptive, budget) = (json!({"type": "adaptive"}), json!({"type": "enabled", "budget_tokens": 2000}));
    for (model, effort, expected, omitted) in [
        ("claude-haiku-4-5-20251001", Some("high"), json!([budget, null, null]), "temperature,top_p"),
        ("claude-sonnet-4-20250514", None, json!([null, null, 0.2]), "top_p"),
        ("claude-3-5-haiku", Some("high"), json!([null, null, 0.2]), "reasoning_effort,top_p"),
        ("claude-sonnet-4-6", Some("xhigh"), json!([adaptive, "high", null]), "temperature,top_p"),
        ("claude-opus-4-7", None, json!([null, null, null]), "temperature,top_p"),
        ("claude-opus-5-5", Some("none"), json!([null, "low", null]), "temperature,top_p"),
    ] {
        let asked =
            request(json!({"model": model, "reasoning_effort": effort, "temperature": 0.2, "top_p": 0.9}));
        let answer = pair.gateway.chat(asked).await.ok();
        let sent = pair.claude.last_call().json();
        assert_eq!(
            json!([sent["thinking"], sent["output_config"]["effort"], sent["temperature"]]),
            expected,
            "{model}"
        );
        assert_eq!(answer.header("x-orkas-omitted"), Some(omitted), "{model}");
    }
}

#[tokio::test]
async fn an_answer_keeps_its_thinking_calls_stop_reason_and_cache_usage() {
    let pair = Pair::start("claude", "").await;
    let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": "s"});
    let content =
        json!([thinking, text("One "), text("moment."), tool_use("toolu_1", "look", json!({"z": 1}))]);
    for (stop, finish) in [
        ("tool_use", "tool_calls"),
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("refusal", "content_filter"),
    ] {
        pair.claude.always(Reply::json(200, message(content.clone(), stop)));
        let answer = pair.gateway.chat(chat::hello()).await.ok().json();

        let said = json!({
            "role": "assistant", "content": "One moment.", "reasoning_content": "Hm.",
            "tool_calls": [tool_call("toolu_1", "look", r#"{"z":1}"#)],
        });
        assert_eq!(answer["choices"], json!([{"index": 0, "message": said, "finish_reason": finish}]));
        let details = json!({"cached_tokens": 200, "cache_write_tokens": 30});
        assert_eq!(answer["usage"], chat::with(chat::usage(240, 7), "prompt_tokens_details", details));
    }
    assert_eq!(pair.gateway.usage("", 4).await["cache_write_tokens"], 4 * 30);
}

#[tokio::test]
async fn an_answer_that_cannot_be_translated_is_an_error_and_is_billed() {
    let pair = Pair::start("claude", "").await;
    pair.claude.always(Reply::json(200, message(json!([text("{")]), "schema_enforcement_failed")));

    let answer = pair.gateway.chat(chat::hello()).await.refused(502, "upstream_unavailable");

    assert!(answer.text().contains("schema_enforcement_failed"));
    assert_eq!(pair.gateway.usage("", 1).await["input_tokens"], 240);
}

#[tokio::test]
async fn a_stream_that_fails_ends_in_an_error_and_never_in_done() {
    let pair = Pair::start("claude", "").await;
    let unknown = json!({"type": "content_block_start", "index": 1, "content_block": {"type": "hologram"}});
    for (reply, cause) in [
        (anthropic_stream([anthropic_error("overloaded_error", "Overloaded")]), "Overloaded"),
        (anthropic_stream([]), "ended before the answer did"),
        (anthropic_stream([unknown, json!({"type": "message_stop"})]), "hologram"),
    ] {
        pair.claude.always(reply);
        let answer = pair.gateway.chat(chat::streamed(chat::hello())).await.ok();
        let last = answer.events().pop().unwrap();
        assert!(last["error"]["message"].as_str().unwrap().contains(cause), "{last}");
        assert_eq!((answer.said().as_str(), answer.text().contains("[DONE]")), ("Hi", false));
    }
}

#[tokio::test]
async fn a_translated_request_names_the_version_that_it_was_written_for() {
    let pair = Pair::start("claude", "").await;

    pair.gateway.chat(chat::hello()).header("anthropic-version", "2026-10-21").await.ok();

    assert_eq!(pair.claude.last_call().header("anthropic-version"), Some("2023-06-01"));
}
