use orkas_shared::tokens::Tokens;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::protocol::chat::Chat;
use crate::protocol::messages::Messages;
use crate::protocol::responses::Responses;
use crate::protocol::{self, Protocol};
use crate::sse::{self, Framer};

const ARGUMENTS: [&str; 2] = [r#"{"b":2,"#, r#""a":1}"#];

/// One reply in each protocol, whole and as a stream's events.
fn replies() -> [(&'static dyn Protocol, Value, Vec<Value>); 3] {
    let (usage, arguments) = (json!({"input_tokens": 9, "output_tokens": 4}), ARGUMENTS.concat());
    let chunk = |index: u8, delta: Value| json!({"id": "r", "choices": [{"index": index, "delta": delta}]});
    let function = |function: Value| json!([{"index": 0, "id": "c", "function": function}]);
    let message = json!({
        "reasoning": "Hm.", "content": "Hi \"é\"", "tool_calls": function(json!({"name": "add", "arguments": arguments})),
    });
    let chat = vec![
        chunk(0, json!({"reasoning": "Hm."})),
        chunk(0, json!({"content": "Hi "})),
        chunk(0, json!({"content": "\"é\""})),
        chunk(1, json!({"content": "Another choice"})),
        chunk(0, json!({"tool_calls": function(json!({"name": "add", "arguments": ARGUMENTS[0]}))})),
        chunk(0, json!({"tool_calls": function(json!({"arguments": ARGUMENTS[1]}))})),
        json!({"choices": [{"finish_reason": "tool_calls"}], "usage": usage}),
    ];
    let start =
        |index: u8, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index: u8, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let (thinking, text) =
        (json!({"type": "thinking", "thinking": "Hm."}), |it| json!({"type": "text", "text": it}));
    let tool_use = |input| json!({"type": "tool_use", "id": "c", "name": "add", "input": input});
    let blocks = json!([thinking, text("Hi \"é\""), tool_use(json!({"b": 2, "a": 1}))]);
    let messages = vec![
        json!({"type": "message_start", "message": {"id": "r", "usage": {"input_tokens": 9}}}),
        start(0, thinking),
        start(1, text("Hi ")),
        delta(1, json!({"text": "\"é\""})),
        start(2, tool_use(json!({}))),
        delta(2, json!({"partial_json": ARGUMENTS[0]})),
        delta(2, json!({"partial_json": ARGUMENTS[1]})),
        json!({"type": "content_block_stop", "index": 2}),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 4}}),
    ];
    let output = json!([
        {"type": "reasoning", "summary": [{"text": "Hm."}]},
        {"type": "message", "content": [{"text": "Hi \"é\""}]},
        {"type": "function_call", "call_id": "c", "name": "add", "arguments": arguments},
    ]);
    let item = |state, at: usize| json!({"type": format!("response.output_item.{state}"), "output_index": at, "item": output[at]});
    let piece = |kind, at: u8, delta| json!({"type": format!("response.{kind}.delta"), "output_index": at, "delta": delta});
    let response = json!({"id": "r", "status": "completed", "output": output, "usage": usage});
    let responses = vec![
        item("done", 0),
        piece("output_text", 1, "Hi "),
        piece("output_text", 1, "\"é\""),
        item("done", 1),
        item("added", 2),
        piece("function_call_arguments", 2, ARGUMENTS[0]),
        piece("function_call_arguments", 2, ARGUMENTS[1]),
        item("done", 2),
        json!({"type": "response.completed", "response": response}),
    ];
    [
        (
            &Chat,
            json!({"id": "r", "choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": usage}),
            chat,
        ),
        (
            &Messages,
            json!({"id": "r", "content": blocks, "stop_reason": "tool_use", "usage": usage}),
            messages,
        ),
        (&Responses::Create, response, responses),
    ]
}

