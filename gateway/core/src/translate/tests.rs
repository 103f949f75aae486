use orkas_shared::tokens::Tokens;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::protocol::chat::Chat;
use crate::protocol::messages::Messages;
use crate::provider::OutputLimitField;

fn translate(
    client: &'static dyn Codec,
    provider: &'static dyn Codec,
    body: &[u8],
) -> Result<Translated, String> {
    let to = Destination {
        provider: "p".into(),
        model: "m".into(),
        accepts: Default::default(),
        output_limit: None,
        output_limit_field: OutputLimitField::MaxTokens,
        asks_for_usage: true,
        counted_input: Tokens(1),
        unix_time: 0,
    };
    Translation { client, provider }.request(body, &to)
}

/// A chat request that both protocols can express, in the spelling that the chat codec writes.
fn chat_request(text: &str, steps: u8, choice: &str) -> Value {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let mut messages = vec![
        json!({"role": "system", "content": text}),
        json!({"role": "user", "content": [{"type": "text", "text": text}, image]}),
    ];
    for id in (0..steps).map(|step| format!("call_{step}")) {
        let function = json!({"name": "f", "arguments": json!({"text": text}).to_string()});
        let calls = json!([{"type": "function", "id": id, "function": function}]);
        messages.push(json!({"role": "assistant", "content": text, "tool_calls": calls}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": text}));
    }
    let function = json!({"name": "f", "description": text, "parameters": {"type": "object"}});
    json!({
        "model": "m", "messages": messages, "tools": [{"type": "function", "function": function}],
        "tool_choice": choice, "parallel_tool_calls": false, "stop": [text], "temperature": 0.5,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_request_is_kept_by_each_codec_and_by_a_round_trip(text in "(?s)x.{0,200}", steps in 0..4u8, choice in "auto|required") {
        let request = chat_request(&text, steps, &choice);
        let mut body = request.to_string();
        let path: [&dyn Codec; 5] = [&Chat, &Chat, &Messages, &Messages, &Chat];
        for pair in path.windows(2) {
            let translated = translate(pair[0], pair[1], body.as_bytes()).unwrap();
            prop_assert!(translated.omitted.is_empty());
            body = translated.body;
        }
        prop_assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), request);
    }

    #[test]
    fn a_damaged_request_gives_json_or_a_reason(at in any::<prop::sample::Index>(), byte in "[\"\\\\,:0a{}]") {
        let chat = chat_request("é", 1, "auto").to_string();
        let messages = translate(&Chat, &Messages, chat.as_bytes()).unwrap().body;
        for (client, provider, body) in [(&Chat as &dyn Codec, &Messages as &dyn Codec, chat), (&Messages, &Chat, messages)] {
            let (at, mut body) = (at.index(body.len()), body.into_bytes());
            body[at] = byte.as_bytes()[0];
            if let Ok(translated) = translate(client, provider, &body) {
                prop_assert!(Json::parse(translated.body.as_bytes()).is_ok(), "{}", translated.body);
            }
        }
    }

    #[test]
    fn a_reply_is_kept_by_a_round_trip_whole_or_streamed(text in "(?s).{1,40}", is_streamed in any::<bool>()) {
        let calls = json!([{"id": "call_12345", "function": {"name": "f", "arguments": json!({"a": text}).to_string()}}]);
        let field = if is_streamed { "delta" } else { "message" };
        let reply = json!({"id": "r", "choices": [{field: {"content": text, "tool_calls": calls}, "finish_reason": "stop"}]});
        let original = if is_streamed { format!("data: {reply}\n\n") } else { reply.to_string() };
        let (mut reply, request) = (original.clone(), br#"{"messages":[{"role":"user","content":"Hi"}]}"#);
        for (client, provider) in [(&Messages as &dyn Codec, &Chat as &dyn Codec), (&Chat, &Messages)] {
            let (mut translator, given) = (translate(client, provider, request).unwrap().translator, std::mem::take(&mut reply));
            if is_streamed {
                translator.stream(given.as_bytes(), &StreamState::Complete, Usage::default, &mut reply).unwrap();
            } else {
                reply = translator.whole(given.as_bytes(), Usage::default()).unwrap();
            }
        }
        let [before, after] = [original, reply].map(|reply| {
            let mut summary = protocol::ReplySummary::new(&Chat);
            summary.read(reply.as_bytes());
            (summary.id().map(String::from), summary.text().to_owned(), summary.tool_calls())
        });
        prop_assert_eq!((&before.1, before.2.len()), (&text, 1));
        prop_assert_eq!(before, after);
    }
}
