//! A Messages client on an OpenAI-compatible target.

use super::*;

fn result(id: &str, content: impl Into<Value>) -> Value {
    json!({"type": "tool_result", "tool_use_id": id, "content": content.into()})
}

#[tokio::test]
async fn a_coding_agents_request_arrives_whole_and_what_is_left_out_is_named() {
    let pair = Pair::start("gpt/gpt-4o", "").await;
    let source = |media_type: &str| json!({"type": "base64", "media_type": media_type, "data": "AAAA"});
    let thinking = json!({"type": "thinking", "thinking": "Hm.", "signature": "anthropics"});
    let asked = request(json!({
        "max_tokens": 32_000, "metadata": {"user_id": "u"}, "stop_sequences": ["END"], "temperature": 1,
        "thinking": {"type": "enabled", "budget_tokens": 31_999},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "system": [
            text("x-anthropic-billing-header: cch=1;"), text("You code."),
            chat::with(text("Be brief."), "cache_control", json!({"type": "ephemeral"})),
        ],
        "messages": [
            user(json!([{"type": "document", "source": source("application/pdf")}, text("Read")])),
            {"role": "assistant", "content": [thinking, tool_use("a", "look", json!({"z": 1})), tool_use("b", "look", json!({}))]},
            user(json!([
                chat::with(result("a", "No file."), "is_error", true),
                result("b", json!([{"type": "image", "source": source("image/png")}])),
                text("Go on"),
            ])),
        ],
        "tools": [{"name": "look", "description": "Looks.", "input_schema": "SCHEMA", "strict": true}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": true},
        "output_config": {"format": {"type": "json_schema", "schema": "SCHEMA"}},
    }));

    let answer = pair.messages(with_schema(asked)).await.ok();

    let (sent, schema) = (pair.gpt.last_call(), serde_json::from_str::<Value>(SCHEMA).unwrap());
    let file = json!({"filename": "document.pdf", "file_data": "data:application/pdf;base64,AAAA"});
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let function = json!({"name": "look", "description": "Looks.", "parameters": schema, "strict": true});
    let expected = json!({
        "model": "gpt-4o", "max_tokens": 16_384, "stop": ["END"], "temperature": 1,
        "messages": [
            {"role": "system", "content": "You code.\n\nBe brief."},
            user(json!([{"type": "file", "file": file}, text("Read")])),
            {"role": "assistant", "content": null, "tool_calls": [tool_call("a", "look", r#"{"z":1}"#), tool_call("b", "look", "{}")]},
            {"role": "tool", "tool_call_id": "a", "content": "Error: No file."},
            {"role": "tool", "tool_call_id": "b", "content": "[Attachments follow.]"},
            user(json!([text("Attached to the result of this tool call:"), text("b"), image, text("Go on")])),
        ],
        "tools": [{"type": "function", "function": function}],
        "tool_choice": "required", "parallel_tool_calls": false,
        "response_format": {"type": "json_schema", "json_schema": {"name": "output", "schema": schema, "strict": true}},
    });
    assert_eq!(sent.json(), expected);
    assert_eq!(String::from_utf8_lossy(&sent.body).matches(SCHEMA).count(), 2);
    assert_eq!(sent.head.uri, "/v1/chat/completions");
    assert_eq!(sent.header("authorization"), Some("Bearer own-key"));
    let omitted =
        "cache_control,context_management,metadata,thinking,thinking_blocks,x-anthropic-billing-header";
    assert_eq!(answer.header("x-orkas-omitted"), Some(omitted));
}

#[tokio::test]
async fn each_model_gets_only_the_settings_that_it_takes() {
    let pair = Pair::start("gpt", "").await;
    let optional = json!({"type": "object", "properties": {"a": {}}, "additionalProperties": false});
    for (model, expected, omitted) in [
        ("gpt-5-mini", json!(["high", null]), "strict,temperature"),
        ("o3", json!(["high", null]), "strict,temperature"),
        ("gpt-5.4", json!(["none", null]), "effort,strict,temperature,thinking"),
        ("openai/gpt-oss-120b", json!(["high", 0.2]), "strict"),
        ("llama3", json!([null, 0.2]), "effort,strict,thinking"),
    ] {
        let asked = request(json!({
            "model": model, "thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}, "temperature": 0.2,
            "tools": [{"name": "look", "input_schema": optional, "strict": true}],
        }));
        let answer = pair.messages(asked).await.ok();
        let sent = pair.gpt.last_call().json();
        assert_eq!(json!([sent["reasoning_effort"], sent["temperature"]]), expected, "{model}");
        assert_eq!(answer.header("x-orkas-omitted"), Some(omitted), "{model}");
    }
}

#[tokio::test]
async fn an_answer_keeps_its_calls_stop_reason_and_cache_usage() {
    let pair = Pair::start("gpt", "").await;
    let call =
        |arguments| json!({"content": "Hi", "tool_calls": [tool_call("call_12345", "look", arguments)]});
    for (said, finish, content, stop) in [
        (
            call(r#"{"z":1}"#),
            "stop",
            json!([text("Hi"), tool_use("call_12345", "look", json!({"z": 1}))]),
            "tool_use",
        ),
        (call(r#"{"z":"#), "length", json!([text("Hi")]), "max_tokens"),
        (json!({"content": null, "refusal": "No."}), "stop", json!([text("No.")]), "refusal"),
        (json!({"content": "Hi", "reasoning": "Unasked."}), "stop", json!([text("Hi")]), "end_turn"),
    ] {
        pair.gpt.always(completion(said, finish));
        let answer = pair.messages(request(json!({}))).await.ok().json();
        assert_eq!((&answer["content"], &answer["stop_reason"]), (&content, &json!(stop)));
        let usage = json!({"input_tokens": 40, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 200, "output_tokens": 7});
        assert_eq!(answer["usage"], usage);
    }
    pair.gpt.always(completion(call("not json"), "tool_calls"));
    assert_eq!(pair.messages(request(json!({}))).await.status, 502);
}

#[tokio::test]
async fn another_vendors_reasoning_goes_back_to_it_and_never_to_anthropic() {
    let pair = Pair::start("claude, gpt", "").await;
    pair.claude.script([Reply::error(529, "overloaded"), Reply::error(529, "overloaded")]);
    let said =
        json!({"reasoning_content": "Hm.", "tool_calls": [tool_call("functions.look:0", "look", "{}")]});
    pair.gpt.script([completion(said, "tool_calls")]);
    let first = request(json!({"tools": [{"name": "look", "input_schema": {"type": "object"}}]}));
    let content = pair.messages(&first).await.ok().json()["content"].take();
    let id = content[1]["id"].as_str().unwrap();
    let history =
        json!([user("Hello"), {"role": "assistant", "content": content}, user(json!([result(id, "ok")]))]);
    let second = chat::with(first, "messages", history);

    pair.messages(&second).await.ok();
    pair.messages(&second).await.ok();

    assert!(id.starts_with("toolu_"));
    assert_eq!(pair.gpt.last_call().json()["messages"][1]["reasoning_content"], "Hm.");
    let mut signed_only = second.clone();
    signed_only["messages"][1]["content"].as_array_mut().unwrap().remove(0);
    assert_eq!((pair.claude.calls().len(), pair.claude.last_call().json()), (3, signed_only.clone()));
    pair.gateway.post("/messages/count_tokens", second).await.ok();
    assert_eq!((pair.claude.calls().len(), pair.claude.last_call().json()), (4, signed_only));
}

#[tokio::test]
async fn parallel_calls_become_blocks_in_turn_however_a_vendor_numbers_them() {
    let pair = Pair::start("gpt", "").await;
    let open = |index: Value, name: &str, text| chat::with(tool_call(name, name, text), "index", index);
    let more = |index: Value, text: &str| json!({"index": index, "function": {"arguments": text}});
    let (zero, one, none) = (|| json!(0), || json!(1), || Value::Null);
    for calls in [
        [open(zero(), "a", "["), open(one(), "b", "["), more(one(), "2]"), more(zero(), "1]")],
        [open(zero(), "a", "["), more(zero(), "1]"), open(zero(), "b", "["), more(zero(), "2]")],
        [open(none(), "a", "["), more(none(), "1]"), open(none(), "b", "["), more(none(), "2]")],
        [open(zero(), "a", "["), open(zero(), "a", "1]"), open(one(), "b", "[2]"), more(zero(), "")],
    ] {
        pair.gpt.always(
            calls.map(call_delta).into_iter().fold(Reply::stream(), Reply::event).event(chat::finish("stop")),
        );
        let events = pair.messages(request(json!({"stream": true}))).await.ok().events();

        let told = |event: &Value| match event["type"].as_str().unwrap() {
            "content_block_start" => {
                format!("<{}{}", event["index"], event["content_block"]["name"].as_str().unwrap())
            }
            "content_block_delta" => event["delta"]["partial_json"].as_str().unwrap().to_owned(),
            "content_block_stop" => format!("{}>", event["index"]),
            "message_delta" => event["delta"]["stop_reason"].as_str().unwrap().to_owned(),
            _ => "|".to_owned(),
        };
        assert_eq!(events.iter().map(told).collect::<String>(), "|<0a[1]0><1b[2]1>tool_use|");
    }
}

#[tokio::test]
async fn text_and_arguments_reach_the_client_while_the_provider_still_writes() {
    let (pair, gate) = (Pair::start("gpt", "").await, Gate::default());
    let call = |index: u8, text| call_delta(chat::with(tool_call("", "look", text), "index", index));
    let opening = Reply::stream().event(chat::words("Hi")).event(call(0, "{}")).event(call(1, r#"{"early"#));
    pair.gpt.always(opening.wait(&gate).event(json!({"error": {"message": "It broke."}})));

    let mut arriving = pair.messages(request(json!({"stream": true}))).open().await;
    arriving.read_until("early").await;
    gate.open();

    let answer = arriving.finish().await;
    assert_eq!(answer.events().pop(), Some(anthropic_error("api_error", "It broke.")));
    assert!(answer.text().contains("event: error\n") && !answer.text().contains("message_stop"));
}

#[tokio::test]
async fn a_stream_that_breaks_off_never_passes_for_a_whole_turn() {
    let pair = Pair::start("gpt", "").await;
    for (arguments, finish, last_event) in [
        (r#"{"path":"/tm"#, "tool_calls", "error"),
        ("{}", "insufficient_system_resource", "error"),
        (r#"{"path":"/tm"#, "length", "message_stop"),
        ("", "tool_calls", "message_stop"),
    ] {
        let call = call_delta(chat::with(tool_call("call_12345", "remove", arguments), "index", 0));
        pair.gpt.always(Reply::stream().event(call).event(chat::finish(finish)).event("[DONE]"));

        let events = pair.messages(request(json!({"stream": true}))).await.ok().events();

        assert_eq!(events.last().unwrap()["type"], last_event, "{arguments} {finish}");
    }
}

#[tokio::test]
async fn a_results_status_is_translated_unless_the_call_still_runs() {
    let pair = Pair::start("gpt", "").await;
    let having = |status: &str| {
        let call = json!({"role": "assistant", "content": [tool_use("a", "look", json!({}))]});
        let results = user(json!([chat::with(result("a", "Gone."), "status", status)]));
        pair.messages(request(json!({"messages": [user("Hello"), call, results]})))
    };

    for (status, said) in [("completed", "Gone."), ("failed", "Error: Gone.")] {
        having(status).await.ok();
        assert_eq!(pair.gpt.last_call().json()["messages"][2]["content"], said);
    }
    assert_eq!(having("running").await.json()["error"]["code"], "unsupported_by_targets");
}

#[tokio::test]
async fn gemini_3_gets_a_placeholder_signature_on_each_steps_first_call() {
    let pair = Pair::start("gpt", "").await;
    let calls = ["a", "b"].map(|id| tool_use(id, "look", json!({})));
    let results = user(json!([result("a", "1"), result("b", "2")]));
    let messages = json!([user("Hello"), {"role": "assistant", "content": calls}, results]);
    let stand_in = || json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
    for (model, first) in [
        ("gemini-3.1-pro-preview", stand_in()),
        ("gemini-flash-latest", stand_in()),
        ("gemini-2.5-pro", Value::Null),
        ("gpt-5", Value::Null),
    ] {
        pair.messages(request(json!({"model": model, "messages": messages}))).await.ok();
        let calls = pair.gpt.last_call().json()["messages"][1]["tool_calls"].take();
        assert_eq!(
            [&calls[0]["extra_content"], &calls[1]["extra_content"]],
            [&first, &Value::Null],
            "{model}"
        );
    }
}