#[test]
fn a_reply_reads_the_same_in_every_protocol_whole_or_streamed_however_it_is_split() {
    let block = |kind, content: &str| ReplyBlock { kind, content: crate::json::escape(content) };
    let blocks = vec![
        block(BlockKind::Reasoning { is_returned: false }, "Hm."),
        block(BlockKind::Text, "Hi \"é\""),
        block(BlockKind::ToolCall { id: "c".into(), name: "add".into() }, &ARGUMENTS.concat()),
    ];
    let calls = vec![ToolCall { name: "add".into(), arguments: r#"{"a":1,"b":2}"#.into() }];
    for (protocol, whole, events) in replies() {
        let stream: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
        // A size of 0 stands for the whole reply.
        for size in (0..stream.len()).step_by(7) {
            let (mut reply, mut used, mut summary) =
                (CollectedReply::default(), None, ReplySummary::new(protocol));
            let (mut reader, mut framer) = (ReplyReader::new(protocol.reply_decoder()), Framer::default());
            let mut collect = |event: ReplyEvent<'_>| match event {
                ReplyEvent::Usage(usage) => used = Some(usage.total()),
                event => reply.add(event).unwrap(),
            };
            if size == 0 {
                reader.whole(whole.to_string().as_bytes(), &mut collect);
                summary.read(whole.to_string().as_bytes());
            }
            for run in stream
                .as_bytes()
                .chunks(size.max(1))
                .filter(|_| size > 0)
                .map(|it| framer.push(it.to_vec().into()))
            {
                summary.read(&run);
                sse::events(&run)
                    .filter_map(sse::data)
                    .for_each(|data| _ = reader.event(&data, &mut collect));
            }
            let case = format!("{} in pieces of {size}", protocol.name());
            assert_eq!(
                (&reply.blocks, reply.stop, used),
                (&blocks, Some(StopReason::ToolCalls), Some(Tokens(13))),
                "{case}"
            );
            assert_eq!(
                (summary.id(), summary.text(), &summary.tool_calls()),
                (Some("r"), "Hi \"é\"", &calls),
                "{case}"
            );
        }
    }
}

#[test]
fn an_event_that_only_brings_more_text_is_not_decoded() {
    struct OnlyOnce(Option<Box<dyn ReplyDecoder>>);
    impl ReplyDecoder for OnlyOnce {
        fn decode(&mut self, data: &[u8], out: &mut EventSink<'_>) -> Verdict {
            self.0.take().expect("a repeat was decoded").decode(data, out)
        }
    }
    for (protocol, shape) in [
        (
            &Chat as &dyn Protocol,
            r#"{"id":"r","service_tier":"default","choices":[{"delta":{"content":"@"}}],"obfuscation":"@"}"#,
        ),
        (&Messages, r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"@"}}"#),
        (&Responses::Create, r#"{"type":"response.output_text.delta","sequence_number":@,"delta":"@"}"#),
    ] {
        let mut reader = ReplyReader::for_metering(Box::new(OnlyOnce(Some(protocol.reply_decoder()))));
        let mut reply = CollectedReply::default();
        for text in ["1", "22", "333"] {
            reader.event(shape.replace('@', text).as_bytes(), |event| reply.add(event).unwrap());
        }
        assert_eq!(reply.blocks[0].content, "122333");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Each event is a sample, followed by a copy with some of its bytes replaced.
    #[test]
    fn damaged_events_never_panic_and_read_the_same_with_and_without_the_stencil(
        sample in 0..3usize,
        edits in prop::collection::vec((0..10usize, 0..200usize, 0..4usize, prop::sample::select(vec![
            &b""[..], b"x", b"\"", b"\\x", b"\\u00e9", b"\xff", b"1", b"null", br#""},"finish_reason":"error","x":{"y":""#,
            br#"","error":{"message":"no"},"x":""#,
        ])), 1..8),
    ) {
        let (_, whole, mut samples) = replies()[sample].clone();
        samples.push(whole);
        for protocol in protocol::ALL {
            let mut readers = [(); 2].map(|()| (ReplyReader::new(protocol.reply_decoder()), CollectedReply::default()));
            for (index, at, removed, inserted) in &edits {
                let clean = samples[index % samples.len()].to_string().into_bytes();
                let (before, after) = clean.split_at(at % clean.len());
                let damaged = [before, inserted, after.get(*removed..).unwrap_or_default()].concat();
                ReplySummary::new(protocol).read(&damaged);
                for (data, padding) in [(&clean, b"\t"), (&damaged, b"\n")] {
                    let [(plain, first), (padded, second)] = &mut readers;
                    let verdict = plain.event(data, |event| _ = first.add(event));
                    // The padding alternates, so no event fits the stencil of the one before.
                    let parsed = padded.event(&[&padding[..], data].concat(), |event| _ = second.add(event));
                    prop_assert_eq!((verdict, &first.blocks), (parsed, &second.blocks));
                }
            }
        }
    }
}
