//! How large a value is, as text and in memory.

use std::collections::HashSet;

use serde_json::Value;

use super::{Hash, Json, Repr};

/// The memory that a parsed value and an object's key take besides their text.
const BYTES_PER_VALUE: usize = 80;
const BYTES_PER_KEY: usize = 64;

/// The size of a fully expanded value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// Its length as compact JSON, counting an escaped character as if it were not escaped.
    pub bytes: usize,
    pub values: usize,
    pub keys: usize,
    pub levels: usize,
}

impl Size {
    pub fn of(value: &Value) -> Self {
        let bytes = match value {
            Value::Array(items) => return Self::around(items.iter().map(|item| (None, Self::of(item)))),
            Value::Object(fields) => {
                return Self::around(fields.iter().map(|(name, field)| (Some(name), Self::of(field))));
            }
            Value::String(text) => text.len() + 2,
            Value::Number(number) => number.as_str().len(),
            Value::Bool(false) => 5,
            Value::Bool(true) | Value::Null => 4,
        };
        Self { bytes, values: 1, ..Self::default() }
    }

    fn around<'a>(members: impl Iterator<Item = (Option<&'a String>, Self)>) -> Self {
        let mut size = Self { bytes: 1, values: 1, ..Self::default() };
        for (name, member) in members {
            size.bytes += name.map_or(0, |name| name.len() + 3) + member.bytes + 1;
            size.values += member.values;
            size.keys += member.keys + usize::from(name.is_some());
            size.levels = size.levels.max(member.levels + 1);
        }
        size.bytes = size.bytes.max(2);
        size
    }

    fn parsed_bytes(self) -> usize {
        self.bytes + self.values * BYTES_PER_VALUE + self.keys * BYTES_PER_KEY
    }
}

impl Json {
    pub fn size(&self) -> Size {
        *self.0.size.get_or_init(|| match &self.0.repr {
            Repr::Plain(value) => Size::of(value),
            Repr::Text(_) => Size::of(&self.to_value()),
            Repr::List(items) => Size::around(items.iter().map(|item| (None, item.size()))),
            Repr::Object(fields) => {
                Size::around(fields.iter().map(|(name, field)| (Some(name), field.size())))
            }
        })
    }

    /// Returns the memory that the value takes apart from the parts in `counted`, and adds its own parts there.
    /// `is_parsed` says whether its large lists and objects will be parsed.
    pub fn memory_beyond(&self, counted: &mut HashSet<Hash>, is_parsed: bool) -> usize {
        if self.0.hash.as_ref().is_some_and(|hash| !counted.insert(hash.clone())) {
            return 0;
        }
        let mut member = |json: &Self| BYTES_PER_VALUE + json.memory_beyond(counted, is_parsed);
        match &self.0.repr {
            Repr::Text(text) if !is_parsed => text.get().len(),
            Repr::Plain(_) | Repr::Text(_) => self.size().parsed_bytes(),
            Repr::List(items) => items.iter().map(member).sum(),
            Repr::Object(fields) => {
                fields.iter().map(|(name, field)| BYTES_PER_KEY + name.len() + member(field)).sum()
            }
        }
    }
}
