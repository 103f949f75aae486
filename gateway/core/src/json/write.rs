//! Writes JSON around values that are copied as they were spelled.

use super::Json;

/// A string this long is borrowed until [`ObjectWriter::end`], so that nesting does not copy it again.
const MIN_BORROWED_BYTES: usize = 256;

#[derive(Default)]
pub struct ObjectWriter<'a> {
    text: String,
    /// Long pieces, each with the offset in `text` at which it belongs.
    borrowed: Vec<(usize, &'a str)>,
}

pub fn object<'a>() -> ObjectWriter<'a> {
    ObjectWriter::default()
}

/// Starts an object with this `type`.
pub fn typed<'a>(kind: &str) -> ObjectWriter<'a> {
    object().spelled("type", kind)
}

impl<'a> ObjectWriter<'a> {
    /// Adds a value that is already JSON text.
    pub fn raw(mut self, name: &str, json: impl AsRef<str>) -> Self {
        self.text.extend([if self.is_empty() { "{\"" } else { ",\"" }, name, "\":", json.as_ref()]);
        self
    }

    pub fn optional(self, name: &str, json: Option<impl AsRef<str>>) -> Self {
        match json {
            Some(json) => self.raw(name, json),
            None => self,
        }
    }

    /// Adds `value`, unless it is null.
    pub fn copy(self, name: &str, value: Json<'_>) -> Self {
        self.optional(name, value.present().map(Json::source))
    }

    pub fn text(self, name: &str, text: &str) -> Self {
        self.raw(name, quote(text))
    }

    /// Adds a string from its [`Json::spelling`].
    pub fn spelled(self, name: &str, spelling: &str) -> Self {
        let mut writer = self.raw(name, "\"");
        writer.text.extend([spelling, "\""]);
        writer
    }

    /// Adds a string from spellings that may be long.
    pub fn joined(self, name: &str, spellings: impl IntoIterator<Item = &'a str>) -> Self {
        let mut writer = self.raw(name, "\"");
        for spelling in spellings {
            if spelling.len() < MIN_BORROWED_BYTES {
                writer.text += spelling;
            } else {
                writer.borrowed.push((writer.text.len(), spelling));
            }
        }
        writer.text.push('"');
        writer
    }

    pub fn number(self, name: &str, number: u64) -> Self {
        self.raw(name, number.to_string())
    }

    pub fn object(self, name: &str, object: Self) -> Self {
        self.raw(name, "").append(object)
    }

    /// Adds `items`, unless there are none.
    pub fn list(self, name: &str, items: impl IntoIterator<Item = Self>) -> Self {
        let mut items = items.into_iter();
        let Some(first) = items.next() else { return self };
        let mut writer = self.raw(name, "[").append(first);
        for item in items {
            writer.text.push(',');
            writer = writer.append(item);
        }
        writer.text.push(']');
        writer
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn end(self) -> String {
        let Self { text, borrowed } = object().append(self);
        let length = text.len() + borrowed.iter().map(|(_, piece)| piece.len()).sum::<usize>();
        let (mut json, mut written) = (String::with_capacity(length), 0);
        for (offset, piece) in borrowed {
            json.extend([&text[written..offset], piece]);
            written = offset;
        }
        json + &text[written..]
    }

    fn append(mut self, inner: Self) -> Self {
        self.borrowed.extend(inner.borrowed.iter().map(|(offset, piece)| (self.text.len() + offset, *piece)));
        self.text.extend([if inner.is_empty() { "{" } else { &inner.text }, "}"]);
        self
    }
}

pub fn list(items: &[String]) -> String {
    ["[", &items.join(","), "]"].concat()
}

/// Returns `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("a string always serializes")
}

/// Returns `text` as it is spelled between the quotes of a JSON string.
pub fn escape(text: &str) -> String {
    Json(quote(text).as_bytes()).spelling().to_owned()
}
