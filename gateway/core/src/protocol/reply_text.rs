//! What a reply says to the user, in any API. Their shapes do not overlap.

use crate::json::Json;
use crate::sse;

/// Adds the words of the first answer in a whole reply, or in a run of a stream's events.
pub fn gather(reply: &[u8], said: &mut String) {
    match Json::parse(reply) {
        Ok(whole) => read(whole, said),
        Err(_) => {
            for data in sse::events(reply).filter_map(sse::data) {
                read(Json::parse(&data).unwrap_or(Json::NULL), said);
            }
        }
    }
}

fn read(part: Json<'_>, said: &mut String) {
    let [kind, choices, content, output, item, block, delta] =
        part.pick(["type", "choices", "content", "output", "item", "content_block", "delta"]);
    if let Some(choice) = choices.items().find(|choice| choice.get("index").as_u64().unwrap_or(0) == 0) {
        let [delta, message] = choice.pick(["delta", "message"]);
        read_content(message.present().unwrap_or(delta).get("content"), said);
    }
    let finished = kind.is("response.output_item.done").then_some(item);
    for item in output.items().chain(finished).filter(|item| item.get("type").is("message")) {
        read_content(item.get("content"), said);
    }
    read_content(content, said);
    read_block(block, said);
    read_block(delta, said);
}

fn read_content(content: Json<'_>, said: &mut String) {
    said.extend(content.text());
    content.items().for_each(|block| read_block(block, said));
}

fn read_block(block: Json<'_>, said: &mut String) {
    let [kind, text] = block.pick(["type", "text"]);
    if ["text", "text_delta", "output_text"].into_iter().any(|wanted| kind.is(wanted)) {
        said.extend(text.text());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn stream(events: &[Value]) -> String {
        events.iter().map(|event| format!("event: x\ndata: {event}\n\n")).collect()
    }

    #[test]
    fn every_api_whole_or_streamed_gives_the_words_once_and_no_thinking() {
        let piece =
            |index: u64, text: &str| json!({"choices": [{"index": index, "delta": {"content": text}}]});
        let thought = json!({"type": "reasoning", "content": [{"type": "text", "text": "Hm."}]});
        let message = json!({"type": "message", "content": [{"type": "output_text", "text": "Hi \"you\""}]});
        let blocks = json!([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Hi \"you\""}]);
        for reply in [
            json!({"choices": [{"message": {"content": "Hi \"you\"", "reasoning": "Hm."}}]}).to_string(),
            stream(&[piece(0, "Hi "), piece(1, "Bye"), piece(0, "\"you\"")]),
            json!({"content": blocks}).to_string(),
            stream(&[
                json!({"delta": {"type": "thinking_delta", "thinking": "Hm."}}),
                json!({"content_block": {"type": "text", "text": "Hi "}}),
                json!({"delta": {"type": "text_delta", "text": "\"you\""}}),
            ]),
            json!({"output": [thought, message]}).to_string(),
            stream(&[
                json!({"type": "response.output_text.delta", "delta": "Hi \"you\""}),
                json!({"type": "response.output_item.done", "item": message}),
                json!({"type": "response.completed", "response": {"output": [message]}}),
            ]),
        ] {
            let mut said = String::new();
            gather(reply.as_bytes(), &mut said);
            assert_eq!(said, "Hi \"you\"", "{reply}");
        }
    }
}
