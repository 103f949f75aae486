//! Reads and writes a flow's text.

use orkas_shared::config::{ConfigError, Source};
use serde::ser::{Error, Serialize, Serializer};
use serde_json::Value;

use crate::number::exact_float;

/// YAML reads a value that starts with `{{` as a map, so this adds a hint to the parser's error.
pub fn parse(file: &str, text: &str) -> Result<Source, ConfigError> {
    Source::parse(file, text).map_err(|mut error| {
        let line = error.line.and_then(|line| text.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
        if line.match_indices("{{").any(|(at, _)| line[..at].trim_end().ends_with([':', '-', '[', ','])) {
            error.cause += "; a template needs quotes around it, as in \"{{ inputs.name }}\"";
        }
        error
    })
}

/// Returns a flow, or a part of one, as YAML.
pub fn to_yaml(flow: &Value) -> String {
    // JSON is YAML too, and can hold any number.
    serde_saphyr::to_string(&PlainNumbers(flow)).unwrap_or_else(|_| format!("{flow:#}\n"))
}

/// Serializes numbers as plain numbers. `Value` uses a form that only `serde_json` understands.
struct PlainNumbers<'a>(&'a Value);

impl Serialize for PlainNumbers<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => out.collect_seq(items.iter().map(PlainNumbers)),
            Value::Object(fields) => {
                out.collect_map(fields.iter().map(|(name, it)| (name, PlainNumbers(it))))
            }
            Value::Number(number) => match (number.as_i128(), exact_float(number)) {
                (Some(integer), _) => out.serialize_i128(integer),
                (None, Some(float)) => out.serialize_f64(float),
                (None, None) => Err(S::Error::custom("the number has too many digits")),
            },
            other => other.serialize(out),
        }
    }
}
