//! Checks the inputs that a flow declares, and those that a run is given.

use std::collections::BTreeMap;

use orkas_shared::config::did_you_mean;
use serde_json::{Map, Value, json};

use super::{SchemaError, conforms, validator};
use crate::error::{AtKey, CheckError, FieldError};
use crate::run::{FlowDefinition, Json, Work};

const AGENT_INPUTS: [&str; 2] = ["prompt", "messages"];

/// Checks the inputs of a run of `work`, and adds the defaults.
pub fn accept_inputs(work: &Work, given: Value) -> Result<Json, CheckError> {
    match work {
        Work::Flow { flow, .. } => InputSchemas::of(flow).accept(given).map(Json::new),
        Work::Agent { .. } => check_agent_inputs(&given).map(|()| given.into()),
        Work::Goal(_) => Ok(Json::new(input_object(given)?.into())),
    }
}

pub fn input_object(given: Value) -> Result<Map<String, Value>, CheckError> {
    match given {
        Value::Object(given) => Ok(given),
        Value::Null => Ok(Map::new()),
        _ => Err(CheckError("the inputs must be an object".into())),
    }
}

/// An agent takes a `prompt`, chat `messages`, or messages and then a prompt.
fn check_agent_inputs(inputs: &Value) -> Result<(), CheckError> {
    let mut names = inputs.as_object().into_iter().flat_map(|inputs| inputs.keys());
    let (prompt, messages) = (&inputs["prompt"], &inputs["messages"]);
    let is_chat = |list: &Vec<Value>| !list.is_empty() && list.iter().all(|one| one["role"].is_string());
    Err(CheckError(if let Some(name) = names.find(|name| !AGENT_INPUTS.contains(&name.as_str())) {
        format!("an agent has no input {name:?}{}", did_you_mean(name, AGENT_INPUTS))
    } else if prompt.is_null() && messages.is_null() {
        "an agent needs the input `prompt` or `messages`".into()
    } else if !prompt.is_null() && prompt.as_str().is_none_or(|prompt| prompt.trim().is_empty()) {
        "`prompt` must be text, and not blank".into()
    } else if !messages.is_null() && !messages.as_array().is_some_and(is_chat) {
        "`messages` must be a list of chat messages, each with a `role`".into()
    } else {
        return Ok(());
    }))
}

/// The JSON Schema of each of a flow's inputs.
pub struct InputSchemas(BTreeMap<String, Value>);

impl InputSchemas {
    pub fn of(flow: &FlowDefinition) -> Self {
        Self(flow.inputs.iter().map(|(name, schema)| (name.clone(), schema.clone().into())).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = FieldError> {
        self.0.iter().filter_map(|(name, schema)| check_declaration(&format!("inputs.{name}"), schema).err())
    }

    /// Returns one JSON Schema for all inputs, in the shape of a tool's parameters.
    pub fn parameters(&self) -> Value {
        let required = self.0.iter().filter(|(_, schema)| schema.get("default").is_none());
        let required: Vec<_> = required.map(|(name, _)| name).collect();
        json!({"type": "object", "properties": self.0, "required": required, "additionalProperties": false})
    }

    fn accept(&self, given: Value) -> Result<Value, CheckError> {
        let mut given = input_object(given)?;
        if let Some(name) = given.keys().find(|name| !self.0.contains_key(*name)) {
            let hint = did_you_mean(name, self.names());
            return Err(CheckError(format!("the flow has no input {name:?}{hint}")));
        }
        let accepted = self.0.iter().map(|(name, schema)| {
            let value = match (given.remove(name), schema.get("default")) {
                (None, None) => return Err(CheckError(format!("input {name:?} is required"))),
                (None, Some(default)) | (Some(Value::Null), Some(default @ Value::Null)) => default.clone(),
                (Some(value), _) => {
                    coerce(schema, value).map_err(|error| CheckError(format!("input {name:?}: {error}")))?
                }
            };
            Ok((name.clone(), value))
        });
        accepted.collect()
    }
}

fn check_declaration(key: &str, schema: &Value) -> Result<(), FieldError> {
    if schema["required"].is_boolean() {
        let cause = "an input is required unless it has a `default`; `default: null` makes it optional";
        return Err(FieldError::new(format!("{key}.required"), cause));
    }
    validator(schema).at_key(key)?;
    let default = schema.get("default").filter(|default| !default.is_null());
    default.map_or(Ok(()), |default| conforms(schema, default)).at_key(format!("{key}.default"))
}

/// A command line has only text, so text that does not fit the schema is parsed as JSON.
fn coerce(schema: &Value, value: Value) -> Result<Value, SchemaError> {
    let Err(error) = conforms(schema, &value) else { return Ok(value) };
    let text = value.as_str().filter(|_| schema["type"] != "string");
    let parsed = text.and_then(|text| serde_json::from_str(text).ok()).ok_or(error)?;
    conforms(schema, &parsed).map(|()| parsed)
}
