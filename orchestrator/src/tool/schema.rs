//! Checks arguments and outputs against a JSON Schema.

use jsonschema::Validator;
use serde_json::Value;

/// This is enough for a model to correct its call in one retry.
const MAX_ERRORS_REPORTED: usize = 5;

pub struct JsonValidator(Validator);

impl JsonValidator {
    /// A reference to another document is an error: none is ever fetched.
    pub fn compile(schema: &Value) -> Result<Self, String> {
        jsonschema::validator_for(schema).map(Self).map_err(|error| format!("not a JSON Schema: {error}"))
    }

    /// The error names paths but not values, which may be long or private.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        let causes = self.0.iter_errors(value).take(MAX_ERRORS_REPORTED).map(|error| {
            match error.instance_path().to_string().strip_prefix('/') {
                Some(place) => format!("{place}: {}", error.masked()),
                None => error.masked().to_string(),
            }
        });
        Err(causes.collect::<Vec<_>>().join("; "))
    }
}
