//! Validates values against the JSON Schemas that a flow's author or a planner wrote.

use jsonschema::Validator;
use serde_json::Value;

/// The library follows references by recursion, so a long chain of them would overflow the stack.
const MAX_REFERRING_PARTS: usize = 256;
/// A schema that refers to itself is followed anew at each level of a value.
const MAX_PARTS_TIMES_LEVELS: usize = 2048;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SchemaError {
    #[error("at most {MAX_REFERRING_PARTS} of a schema's objects and lists may hold a `$ref`")]
    TooManyReferences,
    #[error("this is not a JSON Schema: {0}")]
    InvalidSchema(String),
    #[error("it nests over {0} levels deep, too many for a schema with so many `$ref`s")]
    ValueTooDeep(usize),
    /// Says where the value breaks the schema, without quoting the value.
    #[error("{0}")]
    InvalidValue(String),
}

pub fn validator(schema: &Value) -> Result<Validator, SchemaError> {
    if referring_parts(schema) > MAX_REFERRING_PARTS {
        return Err(SchemaError::TooManyReferences);
    }
    jsonschema::validator_for(schema).map_err(|error| SchemaError::InvalidSchema(error.to_string()))
}

pub fn conforms(schema: &Value, value: &Value) -> Result<(), SchemaError> {
    let validator = validator(schema)?;
    let max_levels = MAX_PARTS_TIMES_LEVELS.checked_div(referring_parts(schema));
    if let Some(max) = max_levels.filter(|max| levels(value) > *max) {
        return Err(SchemaError::ValueTooDeep(max));
    }
    validator.validate(value).map_err(|error| match error.instance_path().as_str() {
        "" => SchemaError::InvalidValue(error.masked().to_string()),
        path => SchemaError::InvalidValue(format!("at {path}, {}", error.masked())),
    })
}

/// Counts the objects and lists that contain a reference at any depth. No chain of references is longer.
fn referring_parts(part: &Value) -> usize {
    let within: usize = children(part).map(referring_parts).sum();
    let refers = ["$ref", "$dynamicRef", "$recursiveRef"].iter().any(|key| part[key].is_string());
    within + usize::from(refers || within > 0)
}

fn levels(value: &Value) -> usize {
    children(value).map(|child| levels(child) + 1).max().unwrap_or(0)
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    value.as_array().into_iter().flatten().chain(fields)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chain(links: usize) -> Value {
        let link = |at| (format!("d{at}"), json!({"$ref": format!("#/$defs/d{}", at + 1)}));
        let end = (format!("d{links}"), json!({"type": "integer"}));
        json!({"$defs": Value::from_iter((0..links).map(link).chain([end])), "$ref": "#/$defs/d0"})
    }

    #[test]
    fn a_chain_of_references_is_followed_or_refused_and_never_overflows_the_stack() {
        assert_eq!(conforms(&chain(MAX_REFERRING_PARTS - 2), &json!(1)), Ok(()));
        assert_eq!(conforms(&chain(20_000), &json!(1)), Err(SchemaError::TooManyReferences));
    }

    #[test]
    fn a_recursive_schema_takes_a_value_only_as_deep_as_the_stack_allows() {
        let mut schema = chain(200);
        schema["$defs"]["d200"] = json!({"items": {"$ref": "#/$defs/d0"}});
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
        assert_eq!(conforms(&schema, &nested(10)), Ok(()));
        assert_eq!(conforms(&schema, &nested(120)), Err(SchemaError::ValueTooDeep(10)));
    }
}
