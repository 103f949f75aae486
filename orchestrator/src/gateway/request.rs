//! Builds the chat completion request for a model call.

use orkas_core::run::ModelCall;
use serde_json::{Value, json};

pub fn body(call: &ModelCall) -> Value {
    let mut body = call.settings.clone();
    body.retain(|field, _| !matches!(field.as_str(), "stream" | "stream_options" | "n"));
    body.insert("model".into(), json!(call.model));
    body.insert("messages".into(), json!(call.messages));
    if !call.tools.is_empty() {
        body.insert("tools".into(), json!(call.tools));
    }
    if let Some(name) = &call.force {
        body.insert("tool_choice".into(), json!({"type": "function", "function": {"name": name}}));
    }
    body.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_cannot_change_the_model_or_the_shape_of_the_answer() {
        let Value::Object(settings) = json!({"model": "dear", "stream": true, "n": 9, "seed": 1}) else {
            unreachable!()
        };
        let call = ModelCall { model: "cheap".into(), settings, ..ModelCall::default() };
        assert_eq!(body(&call), json!({"model": "cheap", "seed": 1, "messages": []}));
    }
}
