//! A client of one API is served by a target of the other.

mod governing;
mod sdk;
mod to_chat;
mod to_messages;

use crate::harness::*;

/// Has formatting that parsing and printing would change.
const SCHEMA: &str = r#"{"type":"object","properties":{"z":{"maximum":1e3},"a":{"default":1.50}},"required":["z","a"],"additionalProperties":false}"#;

/// One route down `targets`, of the providers `gpt` and `claude`.
struct Pair {
    gpt: Provider,
    claude: Provider,
    gateway: Gateway,
}

impl Pair {
    async fn start(targets: &str, route: &str) -> Self {
        let (gpt, claude) = (Provider::start().await, Provider::start().await);
        claude.always(Reply::json(200, message(json!([text("Hi.")]), "end_turn")));
        let yaml = format!(
            "providers:
  gpt: {{ base_url: '{}' }}
  claude: {{ base_url: '{}', api: anthropic }}
routes:
  - {{ model: '*', targets: [{targets}], retry: {{ max: 0 }}, {route} }}
",
            gpt.url, claude.url
        );
        Self { gateway: Setup::yaml(yaml).start().await, gpt, claude }
    }

    fn messages(&self, body: impl std::fmt::Display) -> Request {
        self.gateway.post("/messages?beta=true", body).header("x-api-key", "own-key")
    }
}

/// A request that both APIs take, with these fields added or replaced.
fn request(fields: Value) -> Value {
    let mut request = json!({"model": "m", "max_tokens": 4000, "messages": [user("Hello")]});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

fn with_schema(request: Value) -> String {
    request.to_string().replace(r#""SCHEMA""#, SCHEMA)
}

fn user(content: impl Into<Value>) -> Value {
    json!({"role": "user", "content": content.into()})
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn tool_use(id: &str, name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "id": id, "name": name, "input": input})
}

fn tool_call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn message(content: Value, stop_reason: impl Into<Value>) -> Value {
    let usage = json!({
        "input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30, "output_tokens": 7,
    });
    json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": "mock", "content": content,
        "stop_reason": stop_reason.into(), "usage": usage,
    })
}

fn completion(message: Value, finish_reason: &str) -> Reply {
    let usage = json!({"prompt_tokens": 240, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 200}});
    Reply::json(
        200,
        json!({"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}),
    )
}

fn anthropic_error(kind: &str, message: &str) -> Value {
    json!({"type": "error", "error": {"type": kind, "message": message}})
}

/// An Anthropic stream that has said "Hi", and goes on with `events`.
fn anthropic_stream(events: impl IntoIterator<Item = Value>) -> Reply {
    let opening = [
        json!({"type": "message_start", "message": message(json!([]), Value::Null)}),
        json!({"type": "content_block_start", "index": 0, "content_block": text("")}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}),
        json!({"type": "content_block_stop", "index": 0}),
    ];
    opening.into_iter().chain(events).fold(Reply::stream(), Reply::event)
}

fn call_delta(call: Value) -> Value {
    chat::delta(json!({"tool_calls": [call]}))
}
