//! Reads chat messages, in the forms that different servers send.

use serde_json::Value;

/// Returns whether chat completions accept `name` as the name of a function.
pub fn is_function_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// Returns the text of a message's `content`, which is a string or a list of parts.
pub fn text_of(content: &Value) -> String {
    let parts = content.as_array().into_iter().flatten();
    let texts = parts.filter_map(|part| part.as_str().or(part["text"].as_str()));
    content.as_str().into_iter().chain(texts).collect::<Vec<_>>().join("\n")
}

/// Returns a tool call's arguments as JSON text. Some servers send an object instead, or nothing if there are none.
pub fn arguments_of(call: &Value) -> String {
    match &call["function"]["arguments"] {
        Value::String(text) if !text.trim().is_empty() => text.clone(),
        Value::String(_) | Value::Null => "{}".to_owned(),
        other => other.to_string(),
    }
}

/// Returns the arguments of a forced tool call. Some local servers ignore `tool_choice`, so text is accepted too.
pub fn forced_answer(message: &Value) -> String {
    message["tool_calls"].get(0).map_or_else(|| text_of(&message["content"]), arguments_of)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_forced_answer_reads_alike_as_text_as_an_object_and_in_parts() {
        for message in [
            json!({"content": "Here.", "tool_calls": [{"function": {"arguments": r#"{"a":1}"#}}]}),
            json!({"tool_calls": [{"function": {"arguments": {"a": 1}}}]}),
            json!({"content": r#"{"a":1}"#, "tool_calls": []}),
            json!({"content": [{"type": "thinking"}, {"type": "text", "text": r#"{"a":1}"#}]}),
        ] {
            assert_eq!(forced_answer(&message), r#"{"a":1}"#);
        }
    }
}
