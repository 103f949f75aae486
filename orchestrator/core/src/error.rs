//! The errors for bad input. Both are the fault of whoever gave it, so trying again cannot help.

use orkas_shared::config::{ConfigError, Source};

/// A name or a value from a caller, a file or a model is not valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CheckError(pub String);

/// An error at a key such as `nodes.a.needs[0]`. A key that begins with `.` is relative to its node or agent.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct FieldError {
    pub key: String,
    pub cause: String,
    /// The tool that was not found, if that is the cause.
    pub unknown_tool: Option<String>,
}

impl FieldError {
    pub fn new(key: impl Into<String>, cause: impl ToString) -> Self {
        Self { key: key.into(), cause: cause.to_string(), unknown_tool: None }
    }

    /// Puts `parent` before the key.
    pub fn under(self, parent: &str) -> Self {
        Self { key: format!("{parent}{}", self.key), ..self }
    }

    /// Adds the file and the line.
    pub fn locate(self, source: &Source) -> ConfigError {
        ConfigError { unknown_name: self.unknown_tool, ..source.error_at(&self.key, self.cause) }
    }
}

pub trait AtKey<T> {
    /// Attaches the key at which the error was found.
    fn at_key(self, key: impl Into<String>) -> Result<T, FieldError>;
}

impl<T, E: std::error::Error> AtKey<T> for Result<T, E> {
    fn at_key(self, key: impl Into<String>) -> Result<T, FieldError> {
        self.map_err(|error| FieldError::new(key, error))
    }
}
