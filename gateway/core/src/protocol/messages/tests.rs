use orkas_shared::tokens::Tokens;
use serde_json::{Value, json};

use super::history::MessagesHistory;
use super::*;
use crate::catalogue::Catalogue;
use crate::fingerprint::Fingerprint;
use crate::json::ItemHints;
use crate::protocol::conversation::Conversation;

fn with<T>(request: &Value, read: impl FnOnce(&Conversation<'_>) -> T) -> T {
    let (hints, counts, counting) = (ItemHints::new(64), CountCache::new(64), Counting::default());
    let document =
        Document::parse(request.to_string().into(), Messages.lists(), Fingerprint::default(), &hints)
            .unwrap();
    let frame = Messages.frame(&document, counting, &counts);
    read(&Conversation::new(&document, &MessagesHistory, counting, frame, &counts))
}

#[test]
fn marks_and_attribution_change_neither_the_count_nor_the_key_of_a_checkpoint() {
    let mark = json!({"type": "ephemeral", "ttl": "1h"});
    let result = |text: Value| json!([{"type": "tool_result", "tool_use_id": "a", "content": [text]}]);
    let plain = json!({
        "system": "Be brief.",
        "tools": [{"name": "run", "input_schema": {}}],
        "messages": [
            {"role": "user", "content": "Go"},
            {"role": "user", "content": result(json!({"type": "text", "text": "Done"}))},
        ],
    });
    let marked = json!({
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cch=1f2e3;"},
            {"type": "text", "text": "Be brief.", "cache_control": mark},
        ],
        "tools": [{"name": "run", "input_schema": {}, "cache_control": mark}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Go", "cache_control": mark}]},
            {"role": "user", "content": result(json!({"type": "text", "text": "Done", "cache_control": mark}))},
        ],
    });
    let identity = |it: &Conversation<'_>| (it.frame(), it.tokens(), it.prefix(1));

    assert_eq!(with(&plain, identity), with(&marked, identity));
}

#[test]
fn a_provider_tools_result_is_tied_to_a_call_in_an_earlier_message() {
    let call = json!({"type": "server_tool_use", "id": "s1", "name": "code_execution", "input": {}});
    let result = json!({"type": "code_execution_tool_result", "tool_use_id": "s1", "content": {}});
    let inner_call = json!({"type": "tool_use", "id": "t1", "caller": {"tool_id": "s1"}});
    let messages = [json!([call, result]), json!([inner_call]), json!([result])]
        .map(|content| json!({"role": "assistant", "content": content}));

    let ties =
        with(&json!({"messages": messages}), |it| [0, 1, 2].map(|index| it.annotations(index).is_tied));

    assert_eq!(ties, [false, true, true]);
}

#[test]
fn a_message_of_thinking_alone_is_not_left_empty() {
    let message = json!({"role": "assistant", "content": [{"type": "redacted_thinking", "data": ""}]});
    let entry = crate::protocol::conversation::Entry::Kept(0);

    let (written, saved) = with(&json!({"messages": [message]}), |it| it.without_thinking(&entry)).unwrap();

    assert_eq!(serde_json::from_slice::<Value>(&written.json).unwrap()["content"], "[thinking left out]");
    assert!(saved > Tokens::ZERO);
}

#[test]
fn a_large_image_costs_three_times_as_much_from_opus_4_7_on() {
    // The header of a PNG of 2400 by 2000 pixels.
    let source = json!({"type": "base64", "data": "iVBORw0KGgoAAAANSUhEUgAACWAAAAfQCAIAAAAA"});
    let content = json!([{"type": "image", "source": source}]).to_string();
    let tokens = |model| {
        let counting = Catalogue::built_in().find(model).counting;
        count::message(crate::json::Json::parse(content.as_bytes()).unwrap(), counting).0
    };

    assert_eq!(["claude-opus-4-6", "claude-opus-4-7", "claude-haiku-5-5"].map(tokens), [1604, 4788, 4788]);
}
