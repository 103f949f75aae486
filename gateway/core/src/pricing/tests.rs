use std::sync::Arc;

use orkas_shared::tokens::Tokens;
use serde_json::{Value, json};

use super::*;
use crate::budget::Unit;
use crate::catalogue::{Catalogue, Counting, NanoUsd, ServiceTier};
use crate::fingerprint::Fingerprint;
use crate::json::{Document, ItemHints};
use crate::protocol::chat::Chat;
use crate::protocol::conversation::Conversation;
use crate::protocol::counts::CountCache;
use crate::protocol::messages::Messages;
use crate::protocol::responses::Responses;
use crate::protocol::{Protocol, features};

const RESPONSES: &dyn Protocol = &Responses::Create;

fn document(protocol: &dyn Protocol, request: &Value) -> Document {
    Document::parse(request.to_string().into(), protocol.lists(), Fingerprint::default(), &ItemHints::new(8))
        .unwrap()
}

fn features_of(protocol: &dyn Protocol, request: &Value) -> Result<Option<Features>, String> {
    let (document, format, counts) =
        (document(protocol, request), protocol.history().unwrap(), CountCache::new(64));
    let conversation = Conversation::new(&document, format, Counting::default(), Tokens::ZERO, &counts);
    features::read(&document, &conversation, &counts)
}

/// The models are made up, so that a newer price list changes no figure here.
fn catalogue() -> Arc<Catalogue> {
    let models = json!({
        "gpt-9": {"price": {"input": 1, "output": 10, "cache_write": 2, "cache_write_long": 5}},
        "gpt-9-audio": {"price": {"input": 1, "output": 10, "audio_input": 40, "audio_output": 80}},
        "gpt-9-search": {"price": {"input": 1, "output": 10}, "tool_prices": {"request": 0.025}},
        "thinker": {"price": {"input": 1, "output": 2, "thinking_output": 8}},
        "local": {"price": {"input": 0, "output": 0}},
        "claude-small": {"price": {"input": 1, "output": 5}},
        "claude-large": {"price": {"input": 10, "output": 50}, "max_output": 10_000},
    });
    Catalogue::built_in().with(&serde_json::from_value(models).unwrap()).into()
}

fn tariff(catalogue: &Arc<Catalogue>, protocol: &dyn Protocol, request: &Value) -> Tariff {
    Tariff::new(catalogue.clone(), None, features_of(protocol, request).unwrap().map(Arc::new))
}

fn quote(catalogue: &Arc<Catalogue>, protocol: &dyn Protocol, request: &Value) -> Quote {
    let model = catalogue.find(request["model"].as_str().unwrap());
    tariff(catalogue, protocol, request).offer("p/m", model).quote(ServiceTier::Standard, Tokens(1000))
}

fn with_tool(model: &str, tool: Value) -> Value {
    json!({"model": model, "tools": Value::Array(vec![tool])})
}

fn with_audio(model: &str) -> Value {
    let part = json!({"type": "input_audio", "input_audio": {"format": "mp3", "data": "AAAA"}});
    json!({"model": model, "messages": [{"role": "user", "content": [part]}]})
}

fn advised(mut advisor: Value) -> Value {
    (advisor["type"], advisor["model"]) = ("advisor_20260301".into(), "claude-large".into());
    with_tool("claude-small", advisor)
}

#[test]
fn a_request_with_text_and_its_own_tools_has_no_features() {
    let schema = json!({"properties": {"model": {"type": "audio"}}, "model": "x"});
    let tools = json!([
        {"type": "function", "name": "f", "parameters": schema}, {"name": "Read", "input_schema": schema},
        {"type": "shell"}, {"type": "tool_search_tool_bm25_20251119"}, {"type": "mcp"}, {"type": "bash_20250124"},
    ]);
    let messages = json!([{"role": "user", "content": [{"type": "text", "text": "input_audio"}]}]);
    assert_eq!(features_of(&Chat, &json!({"tools": tools, "messages": messages})), Ok(None));
}

