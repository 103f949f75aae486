//! From a chat request to a request for a run. Settings such as `temperature` are the agent's own to choose.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::models::Model;
use crate::access::Caller;
use crate::api::Problem;
use crate::flow::Inputs;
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

    pub fn into_run(self, service: &Service, caller: &Caller) -> Result<RunRequest, Problem> {
        self.check().map_err(Problem::invalid)?;
        let mut run = RunRequest::default();
        let flows = service.flows(caller)?;
        match Model::find(&flows, &self.model)? {
            Model::Agent(name) => {
                (run.agent, run.inputs) = (Some(name.into()), json!({"messages": self.messages}))
            }
            Model::Flow(name, flow) => {
                (run.flow, run.inputs) = (name.into(), self.inputs_of(flow).map_err(Problem::invalid)?);
            }
        }
        Ok(run)
    }

    /// Refuses what a client would rely on and not get.
    fn check(&self) -> Result<(), &'static str> {
        if self.messages.is_empty() {
            Err("`messages` is empty")
        } else if self.n.is_some_and(|n| n != 1) {
            Err("a run has one answer, so `n` must be 1")
        } else if self.tool_choice.as_ref().is_some_and(|choice| choice != "auto" && choice != "none") {
            Err("a run calls its own tools and never the client's, so `tool_choice` cannot demand one")
        } else {
            Ok(())
        }
    }

    fn inputs_of(&self, flow: &Value) -> Result<Value, String> {
        let typed = Inputs::of(flow);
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
            _ => Err(format!("write the flow's inputs ({}) as a JSON object", declared.join(", "))),
        }
    }

    fn last_user_text(&self) -> Result<String, String> {
        let is_users = |message: &&Map<String, Value>| message.get("role").is_some_and(|role| role == "user");
        let last = self.messages.iter().rfind(is_users).ok_or("no message has the role `user`")?;
        let texts = match last.get("content") {
            Some(Value::Array(parts)) => parts.iter().map(|part| part["text"].as_str()).collect(),
            content => content.and_then(Value::as_str).map(|text| vec![text]),
        };
        Ok(texts.ok_or("the last user message must be text alone")?.join("\n"))
    }
}
