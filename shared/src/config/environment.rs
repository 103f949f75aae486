//! `${NAME}` and `${file:PATH}` in values. They are replaced after parsing, so they never add YAML structure.

use serde_json::Value;

use super::locations::{self, KeyLocations};

pub const FILE_PREFIX: &str = "file:";

/// Shorter values are unlikely to be secrets, and hiding them would garble the message.
const MIN_SECRET_BYTES: usize = 6;

/// The variables that were read, by name and value.
#[derive(Default)]
pub struct Expansion(Vec<(String, String)>);

impl Expansion {
    /// Fails with the key and the cause.
    pub fn apply(
        &mut self,
        value: &mut Value,
        key: &str,
        locations: &KeyLocations,
        variable: &mut impl FnMut(&str) -> Result<String, String>,
    ) -> Result<(), (String, String)> {
        match value {
            Value::Array(items) => (items.iter_mut().enumerate()).try_for_each(|(index, item)| {
                self.apply(item, &locations::item(key, index), locations, variable)
            }),
            Value::Object(fields) => (fields.iter_mut()).try_for_each(|(name, field)| {
                self.apply(field, &locations::field(key, name), locations, variable)
            }),
            Value::String(text) if text.contains("${") => {
                // A file holds a secret, which is text even if it is all digits.
                let may_be_typed = locations.is_unquoted_variable(key) && !text.contains(FILE_PREFIX);
                let text = self.expanded(text, variable).map_err(|cause| (key.to_owned(), cause))?;
                *value = match serde_json::from_str(&text) {
                    Ok(typed @ (Value::Number(_) | Value::Bool(_))) if may_be_typed => typed,
                    _ => text.into(),
                };
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn expanded(
        &mut self,
        mut rest: &str,
        variable: &mut impl FnMut(&str) -> Result<String, String>,
    ) -> Result<String, String> {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            text.push_str(before);
            if before.ends_with('$') {
                text.push('{');
                rest = after;
                continue;
            }
            let (reference, after) =
                after.split_once('}').ok_or("a `${` is never closed; write `$${` for the text")?;
            let (name, fallback) =
                reference.split_once(":-").map_or((reference, None), |(n, f)| (n, Some(f)));
            match (variable(name), fallback) {
                (Ok(value), _) => {
                    text.push_str(&value);
                    self.0.push((name.to_owned(), value));
                }
                (Err(_), Some(fallback)) => text.push_str(fallback),
                (Err(cause), None) => return Err(cause),
            }
            rest = after;
        }
        Ok(text + rest)
    }

    /// Replaces each variable's value in `message` with its name.
    pub fn redact(&self, message: String) -> String {
        let values = self.0.iter().map(|(name, value)| (name, value.trim()));
        values
            .filter(|(_, value)| value.len() >= MIN_SECRET_BYTES)
            .fold(message, |message, (name, value)| message.replace(value, &format!("${{{name}}}")))
    }
}
