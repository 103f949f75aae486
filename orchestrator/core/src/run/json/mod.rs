//! A JSON value that nodes, events and runs share without copying it.
//!
//! Its large parts can be shared too: see [`Json::shared`]. Dereferencing such a value expands it in full and keeps
//! that copy, so code that handles any node's output should walk [`Json::members`] or serialize it.

mod parts;
mod size;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::Write;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

pub use parts::{DEEP_LEVELS, Hash, LARGE_BYTES, References, hash_of, packed};
pub use size::Size;

#[derive(Clone, Default)]
pub struct Json(Arc<JsonInner>);

#[derive(Default)]
struct JsonInner {
    repr: Repr,
    /// Only a large part has a hash, which is the name that it is stored under.
    hash: Option<Hash>,
    size: OnceLock<Size>,
    expanded: OnceLock<Box<Value>>,
}

enum Repr {
    Plain(Value),
    /// A large list or object as text, which takes a tenth of the memory of a parsed value.
    Text(Box<RawValue>),
    List(Vec<Json>),
    Object(IndexMap<String, Json>),
}

/// The top level of a value.
pub enum Members<'a> {
    List(&'a [Json]),
    Object(&'a IndexMap<String, Json>),
    /// It has no shared part inside.
    Whole(&'a Value),
}

impl Json {
    pub fn new(value: Value) -> Self {
        Self::of(Repr::Plain(value))
    }

    pub fn list(items: Vec<Self>) -> Self {
        Self::of(Repr::List(items))
    }

    pub fn object(fields: IndexMap<String, Self>) -> Self {
        Self::of(Repr::Object(fields))
    }

    fn of(repr: Repr) -> Self {
        Self(Arc::new(JsonInner { repr, ..JsonInner::default() }))
    }

    pub fn members(&self) -> Members<'_> {
        match &self.0.repr {
            Repr::List(items) => Members::List(items),
            Repr::Object(fields) => Members::Object(fields),
            Repr::Plain(_) | Repr::Text(_) => Members::Whole(self),
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Repr::Plain(value) = &self.0.repr { value.as_str() } else { None }
    }

    /// Returns an expanded copy, without caching it.
    pub fn to_value(&self) -> Value {
        match &self.0.repr {
            Repr::Plain(value) => value.clone(),
            // The text was written from a value that is less deep than the parser allows.
            Repr::Text(text) => serde_json::from_str(text.get()).unwrap_or_default(),
            Repr::List(items) => items.iter().map(Self::to_value).collect(),
            Repr::Object(fields) => {
                fields.iter().map(|(name, field)| (name.clone(), field.to_value())).collect()
            }
        }
    }

    pub fn into_value(self) -> Value {
        match self.into_repr() {
            Repr::Plain(value) => value,
            Repr::List(items) => items.into_iter().map(Self::into_value).collect(),
            Repr::Object(fields) => {
                fields.into_iter().map(|(name, field)| (name, field.into_value())).collect()
            }
            text => Self::of(text).to_value(),
        }
    }

    /// Copies only the top level, and only if others share it.
    fn into_repr(self) -> Repr {
        Arc::try_unwrap(self.0).map(|node| node.repr).unwrap_or_else(|node| match &node.repr {
            Repr::Plain(value) => Repr::Plain(value.clone()),
            Repr::Text(text) => Repr::Text(text.clone()),
            Repr::List(items) => Repr::List(items.clone()),
            Repr::Object(fields) => Repr::Object(fields.clone()),
        })
    }

    /// Others who share the value do not see the change.
    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        let mut value = std::mem::take(self).into_value();
        change(&mut value);
        *self = Self::new(value);
    }

    /// Returns the start of the value's JSON text, without serializing the rest.
    pub fn text_up_to(&self, bytes: usize) -> String {
        let mut start = vec![0; bytes];
        let mut room = &mut start[..];
        // Serializing stops with an error once the buffer is full.
        serde_json::to_writer(room.by_ref(), self).ok();
        let written = bytes - room.len();
        start[..written].utf8_chunks().next().map(|chunk| chunk.valid().to_owned()).unwrap_or_default()
    }
}

impl Default for Repr {
    fn default() -> Self {
        Self::Plain(Value::Null)
    }
}

impl Deref for Json {
    type Target = Value;

    fn deref(&self) -> &Value {
        match &self.0.repr {
            Repr::Plain(value) => value,
            _ => self.0.expanded.get_or_init(|| Box::new(self.to_value())),
        }
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self::new(value)
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self::new(text.into())
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0.repr, &other.0.repr) {
            _ if Arc::ptr_eq(&self.0, &other.0) => true,
            (Repr::Plain(one), Repr::Plain(other)) => one == other,
            (Repr::List(one), Repr::List(other)) => one == other,
            (Repr::Object(one), Repr::Object(other)) => one == other,
            _ => self.to_value() == other.to_value(),
        }
    }
}

impl Eq for Json {}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0.repr {
            Repr::Plain(value) => value.serialize(serializer),
            Repr::Text(text) => text.serialize(serializer),
            Repr::List(items) => serializer.collect_seq(items),
            Repr::Object(fields) => serializer.collect_map(fields),
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::new)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.repr {
            Repr::Plain(value) => value.fmt(f),
            _ if f.alternate() => self.to_value().fmt(f),
            _ => f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?),
        }
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
