//! A model node's request and its output. JSON is asked for through a forced tool call.

use serde_json::{Value, json};

use crate::flow::{ModelNode, conforms};
use crate::run::{Json, ModelCall, RunError, RunErrorKind, forced_answer, text_of};

const ANSWER_TOOL: &str = "answer";
/// A tool's parameters must be an object, so any other answer goes under this key.
const WRAPPER_KEY: &str = "value";

pub fn call(node: &ModelNode, model: String, messages: Vec<Json>) -> ModelCall {
    let tool = node.schema.as_ref().map(|schema| {
        let function =
            json!({"name": ANSWER_TOOL, "description": "Gives your answer.", "parameters": parameters(schema)});
        Json::new(json!({"type": "function", "function": function}))
    });
    ModelCall {
        model,
        messages,
        force: tool.is_some().then(|| ANSWER_TOOL.to_owned()),
        tools: tool.into_iter().collect(),
        max_output_tokens: node.max_tokens,
        allow_truncated: node.allow_truncated,
        settings: node.settings.clone(),
        ..ModelCall::default()
    }
}

fn is_wrapped(schema: &Value) -> bool {
    schema["type"] != "object"
}

fn parameters(schema: &Value) -> Value {
    let mut inner = schema.clone();
    if !is_wrapped(schema) {
        return inner;
    }
    let mut wrapper = json!({"type": "object", "required": [WRAPPER_KEY]});
    // References are resolved from the root.
    for key in ["$defs", "definitions"] {
        if let Some(definitions) = inner.as_object_mut().and_then(|inner| inner.shift_remove(key)) {
            wrapper[key] = definitions;
        }
    }
    wrapper["properties"] = json!({WRAPPER_KEY: inner});
    wrapper
}

pub fn output(node: &ModelNode, message: &Value) -> Result<Json, RunError> {
    let text = text_of(&message["content"]);
    let output = match (&node.schema, message["refusal"].as_str()) {
        (_, Some(refusal)) if text.is_empty() => Err(format!("the model refused: {refusal}")),
        (None, _) if text.is_empty() && !message["content"].is_string() => {
            Err("the model gave no text".into())
        }
        (None, _) => Ok(text.into()),
        (Some(schema), _) => structured(schema, &forced_answer(message)),
    };
    output.map(Json::new).map_err(|cause| RunError::new(RunErrorKind::Failed, cause))
}

fn structured(schema: &Value, written: &str) -> Result<Value, String> {
    if written.is_empty() {
        return Err("the model gave no answer".into());
    }
    let mut answer: Value =
        serde_json::from_str(written).map_err(|error| format!("the model's answer is not JSON: {error}"))?;
    if let Some(inner) = answer.get_mut(WRAPPER_KEY).filter(|_| is_wrapped(schema)) {
        answer = inner.take();
    }
    conforms(schema, &answer)
        .map_err(|cause| format!("the model's answer does not fit the schema: {cause}"))?;
    Ok(answer)
}