#[test]
fn a_quote_covers_the_dearest_rates_and_the_fees_of_what_is_asked() {
    let catalogue = catalogue();
    let container = json!({"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "4g"}});
    let search = json!({"type": "web_search_20250305", "max_uses": 5});
    // Each has the dollars for 1,000 tokens in and 100 out, and those that are possible beyond them.
    for (protocol, request, expected) in [
        (&Chat as &dyn Protocol, json!({"model": "gpt-9-audio"}), "0.002 0"),
        (&Chat, with_audio("gpt-9-audio"), "0.041 0"),
        (&Chat, json!({"model": "gpt-9-audio", "modalities": ["text", "audio"]}), "0.009 0"),
        (&Chat, json!({"model": "thinker"}), "0.0018 0"),
        (&Chat, json!({"model": "gpt-9-search"}), "0.027 0"),
        (RESPONSES, json!({"model": "gpt-9", "prompt_cache_options": {"ttl": "12h"}}), "0.006 0"),
        (RESPONSES, with_tool("gpt-9", json!({"type": "web_search"})), "0.013 0.19"),
        (
            RESPONSES,
            json!({"model": "gpt-9", "tools": [{"type": "file_search"}], "max_tool_calls": 2}),
            "0.008 0",
        ),
        (RESPONSES, with_tool("gpt-9", container), "0.123 0"),
        (&Messages, with_tool("claude-small", search), "0.0515 0"),
        (&Messages, advised(json!({"max_uses": 2, "max_tokens": 1000})), "0.1215 0"),
        (&Messages, advised(json!({"max_uses": 1})), "0.2163 0.2952"),
        (&Messages, json!({"model": "claude-small", "fallbacks": [{"model": "claude-large"}]}), "0.0165 0"),
    ] {
        let quote = quote(&catalogue, protocol, &request);
        let found = format!("{} {}", quote.cost(Tokens(100)), NanoUsd(quote.possible[Unit::Usd]));
        assert_eq!((found.as_str(), quote.unpriced, quote.unmetered), (expected, None, None), "{request}");
    }
}

#[test]
fn what_has_no_price_is_named() {
    let catalogue = catalogue();
    let declared =
        json!({"type": "additional_tools", "role": "developer", "tools": [{"type": "image_generation"}]});
    for (protocol, request, expected) in [
        (&Chat as &dyn Protocol, with_audio("gpt-9"), Some("price.audio_input")),
        (&Chat, json!({"model": "gpt-9", "modalities": ["audio"]}), Some("price.audio_output")),
        (&Chat, with_tool("thinker", json!({"google_search": {}})), Some("tool_prices.google_search")),
        (
            RESPONSES,
            with_tool("gpt-9", json!({"type": "new_tool_2027_01_01"})),
            Some("tool_prices.new_tool`"),
        ),
        (RESPONSES, with_tool("unlisted", json!({"type": "image_generation"})), Some("image_generation")),
        (RESPONSES, json!({"model": "gpt-9", "input": [declared]}), Some("image_generation")),
        (&Chat, with_audio("local"), None),
        (RESPONSES, with_tool("unlisted", json!({"type": "web_search"})), None),
    ] {
        let unmetered = quote(&catalogue, protocol, &request).unmetered;
        assert_eq!(
            unmetered.map(|it| expected.is_some_and(|key| it.contains(key))),
            expected.map(|_| true),
            "{request}"
        );
    }
    let request = json!({"model": "claude-small", "fallbacks": [{"model": "claude-new"}]});
    assert_eq!(
        quote(&catalogue, &Messages, &request).unpriced,
        Some(Unpriced::Model("p/claude-new".into(), ServiceTier::Standard))
    );
}

#[test]
fn too_many_tools_or_a_name_that_no_model_has_are_refused() {
    let tools = vec![json!({"type": "web_search"}); 65];
    assert!(features_of(RESPONSES, &json!({"tools": tools})).unwrap_err().contains("more than 64"));
    assert!(
        features_of(&Messages, &json!({"fallbacks": ["a\nb"]})).unwrap_err().contains("not a valid name")
    );
}

#[test]
fn a_reply_is_billed_by_its_details() {
    let catalogue = catalogue();
    let tokens = |mut fields: Value| {
        (fields["input_tokens"], fields["output_tokens"]) = (1000.into(), 100.into());
        fields
    };
    let chat = |model: &str, input: Value, output: Value| {
        let usage = tokens(json!({"prompt_tokens_details": input, "completion_tokens_details": output}));
        json!({"model": model, "choices": [{"message": {}, "finish_reason": "stop"}], "usage": usage})
    };
    let response =
        |output: Value| json!({"status": "completed", "output": output, "usage": tokens(json!({}))});
    let message = |key: &str, value: Value| json!({"content": [], "usage": tokens(json!({key: value}))});
    let run = |model: Option<&str>| tokens(json!({"model": model}));
    let advice = tokens(json!({"type": "advisor_message", "model": "claude-large-20270101"}));
    let search = |action: &str| json!({"type": "web_search_call", "action": {"type": action}});
    let code = json!({"type": "code_interpreter_call"});
    let long_write =
        json!({"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 500}});
    for (protocol, request, reply, expected) in [
        (
            &Chat as &dyn Protocol,
            with_audio("gpt-9-audio"),
            chat("", json!({"audio_tokens": 100}), json!({"audio_tokens": 50})),
            "0.0094",
        ),
        (&Chat, json!({"model": "thinker"}), chat("", json!({}), json!({"reasoning_tokens": 60})), "0.0018"),
        (&Chat, json!({"model": "thinker"}), chat("", json!({}), json!({"reasoning_tokens": 0})), "0.0012"),
        (&Chat, json!({"model": "gpt-9"}), chat("", long_write, json!({})), "0.0045"),
        (
            &Chat,
            json!({"model": "gpt-9-search", "web_search_options": {}}),
            chat("", json!({}), json!({})),
            "0.027",
        ),
        (
            &Chat,
            json!({"model": "thinker", "models": ["a/claude-large"]}),
            chat("a/claude-large", json!({}), json!({})),
            "0.015",
        ),
        (
            RESPONSES,
            with_tool("gpt-9", json!({"type": "web_search_preview"})),
            response(json!([search("search"), search("open_page"), search("search")])),
            "0.022",
        ),
        (
            RESPONSES,
            with_tool("gpt-9", json!({"type": "code_interpreter", "container": {"memory_limit": "4g"}})),
            response(json!([code, code])),
            "0.122",
        ),
        (
            RESPONSES,
            with_tool("gpt-9", json!({"type": "web_search"})),
            response(json!([{"type": "shell_call"}])),
            "0.002",
        ),
        (
            &Messages,
            with_tool("claude-small", json!({"type": "web_search_20250305"})),
            message("server_tool_use", json!({"web_search_requests": 3})),
            "0.0315",
        ),
        (&Messages, advised(json!({})), message("iterations", json!([run(None), advice])), "0.0165"),
        (
            &Messages,
            json!({"model": "claude-large", "fallbacks": "default"}),
            message("iterations", json!([run(Some("claude-small"))])),
            "0.0015",
        ),
    ] {
        let mut meter = protocol.meter(&document(protocol, &request), Counting::default());
        meter.gather_details();
        meter.read_whole(reply.to_string().as_bytes());
        let mut tariff = tariff(&catalogue, protocol, &request);
        tariff.details = meter.details().unwrap().clone();
        let model = catalogue.find(request["model"].as_str().unwrap());
        let cost = tariff.cost("p/m", model, ServiceTier::Standard, meter.usage(Tokens::ZERO));
        assert_eq!(cost.unwrap().to_string(), expected, "{request} {reply}");
    }
}
