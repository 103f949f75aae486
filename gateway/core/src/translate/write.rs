//! Writes JSON around values that are copied as they were spelled.

use crate::json::{self, Json};

#[derive(Default)]
pub struct Object(String);

impl Object {
    pub fn of_type(kind: &str) -> Self {
        Self::default().text("type", kind)
    }

    /// `json` is JSON text already.
    pub fn raw(mut self, name: &str, json: impl AsRef<str>) -> Self {
        self.0.extend([if self.0.is_empty() { "{\"" } else { ",\"" }, name, "\":", json.as_ref()]);
        self
    }

    pub fn maybe(self, name: &str, json: Option<impl AsRef<str>>) -> Self {
        match json {
            Some(json) => self.raw(name, json),
            None => self,
        }
    }

    /// Leaves out a null.
    pub fn copy(self, name: &str, value: Json<'_>) -> Self {
        self.maybe(name, value.present().map(Json::source))
    }

    pub fn text(self, name: &str, text: &str) -> Self {
        self.raw(name, json::quote(text))
    }

    pub fn number(self, name: &str, number: u64) -> Self {
        self.raw(name, number.to_string())
    }

    /// Leaves out an empty list.
    pub fn list(self, name: &str, items: &[String]) -> Self {
        self.maybe(name, (!items.is_empty()).then(|| list(items)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn end(self) -> String {
        if self.is_empty() { "{}".to_owned() } else { self.0 + "}" }
    }
}

pub fn list(items: &[String]) -> String {
    ["[", &items.join(","), "]"].concat()
}

/// A string as it is spelled between its quotes; empty for any other value. Spellings can be joined
/// without decoding them, which keeps even half of a surrogate pair.
pub fn spelling(string: Json<'_>) -> &str {
    string.source().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default()
}

pub fn quoted(spelling: &str) -> String {
    ["\"", spelling, "\""].concat()
}
