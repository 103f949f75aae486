//! Checks arguments and outputs against a JSON Schema.

use super::SetupError;
use jsonschema::Validator;
use serde_json::Value;

/// This is enough for a model to correct its call in one retry.
const MAX_ERRORS_REPORTED: usize = 5;

#[derive(Debug, thiserror::Error)]
#[error("{}", .mismatches.join("; "))]
pub struct ValidationError {
    mismatches: Vec<String>,
}

pub struct JsonValidator(Validator);

impl JsonValidator {
    /// A reference to another document is an error: none is ever fetched.
    pub fn compile(key: &str, schema: &Value) -> Result<Self, SetupError> {
        let validator = jsonschema::validator_for(schema);
        validator.map(Self).map_err(|error| SetupError::at(key, format!("not a JSON Schema: {error}")))
    }

    /// The error names paths but not values, which may be long or private.
    pub fn check(&self, value: &Value) -> Result<(), ValidationError> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        let causes = self.0.iter_errors(value).take(MAX_ERRORS_REPORTED).map(|error| {
            match error.instance_path().to_string().strip_prefix('/') {
                Some(path) => format!("{path}: {}", error.masked()),
                None => error.masked().to_string(),
            }
        });
        Err(ValidationError { mismatches: causes.collect() })
    }
}
