//! Converts a chat request to a run request. Settings such as `temperature` are ignored, because the agent has its own.

use orkas_core::flow::InputSchemas;
use orkas_core::run::FlowDefinition;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::models::ChatModel;
use crate::access::Caller;
use crate::api::ApiError;
use crate::service::{RunRequest, Service};

#[derive(Deserialize, ToSchema)]
pub struct ChatRequest {
    /// `agent/NAME`, `flow/NAME` or `flow/NAME@VERSION`.
    pub model: String,
    #[schema(value_type = Vec<Object>)]
    messages: Vec<Map<String, Value>>,
    stream: Option<bool>,
    #[schema(inline)]
    stream_options: Option<StreamOptions>,
    n: Option<u64>,
    tool_choice: Option<Value>,
    /// Only `{"type": "text"}` is taken.
    response_format: Option<Value>,
    // These are read only to be refused.
    #[schema(ignore)]
    budget: Option<Value>,
    #[schema(ignore)]
    memory: Option<Value>,
    #[schema(ignore)]
    inputs: Option<Value>,
    #[schema(ignore)]
    grant: Option<Value>,
    #[schema(ignore)]
    secrets: Option<Value>,
    #[schema(ignore)]
    caller: Option<Value>,
}

#[derive(Deserialize, ToSchema)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl ChatRequest {
    pub fn streams(&self) -> bool {
        self.stream == Some(true)
    }

    pub fn wants_usage(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    pub fn into_run(self, service: &Service, caller: &Caller) -> Result<RunRequest, ApiError> {
        if let Some(reason) = self.unsupported_field() {
            return Err(ApiError::invalid(reason));
        }
        let mut run = RunRequest::default();
        let flows = service.flows(caller)?;
        match ChatModel::find(&flows, &self.model)? {
            ChatModel::Agent(name) => {
                (run.agent, run.inputs) = (Some(name.into()), json!({"messages": self.messages}))
            }
            ChatModel::Flow(name, flow) => {
                (run.flow, run.inputs) = (name.into(), self.inputs_of(flow)?);
            }
        }
        Ok(run)
    }

    /// Explains the first field that a client would rely on but that a run cannot honour.
    fn unsupported_field(&self) -> Option<&'static str> {
        let is_text = |format: &Value| format["type"] == "text";
        let causes = [
            (self.messages.is_empty(), "`messages` is empty"),
            (self.n.is_some_and(|n| n != 1), "a run has one answer, so `n` must be 1"),
            (
                self.tool_choice.as_ref().is_some_and(forces_a_call),
                "a run calls its own tools and never the client's, so `tool_choice` cannot demand one",
            ),
            (
                !self.response_format.as_ref().is_none_or(is_text),
                "the agent or the flow shapes its own answer, so `response_format` must be of the type `text`",
            ),
            (self.budget.is_some(), "a chat takes no `budget`; set it in the agent or the flow"),
            (
                self.memory.is_some(),
                "a chat takes no `memory`; name the scope in the header `x-orkas-memory`",
            ),
            (
                self.inputs.is_some(),
                "a chat takes no `inputs`; send them as the last user message, or to `POST /v1/runs`",
            ),
            (self.grant.is_some(), "a chat takes no `grant`; use a token that has it, or `POST /v1/runs`"),
            (self.secrets.is_some(), "a chat takes no `secrets`; they belong in the daemon's configuration"),
            (self.caller.is_some(), "a chat takes no `caller`; the token says who calls"),
        ];
        causes.into_iter().find(|(applies, _)| *applies).map(|(_, cause)| cause)
    }

    fn inputs_of(&self, flow: &FlowDefinition) -> Result<Value, ApiError> {
        let typed = InputSchemas::of(flow);
        let (schema, declared) = (typed.parameters(), typed.names().collect::<Vec<_>>());
        let has = |name| declared.contains(&name);
        let mut inputs = Map::new();
        if has("messages") {
            inputs.insert("messages".into(), json!(self.messages));
        }
        if has("prompt") {
            inputs.insert("prompt".into(), self.last_user_text()?.into());
        }
        if !inputs.is_empty() || declared.is_empty() {
            return Ok(inputs.into());
        }
        let text = self.last_user_text()?;
        let named = serde_json::from_str::<Map<String, Value>>(&text).ok();
        let named = named.filter(|given| given.keys().all(|name| declared.contains(&name.as_str())));
        match (named, schema["required"].as_array().map(Vec::as_slice), &declared[..]) {
            (Some(given), ..) => Ok(given.into()),
            (_, Some([Value::String(only)]), _) => Ok(json!({only: text})),
            (_, _, [only]) => Ok(json!({*only: text})),
            _ => Err(ApiError::invalid(format!(
                "write the flow's inputs ({}) as a JSON object",
                declared.join(", ")
            ))),
        }
    }

    fn last_user_text(&self) -> Result<String, ApiError> {
        let is_users = |message: &&Map<String, Value>| message.get("role").is_some_and(|role| role == "user");
        let last = self
            .messages
            .iter()
            .rfind(is_users)
            .ok_or_else(|| ApiError::invalid("no message has the role `user`"))?;
        let texts = match last.get("content") {
            Some(Value::Array(parts)) => parts.iter().map(|part| part["text"].as_str()).collect(),
            content => content.and_then(Value::as_str).map(|text| vec![text]),
        };
        Ok(texts.ok_or_else(|| ApiError::invalid("the last user message must be text alone"))?.join("\n"))
    }
}

fn forces_a_call(choice: &Value) -> bool {
    let modes = [choice, &choice["type"], &choice["allowed_tools"]["mode"]];
    !modes.iter().any(|mode| matches!(mode.as_str(), Some("auto" | "none")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(field: &str, value: Value) -> Option<&'static str> {
        let request =
            json!({"model": "agent/a", "messages": [{"role": "user", "content": "Hi"}], field: value});
        serde_json::from_value::<ChatRequest>(request).unwrap().unsupported_field()
    }

    #[test]
    fn a_field_that_a_client_would_rely_on_is_refused_by_name() {
        let own =
            ["budget", "memory", "inputs", "grant", "secrets", "caller"].map(|field| (field, json!({})));
        for (field, value) in own.into_iter().chain([
            ("response_format", json!({"type": "json_object"})),
            ("response_format", json!("json")),
            ("tool_choice", json!("required")),
            ("tool_choice", json!({"type": "function", "function": {"name": "f"}})),
            ("tool_choice", json!({"type": "allowed_tools", "allowed_tools": {"mode": "required"}})),
        ]) {
            assert!(check(field, value).expect(field).contains(&format!("`{field}`")), "{field}");
        }
    }

    #[test]
    fn what_front_ends_send_unasked_is_taken() {
        for (field, value) in [
            ("temperature", json!(0.5)),
            ("tools", json!([{"type": "function", "function": {"name": "f"}}])),
            ("tool_choice", json!("auto")),
            ("tool_choice", json!({"type": "allowed_tools", "allowed_tools": {"mode": "auto"}})),
            ("response_format", json!({"type": "text"})),
            ("response_format", Value::Null),
        ] {
            assert_eq!(check(field, value), None, "{field}");
        }
    }
}
