//! One case: what a run is given, and what must be true of it afterwards.

use std::collections::BTreeMap;

use orkas_core::flow::{conforms, validator};
use orkas_core::number::{is_integer, normalized};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Number, Value, json};

use super::error::CaseError;
use super::numbers::DecimalMark;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    #[serde(alias = "id", deserialize_with = "text")]
    pub name: String,
    prompt: Option<String>,
    messages: Option<Vec<Value>>,
    inputs: Map<String, Value>,
    /// Nodes that are approved when they ask.
    #[serde(deserialize_with = "texts")]
    pub approve: Vec<String>,
    pub answers: BTreeMap<String, String>,
    pub callbacks: BTreeMap<String, Value>,

    #[serde(alias = "expected", deserialize_with = "allow_null")]
    equals: Option<Value>,
    #[serde(deserialize_with = "texts")]
    contains: Vec<String>,
    #[serde(deserialize_with = "texts")]
    excludes: Vec<String>,
    matches: Option<String>,
    schema: Option<Value>,
    #[serde(deserialize_with = "texts")]
    calls: Vec<String>,
    #[serde(deserialize_with = "texts")]
    avoids: Vec<String>,

    #[serde(skip)]
    decimal_mark: DecimalMark,
}

impl Case {
    pub(super) fn with_decimal_mark(self, decimal_mark: DecimalMark) -> Self {
        Self { decimal_mark, ..self }
    }

    /// Returns the inputs for a flow that declares these `schemas`. `prompt` and `messages` are ordinary inputs, so an
    /// agent and a flow can share a case.
    pub fn inputs(&self, schemas: &Value) -> Result<Value, CaseError> {
        let prompt = self.prompt.as_ref().map(|prompt| ("prompt".to_owned(), json!(prompt)));
        let messages = self.messages.as_ref().map(|messages| ("messages".to_owned(), json!(messages)));
        let mut inputs = Map::new();
        for (written, value) in self.inputs.clone().into_iter().chain(prompt).chain(messages) {
            let name = declared_name(&written, schemas);
            let value = self
                .typed(value, &schemas[name])
                .map_err(|error| CaseError::Input { name: name.to_owned(), source: error.into() })?;
            if inputs.insert(name.to_owned(), value).is_some() {
                return Err(CaseError::DuplicateInput { name: name.to_owned() });
            }
        }
        Ok(inputs.into())
    }

    /// Converts a spreadsheet's text to a number or a boolean if the input's schema does not accept text.
    fn typed(&self, value: Value, schema: &Value) -> Result<Value, CaseError> {
        match value.as_str().filter(|_| schema.is_object() && schema["type"] != "string") {
            Some(text) if conforms(schema, &value).is_err() => {
                Ok(self.decimal_mark.read(text)?.map_or_else(|| as_json(&value), Value::Number))
            }
            _ => Ok(value),
        }
    }

    /// Parses a number from a file with decimal commas, so that it can be compared with one that has a point.
    fn with_point(&self, text: &str) -> Option<Number> {
        self.decimal_mark.read(text).ok()?.filter(|_| self.decimal_mark == DecimalMark::Comma)
    }

    /// Models and spreadsheets produce only text, so text is parsed as JSON when the other side is not text.
    fn equals_failure(&self, output: &Value) -> Option<String> {
        let wanted = self.equals.as_ref()?;
        let is_same = |wanted: Value| normalized(wanted) == normalized(as_json(output));
        let number = wanted.as_str().map_or(Ok(None), |text| self.decimal_mark.read(text));
        let is_equal = match (wanted, output, number) {
            (Value::String(wanted), Value::String(output), _) => {
                wanted.trim().lines().eq(output.trim().lines())
                    || self.with_point(wanted).is_some_and(|number| number.as_str() == output.trim())
            }
            (_, _, Ok(Some(number))) => is_same(number.into()),
            (_, _, Ok(None)) => is_same(as_json(wanted)),
            (_, _, Err(error)) => return Some(format!("cannot be judged: {error}")),
        };
        (!is_equal).then(|| format!("is not {wanted}"))
    }

    pub fn named_tools(&self) -> impl Iterator<Item = &str> {
        self.calls.iter().chain(&self.avoids).map(String::as_str)
    }

    pub(super) fn check(&self) -> Result<(), CaseError> {
        let is_broken = |schema: &Value| validator(schema).is_err();
        if self.pattern().as_ref().is_some_and(is_broken) {
            return Err(CaseError::Pattern);
        }
        if self.schema.as_ref().is_some_and(is_broken) {
            return Err(CaseError::Schema);
        }
        Ok(())
    }

    fn pattern(&self) -> Option<Value> {
        self.matches.as_ref().map(|pattern| json!({"pattern": pattern}))
    }

    /// Returns the first expectation that a run with this output and these tool calls does not meet.
    pub fn first_failure(&self, output: &Value, called: &BTreeMap<String, u64>) -> Option<String> {
        let text = output.as_str().map_or_else(|| output.to_string(), |text| text.trim().to_owned());
        let lower = text.to_lowercase();
        let has = |part: &&String| {
            lower.contains(&part.to_lowercase())
                || self.with_point(part).is_some_and(|it| lower.contains(it.as_str()))
        };
        let was_called = |tool: &&String| called.contains_key(*tool);
        let schema_error =
            |schema| conforms(schema, output).or_else(|_| conforms(schema, &as_json(output))).err();
        let failures = [
            self.equals_failure(output),
            self.contains.iter().find(|part| !has(part)).map(|part| format!("lacks {part:?}")),
            self.excludes.iter().find(has).map(|part| format!("has {part:?}")),
            (self.pattern().filter(|pattern| conforms(pattern, &json!(text)).is_err()))
                .map(|pattern| format!("does not match {}", pattern["pattern"])),
            self.schema
                .as_ref()
                .and_then(schema_error)
                .map(|cause| format!("does not fit the schema: {cause}")),
        ];
        let failure = failures.into_iter().flatten().next().map(|failure| format!("the output {failure}"));
        failure
            .or_else(|| {
                self.calls.iter().find(|tool| !was_called(tool)).map(|tool| format!("{tool} was not called"))
            })
            .or_else(|| self.avoids.iter().find(was_called).map(|tool| format!("{tool} was called")))
    }
}

/// Finds the only input that has this name, ignoring case and treating spaces, `_` and `-` alike.
fn declared_name<'a>(written: &'a str, schemas: &'a Value) -> &'a str {
    let plain = |name: &str| name.to_lowercase().replace([' ', '-'], "_");
    let declared = schemas.as_object().into_iter().flat_map(Map::keys);
    match declared.filter(|name| plain(name) == plain(written)).collect::<Vec<_>>()[..] {
        [only] => only,
        _ => written,
    }
}

fn as_json(value: &Value) -> Value {
    let parse = |text: &str| match text.trim() {
        "TRUE" | "True" => Some(true.into()),
        "FALSE" | "False" => Some(false.into()),
        text => serde_json::from_str(text).ok(),
    };
    value.as_str().and_then(parse).unwrap_or_else(|| value.clone())
}

fn allow_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

fn text<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    as_text(Value::deserialize(from)?)
}

/// Accepts one text, or a list of them.
fn texts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(from)? {
        Value::Array(all) => all.into_iter().map(as_text).collect(),
        one => Ok(vec![as_text(one)?]),
    }
}

/// Fractions are refused because they have lost their spelling: `1.50` would be searched for as `1.5`.
fn as_text<E: serde::de::Error>(value: Value) -> Result<String, E> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) if is_integer(&number) => Ok(number.to_string()),
        _ => Err(E::custom("expected text; put it in quotes")),
    }
}
