//! A flow's typed inputs.

use std::collections::BTreeMap;

use orkas_shared::config::did_you_mean;
use serde_json::{Map, Value, json};

use super::{Flaw, conforms};

/// A JSON Schema for each name.
#[derive(Debug)]
pub struct Inputs(BTreeMap<String, Value>);

impl Inputs {
    pub(super) fn new(declared: BTreeMap<String, Map<String, Value>>) -> Self {
        Self(declared.into_iter().map(|(name, schema)| (name, schema.into())).collect())
    }

    /// The inputs of a flow that has been checked.
    pub fn of(flow: &Value) -> Self {
        let declared = flow["inputs"].as_object().into_iter().flatten();
        Self(declared.map(|(name, schema)| (name.clone(), schema.clone())).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(super) fn flaws(&self) -> impl Iterator<Item = Flaw> {
        self.0.iter().filter_map(|(name, schema)| {
            if schema["required"].is_boolean() {
                let cause =
                    "an input is required unless it has a `default`; `default: null` makes it optional";
                return Some((format!("inputs.{name}.required"), cause.into()));
            }
            if let Err(cause) = super::validator(schema) {
                return Some((format!("inputs.{name}"), cause));
            }
            let default = schema.get("default").filter(|default| !default.is_null())?;
            Some((format!("inputs.{name}.default"), conforms(schema, default).err()?))
        })
    }

    /// All of them as one JSON Schema, like a tool's parameters.
    pub fn parameters(&self) -> Value {
        let required = self.0.iter().filter(|(_, schema)| schema.get("default").is_none());
        let required: Vec<_> = required.map(|(name, _)| name).collect();
        json!({"type": "object", "properties": self.0, "required": required, "additionalProperties": false})
    }

    /// Checks `given`, an object or null, and adds the defaults.
    pub fn accept(&self, given: Value) -> Result<Value, String> {
        let mut given = match given {
            Value::Object(given) => given,
            Value::Null => Map::new(),
            _ => return Err("the inputs must be an object".into()),
        };
        if let Some(name) = given.keys().find(|name| !self.has(name)) {
            return Err(format!("the flow has no input {name:?}{}", did_you_mean(name, self.names())));
        }
        let accepted = self.0.iter().map(|(name, schema)| {
            let value = match (given.remove(name), schema.get("default")) {
                (None, None) => return Err(format!("input {name:?} is required")),
                (None, Some(default)) | (Some(Value::Null), Some(default @ Value::Null)) => default.clone(),
                (Some(value), _) => {
                    typed(schema, value).map_err(|cause| format!("input {name:?}: {cause}"))?
                }
            };
            Ok((name.clone(), value))
        });
        accepted.collect::<Result<Map<_, _>, _>>().map(Value::Object)
    }
}

/// A command line has only text, so text that does not fit is read as JSON.
fn typed(schema: &Value, value: Value) -> Result<Value, String> {
    let Err(cause) = conforms(schema, &value) else { return Ok(value) };
    let text = value.as_str().filter(|_| schema["type"] != "string");
    let parsed = text.and_then(|text| serde_json::from_str(text).ok()).ok_or(cause)?;
    conforms(schema, &parsed).map(|()| parsed)
}
