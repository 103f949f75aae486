//! One message's tokens, which never depend on the messages around it.

use orkas_shared::tokens::Tokens;

use super::{PER_MESSAGE, text};
use crate::catalogue::Counting;
use crate::json::Json;
use crate::protocol::media;

const PER_NAME: Tokens = Tokens(1);
const PER_CALL: Tokens = Tokens(5);
const PER_LEGACY_CALL: Tokens = Tokens(3);
/// Parallel calls are wrapped in one call that lists them.
const PARALLEL_WRAPPER: Tokens = Tokens(10);
const PER_PARALLEL_CALL: Tokens = Tokens(3);

pub fn message(message: Json<'_>, counting: Counting) -> Tokens {
    role_and_tokens(message, counting).1
}

/// The message's `role` and its tokens, and whether it has parts that may be media, from one pass over it.
pub fn role_and_tokens(message: Json<'_>, counting: Counting) -> (Json<'_>, Tokens, bool) {
    let mut has_parts = false;
    let (mut role, mut name, mut tokens) = (Json::NULL, Json::NULL, PER_MESSAGE);
    for (field, value) in message.fields().filter(|(_, value)| !value.is_null()) {
        match &*field.text().unwrap_or_default() {
            "role" => role = value,
            "name" => name = value,
            "content" => {
                (tokens, has_parts) = (tokens + content(value, counting), has_parts || value.is_array())
            }
            "tool_calls" => tokens += calls(value, counting),
            "function_call" => {
                let [name, arguments] = value.pick(["name", "arguments"]);
                tokens += PER_LEGACY_CALL + text(name, counting.encoding) + content(arguments, counting);
            }
            "refusal" | "reasoning" | "reasoning_content" | "reasoning_text" | "thinking" => {
                tokens += content(value, counting);
            }
            "reasoning_details" | "thinking_blocks" => {
                let texts = value.items().flat_map(|block| block.pick(["text", "summary", "thinking"]));
                tokens += texts.map(|thought| text(thought, counting.encoding)).sum();
            }
            "audio" => (tokens, has_parts) = (tokens + media::file(Json::NULL), true),
            _ => {}
        }
    }
    // A tool's name was counted with its call, and a function's stands in place of the role.
    if role.is("function") {
        tokens += text(name, counting.encoding) - Tokens(1);
    } else if name.is_string() && !role.is("tool") {
        tokens += PER_NAME + text(name, counting.encoding);
    }
    (role, tokens, has_parts)
}

fn content(value: Json<'_>, counting: Counting) -> Tokens {
    if value.is_array() {
        value.items().map(|item| part(item, counting)).sum()
    } else {
        part(value, counting)
    }
}

fn part(part: Json<'_>, counting: Counting) -> Tokens {
    if !part.is_object() {
        return text(part, counting.encoding);
    }
    let [own_text, refusal, image, audio, file] =
        part.pick(["text", "refusal", "image_url", "input_audio", "file"]);
    if own_text.is_string() || refusal.is_string() {
        text(own_text, counting.encoding) + text(refusal, counting.encoding)
    } else if !image.is_null() {
        let [url, detail] = image.pick(["url", "detail"]);
        media::image(url.present().unwrap_or(image), detail, counting.openai_images())
    } else if !audio.is_null() {
        let [data, format] = audio.pick(["data", "format"]);
        media::audio(data, format)
    } else if !file.is_null() {
        media::file(file.get("file_data"))
    } else {
        media::unknown(part, counting)
    }
}

fn calls(calls: Json<'_>, counting: Counting) -> Tokens {
    let (mut count, mut tokens) = (0, Tokens::ZERO);
    for call in calls.items() {
        let [function, custom] = call.pick(["function", "custom"]);
        let [name, arguments, input] =
            function.present().unwrap_or(custom).pick(["name", "arguments", "input"]);
        // The model is also shown the name with the result, whose message holds only an id.
        tokens += PER_CALL
            + text(name, counting.encoding) * 2
            + content(arguments, counting)
            + text(input, counting.encoding);
        count += 1;
    }
    if count > 1 { tokens + PARALLEL_WRAPPER + PER_PARALLEL_CALL * count } else { tokens }
}
