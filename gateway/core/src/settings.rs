//! Small types that many sections of the configuration use.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

/// The pattern of a `${NAME}` reference, which may stand for any value.
pub const VARIABLE: &str = r"\$\{";

/// A credential, which no log or message shows.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    /// Without the line end that a secret read from a file often has.
    pub fn expose(&self) -> &str {
        self.0.trim()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// Stands for a `Duration` that `humantime` reads.
pub struct DurationSchema;

impl JsonSchema for DurationSchema {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let pattern = format!(r"^ *(0|([0-9.]+ *[a-zA-Zµ]+ *)+)$|{VARIABLE}");
        json_schema!({"description": "Such as 500ms, 30s or 5m.", "type": "string", "pattern": pattern})
    }
}

/// A setting that failed its check.
#[derive(Debug, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct FieldError {
    /// The path of the field, such as `routes[0].targets`.
    pub field: String,
    pub cause: String,
}

impl FieldError {
    pub fn new(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into() }
    }

    /// Prefixes the field's path with the section that holds it.
    pub fn within(self, section: &str) -> Self {
        Self { field: format!("{section}.{}", self.field), ..self }
    }
}

/// Checks that a name is safe to use in headers, logs and metric labels.
pub fn check_name(field: &str, name: &str) -> Result<(), FieldError> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.@".contains(letter);
    if (1..=64).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(FieldError::new(
        field,
        format!("the name {name:?} must be 1 to 64 letters, digits or any of - _ . @"),
    ))
}
