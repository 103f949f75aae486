//! Text with `{{ name }}` placeholders for a call's arguments. A substituted value is never expanded again.

use serde_json::Value;

use super::error::ToolError;

pub struct ArgPattern {
    /// The text before the first name.
    pub head: String,
    /// Each name, and the text after it.
    rest: Vec<(String, String)>,
}

impl ArgPattern {
    /// Braces around anything but a name are text, as in `docker ps --format '{{.ID}}'`.
    pub fn parse(text: &str) -> Self {
        let mut parts = text.split("{{");
        let mut pattern = Self { head: parts.next().unwrap_or_default().to_owned(), rest: Vec::new() };
        for part in parts {
            match part.split_once("}}").filter(|(name, _)| is_name(name.trim())) {
                Some((name, after)) => pattern.rest.push((name.trim().to_owned(), after.to_owned())),
                None => {
                    let text = pattern.rest.last_mut().map_or(&mut pattern.head, |(_, after)| after);
                    text.extend(["{{", part]);
                }
            }
        }
        pattern
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rest.iter().map(|(name, _)| name.as_str())
    }

    pub fn is_literal(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn fill(&self, args: &Value, escape: impl Fn(String) -> String) -> Result<String, ToolError> {
        let mut text = self.head.clone();
        for (name, after) in &self.rest {
            if args[name].is_null() {
                return Err(ToolError::argument(name, "is missing"));
            }
            text.extend([escape(as_text(&args[name])).as_str(), after]);
        }
        Ok(text)
    }
}

/// Returns a string unchanged, and any other value as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_character)
}

/// The characters that chat completions allow in a function's name.
pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}
