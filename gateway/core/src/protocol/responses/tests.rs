use serde_json::{Value, json};

use super::*;
use crate::fingerprint::Fingerprint;
use crate::json::{ItemHints, Json};
use crate::protocol::history::Role;
use crate::protocol::meter::Verdict;
use crate::protocol::references::{References, ScannedItems};

fn document(body: &Value) -> Document {
    let (lists, hints) = (Responses::Create.lists(), ItemHints::new(16));
    Document::parse(body.to_string().into(), lists, Fingerprint::default(), &hints).unwrap()
}

#[test]
fn only_items_that_a_provider_would_load_are_references() {
    let input = json!([
        {"id": "msg_bare"},
        {"type": "item_reference", "id": "msg_ref", "content": "a decoy"},
        {"type": "reasoning", "id": "rs_stored", "summary": [], "content": []},
        {"type": "image_generation_call", "id": "ig_1"},
        {"type": "reasoning", "id": "rs_held", "encrypted_content": "older"},
        {"type": "message", "id": "msg_whole", "role": "assistant", "content": "Hi"},
        {"type": "function_call", "id": "fc_whole", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "id": "mine", "call_id": "c", "output": ""},
        {"type": "compaction", "encrypted_content": "newer"},
    ]);
    let request = document(&json!({"conversation": {"id": "conv_1"}, "input": input}));
    let references = References::of_document(&request, &MODEL_REQUEST, &ScannedItems::new(16));

    let ids: Vec<_> = references.iter().map(|(reference, _)| reference.id.as_str()).collect();
    assert_eq!(ids, ["conv_1", "ig_1", "msg_bare", "msg_ref", "rs_stored"]);
    assert_eq!(stored::newest_encrypted(&request).unwrap().id, "newer");
}

#[test]
fn what_the_provider_ran_belongs_to_the_assistants_turn() {
    for (item, role) in [
        (json!({"type": "tool_search_output", "execution": "server"}), Role::Assistant),
        (json!({"type": "tool_search_output", "execution": "client"}), Role::Tool),
        (json!({"type": "web_search_call"}), Role::Assistant),
        (json!({"type": "mcp_approval_response"}), Role::Tool),
        (json!({"type": "compaction"}), Role::System),
    ] {
        let text = item.to_string();
        let outline = history::Items.outline(Json::parse(text.as_bytes()).unwrap(), Counting::default());
        assert_eq!(outline.role, role, "{item}");
    }
}

#[test]
fn a_stream_with_no_usage_is_billed_as_counted() {
    let mut meter = Responses::Create.meter(&document(&json!({})), Counting::default());
    assert_eq!(
        meter.read_event(br#"{"type":"response.created","response":{"error":null}}"#),
        Verdict::Preamble
    );
    meter.read_event(br#"{"type":"response.output_text.delta","delta":"one two three"}"#);
    meter.read_event(br#"{"type":"response.output_text.done","text":"one two three"}"#);

    assert_eq!(meter.read_event(b"[DONE]"), Verdict::Hide);
    assert_eq!(meter.usage(Tokens(10)).total(), Tokens(13));
}

#[test]
fn a_request_that_a_provider_could_read_otherwise_is_refused() {
    for (field, value) in
        [("background", json!("true")), ("input", json!([1])), ("Previous_Response_Id", json!("resp_1"))]
    {
        let error = Responses::Create.read(&document(&json!({"model": "m", field: value}))).unwrap_err();
        assert!(error.contains(&field.to_lowercase()), "{error}");
    }
}

#[test]
fn forbidding_parallel_calls_adds_instructions_from_gpt_5_on() {
    let added = |model, tools: Value| {
        let counting = crate::catalogue::Catalogue::built_in().find(model).counting;
        let [serial, parallel] = [false, true].map(|allowed| {
            let request = document(&json!({"tools": tools, "parallel_tool_calls": allowed}));
            Responses::Create.frame(&request, counting, &CountCache::new(64))
        });
        (serial - parallel).0
    };
    let tools = || json!([{"type": "function", "name": "look"}]);

    assert_eq!([added("gpt-5", tools()), added("gpt-5", json!([])), added("gpt-4o", tools())], [80, 0, 0]);
}
