//! A model node's request and its output. JSON is asked for through a forced tool call.

use serde_json::{Value, json};

use crate::flow::{ModelNode, conforms};
use crate::run::{Json, ModelCall, RunError, forced_answer, text_of};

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
    match (&node.schema, message["refusal"].as_str()) {
        (_, Some(refusal)) if text.is_empty() => {
            Err(RunError::failed(format!("the model refused: {refusal}")))
        }
        (None, _) if text.is_empty() && !message["content"].is_string() => {
            Err(RunError::failed("the model gave no text"))
        }
        (None, _) => Ok(text.into()),
        (Some(schema), _) => parse_structured(schema, &forced_answer(message)),
    }
}

fn parse_structured(schema: &Value, text: &str) -> Result<Json, RunError> {
    if text.is_empty() {
        return Err(RunError::failed("the model gave no answer"));
    }
    let parsed = serde_json::from_str::<Value>(text);
    let mut answer = parsed.map_err(|error| RunError::failed(error).at("the model's answer is not JSON"))?;
    if let Some(inner) = answer.get_mut(WRAPPER_KEY).filter(|_| is_wrapped(schema)) {
        answer = inner.take();
    }
    conforms(schema, &answer)
        .map_err(|error| RunError::failed(error).at("the model's answer does not fit the schema"))?;
    Ok(answer.into())
}
