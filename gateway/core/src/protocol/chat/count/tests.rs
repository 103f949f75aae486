use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::catalogue::Catalogue;
use crate::fingerprint::Fingerprint;
use crate::json::{Document, ItemHints, Json};
use crate::protocol::counts::CountCache;
use crate::protocol::{embedding_input, schema_text};

fn count(request: Value) -> u64 {
    let counting = Catalogue::built_in().find(request["model"].as_str().unwrap_or("local")).counting;
    let (body, hints) = (request.to_string().into(), ItemHints::new(16));
    let document = Document::parse(body, &["messages"], Fingerprint::of(b""), &hints).unwrap();
    let messages =
        document.items("messages").iter().map(|item| super::message(document.item(item), counting));
    (super::frame(&document, counting, &CountCache::new(64)) + messages.sum()).0
}

/// What a message costs beyond an empty one.
fn extra(message: Value) -> u64 {
    count(json!({"messages": [message]})) - 7
}

fn part(part: Value) -> u64 {
    extra(json!({"role": "user", "content": [part]}))
}

fn rendered(parameters: Value) -> String {
    let function = json!({"name": "f", "parameters": parameters}).to_string();
    schema_text::tools([Json::parse(function.as_bytes()).unwrap()].into_iter())
}

#[test]
fn a_plain_message_is_its_text_plus_four_and_a_request_three_more() {
    for model in ["local", "gpt-4", "gpt-4o", "gpt-5"] {
        let messages = json!([{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]);
        assert_eq!(count(json!({"model": model, "messages": messages, "tools": []})), 2 + 4 + 1 + 4 + 3);
    }
}

#[test]
fn names_reasoning_refusals_and_unknown_parts_are_not_free() {
    assert_eq!(extra(json!({"role": "user", "name": "bob"})), 2);
    assert_eq!(extra(json!({"role": "assistant", "reasoning_content": "one two", "refusal": "no"})), 3);
    assert_eq!(extra(json!({"reasoning_details": [{"text": "one two", "signature": "abc"}]})), 2);
    assert_eq!(part(json!({"type": "note", "note": {"body": "one two"}})), 3);
}

#[test]
fn parallel_calls_cost_more_than_the_same_calls_alone() {
    let call = json!({"id": "1", "function": {"name": "find", "arguments": "{}"}});
    assert_eq!(extra(json!({"tool_calls": [call]})), 8);
    assert_eq!(extra(json!({"tool_calls": [call, call]})), 32);
}

#[test]
fn an_image_costs_its_tiles_however_many_bytes_it_has() {
    let png = |width: u32, height: u32| {
        let header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
        let bytes = [&header[..], &width.to_be_bytes(), &height.to_be_bytes(), &[7; 300_000]].concat();
        format!("data:image/png;base64,{}", BASE64_STANDARD.encode(bytes))
    };
    for (width, height, tokens) in [(100, 100, 255), (1024, 1024, 765), (2048, 4096, 1105), (0, 0, 255)] {
        assert_eq!(part(json!({"image_url": {"url": png(width, height)}})), tokens);
    }
    assert_eq!(part(json!({"image_url": {"url": png(4096, 4096), "detail": "low"}})), 85);
    assert_eq!(part(json!({"image_url": "https://example.com/cat.png"})), 1445);
}

#[test]
fn audio_files_and_unknown_blobs_are_not_counted_as_text() {
    let data = "QUJD".repeat(100_000);
    assert_eq!(part(json!({"input_audio": {"data": data, "format": "wav"}})), 94);
    assert_eq!(part(json!({"file": {"file_data": data}})), 3000);
    assert_eq!(part(json!({"file": {"file_id": "file-1"}})), 1000);
    assert_eq!(part(json!({"video_url": {"url": format!("data:video/mp4;base64,{data}")}})), 3000);
}

#[test]
fn tools_are_shown_as_types() {
    let text = rendered(json!({
        "properties": {
            "city": {"type": "string", "title": "City", "description": "Where"},
            "unit": {"enum": ["c", "f"], "default": "c"},
            "days": {"type": "array", "items": {"$ref": "#/$defs/Day"}},
        },
        "required": ["city"],
        "$defs": {"Day": {"properties": {"n": {"type": ["integer", "null"]}, "next": {"$ref": "#/$defs/Day"}}}},
    }));
    let expected = "type f = (_: {\n// City\n//\n// Where\ncity: string,\nunit?: \"c\" | \"f\", // default: c\n\
                    days?: { n?: number | null, next?: any }[],\n}) => any;";
    assert!(text.contains(expected), "{text}");
}

#[test]
fn references_that_double_at_each_level_stay_bounded() {
    let link = |level: u32| json!({"$ref": format!("#/$defs/{level}")});
    let definitions: serde_json::Map<_, _> = (0..60)
        .map(|level| (level.to_string(), json!({"anyOf": [link(level + 1), link(level + 1)]})))
        .collect();
    let schema = json!({"properties": {"a": link(0)}, "$defs": definitions});
    assert!(rendered(schema.clone()).len() < 20 * schema.to_string().len());
}

#[test]
fn gpt_5_adds_instructions_to_its_tools() {
    let request = |model| json!({"model": model, "messages": [], "tools": [{"function": {"name": "now"}}]});
    assert_eq!(count(request("gpt-5-mini")), count(request("gpt-4o")) + 80);
}

#[test]
fn an_output_schema_costs_what_it_shows_and_not_what_it_enforces() {
    let with = |schema| count(json!({"response_format": {"json_schema": {"name": "a", "schema": schema}}}));
    let bare = with(json!({"type": "object"}));
    assert_eq!(with(json!({"type": "object", "required": ["x"], "additionalProperties": false})), bare);
    assert!(with(json!({"type": "object", "properties": {"required": {"type": "string"}}})) > bare);
}

#[test]
fn embedding_input_counts_in_each_of_its_forms() {
    for input in [r#""one two three""#, r#"["one two", "three"]"#, "[5, 6, 7]", "[[5, 6], [7]]"] {
        assert_eq!(embedding_input::count(Json::parse(input.as_bytes()).unwrap(), Default::default()).0, 3);
    }
}
