//! Cuts a value into large parts, each of which the process holds once however many values contain it.
//!
//! Parts are cut from the leaves up, and are named by the SHA-256 of their packed text. That is how engines store
//! them too, so a part is hashed once, and one that is in memory is not read again.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Json, JsonInner, Repr};

pub const LARGE_BYTES: usize = 16 * 1024;

/// The JSON parser stops at 128 levels, and an event adds levels around a value, so a value is split at this depth.
pub const DEEP_LEVELS: usize = 100;

const HASH_BYTES: usize = 64;

pub type Hash = String;

/// The hashes of a value's parts, by JSON pointer.
pub type References = BTreeMap<String, Hash>;

/// The cache holds only weak references. It affects memory and speed, never a result.
static PART_CACHE: LazyLock<Mutex<PartCache>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct PartCache {
    by_hash: HashMap<Hash, Weak<JsonInner>>,
    /// The latest string of each length. A template copies a string for each item of a list, and comparing is
    /// much quicker than hashing.
    by_length: HashMap<usize, Weak<JsonInner>>,
}

/// The size of a value once its large parts have been taken out.
#[derive(Clone, Copy)]
struct InlineSize {
    bytes: usize,
    levels: usize,
}

impl InlineSize {
    const CONTAINER: Self = Self { bytes: 4, levels: 0 };

    fn of(value: &Value) -> Self {
        match value {
            Value::Array(items) => {
                items.iter().fold(Self::CONTAINER, |all, item| all.with("", Self::of(item)))
            }
            Value::Object(fields) => {
                fields.iter().fold(Self::CONTAINER, |all, (name, field)| all.with(name, Self::of(field)))
            }
            scalar => Self { bytes: scalar.as_str().map_or(4, str::len), levels: 0 },
        }
    }

    fn with(self, name: &str, member: Self) -> Self {
        Self { bytes: self.bytes + name.len() + member.bytes + 2, levels: self.levels.max(member.levels + 1) }
    }

    fn is_large(self) -> bool {
        self.bytes >= LARGE_BYTES || self.levels >= DEEP_LEVELS
    }
}

impl Json {
    /// Returns the same value, with each large part replaced by the process's one copy of it.
    pub fn shared(self) -> Self {
        if self.0.hash.is_some() {
            return self;
        }
        if let Repr::Plain(value) = &self.0.repr
            && !InlineSize::of(value).is_large()
        {
            return self;
        }
        match self.into_repr() {
            Repr::Plain(mut value) => cut(&mut value).1.unwrap_or_else(|| Self::new(value)),
            Repr::List(items) => Self::list(items.into_iter().map(Self::shared).collect()).sealed(),
            Repr::Object(fields) => {
                Self::object(fields.into_iter().map(|(name, field)| (name, field.shared())).collect())
                    .sealed()
            }
            text => Self::of(text),
        }
    }

    /// Returns the part with this hash, if any value in the process holds it.
    pub fn part_in_memory(hash: &str) -> Option<Self> {
        PART_CACHE.lock().by_hash.get(hash)?.upgrade().map(Self)
    }

    /// Puts `part` at a JSON pointer. Returns `None` if there is no such place.
    pub fn graft(&mut self, pointer: &str, part: Self) -> Option<()> {
        let mut place = self;
        for step in pointer.split('/').skip(1) {
            let node = Arc::get_mut(&mut place.0)?;
            node.repr = match std::mem::take(&mut node.repr) {
                Repr::Plain(Value::Array(items)) => Repr::List(items.into_iter().map(Self::new).collect()),
                Repr::Plain(Value::Object(fields)) => {
                    Repr::Object(fields.into_iter().map(|(name, field)| (name, Self::new(field))).collect())
                }
                repr => repr,
            };
            place = match &mut node.repr {
                Repr::List(items) => items.get_mut(step.parse::<usize>().ok()?)?,
                Repr::Object(fields) => fields.get_mut(&step.replace("~1", "/").replace("~0", "~"))?,
                Repr::Plain(_) | Repr::Text(_) => return None,
            };
        }
        *place = part;
        Some(())
    }

    /// Returns the value with null in place of each part, and adds the parts to `references` under the pointer `at`.
    pub fn outline(&self, at: &str, references: &mut References) -> Value {
        match &self.0.hash {
            Some(hash) => {
                references.insert(at.to_owned(), hash.clone());
                Value::Null
            }
            None => self.outline_inside(at, references),
        }
    }

    fn outline_inside(&self, at: &str, references: &mut References) -> Value {
        let mut member = |name: &str, json: &Self| {
            json.outline(&format!("{at}/{}", name.replace('~', "~0").replace('/', "~1")), references)
        };
        match &self.0.repr {
            Repr::Plain(_) | Repr::Text(_) => self.to_value(),
            Repr::List(items) => {
                items.iter().enumerate().map(|(index, item)| member(&index.to_string(), item)).collect()
            }
            Repr::Object(fields) => {
                fields.iter().map(|(name, field)| (name.clone(), member(name, field))).collect()
            }
        }
    }

    /// Adds the value if it is a part, and the parts inside it.
    pub fn collect_parts(&self, parts: &mut HashMap<Hash, Self>) {
        if self.0.hash.as_ref().is_none_or(|hash| parts.insert(hash.clone(), self.clone()).is_none()) {
            self.children().for_each(|(_, child)| child.collect_parts(parts));
        }
    }

    /// Returns the text under which a part is stored.
    pub fn packed(&self) -> String {
        if self.children().all(|(_, child)| child.is_small()) {
            return self.to_string();
        }
        let mut references = References::new();
        let outline = self.outline_inside("", &mut references);
        packed(&outline, &references)
    }

    fn children(&self) -> Box<dyn Iterator<Item = (&str, &Self)> + '_> {
        match &self.0.repr {
            Repr::List(items) => Box::new(items.iter().map(|item| ("", item))),
            Repr::Object(fields) => Box::new(fields.iter().map(|(name, field)| (name.as_str(), field))),
            Repr::Plain(_) | Repr::Text(_) => Box::new(std::iter::empty()),
        }
    }

    /// Returns whether a shared value is neither a part nor contains one.
    fn is_small(&self) -> bool {
        self.0.hash.is_none() && matches!(self.0.repr, Repr::Plain(_))
    }

    fn inline_size(&self) -> InlineSize {
        match &self.0.repr {
            _ if self.0.hash.is_some() => InlineSize { bytes: HASH_BYTES, levels: 0 },
            Repr::Plain(value) => InlineSize::of(value),
            _ => self
                .children()
                .fold(InlineSize::CONTAINER, |all, (name, child)| all.with(name, child.inline_size())),
        }
    }

    /// Finishes a list or an object whose members are shared.
    fn sealed(self) -> Self {
        if self.inline_size().is_large() {
            self.into_part()
        } else if self.children().all(|(_, child)| child.is_small()) {
            Self::new(self.into_value())
        } else {
            self
        }
    }

    fn into_part(self) -> Self {
        let length = self.as_str().map(str::len);
        let alike = length.and_then(|length| PART_CACHE.lock().by_length.get(&length)?.upgrade()).map(Self);
        if let Some(same) = alike.filter(|alike| *alike == self) {
            return same;
        }
        let (text, size) = (self.packed(), self.size());
        let hash = hash_of(&text);
        let is_text = length.is_none() && self.children().all(|(_, child)| child.is_small());
        let raw = if is_text { serde_json::value::RawValue::from_string(text).ok() } else { None };
        let repr = raw.map_or_else(|| self.into_repr(), Repr::Text);
        let new = Arc::new(JsonInner {
            repr,
            hash: Some(hash.clone()),
            size: size.into(),
            expanded: OnceLock::new(),
        });

        let mut parts = PART_CACHE.lock();
        let node = parts.by_hash.get(&hash).and_then(Weak::upgrade).unwrap_or_else(|| new.clone());
        remember(&mut parts.by_hash, hash, &node);
        if let Some(length) = length {
            remember(&mut parts.by_length, length, &node);
        }
        Self(node)
    }
}

/// If the value is large or contains a large part, takes it out of `value` and returns it shared.
fn cut(value: &mut Value) -> (InlineSize, Option<Json>) {
    let (mut inline_size, mut taken) = (InlineSize::CONTAINER, HashMap::new());
    let mut visit = |index: usize, name: &str, member: &mut Value| {
        let (inner, shared) = cut(member);
        inline_size = inline_size.with(name, inner);
        taken.extend(shared.map(|shared| (index, shared)));
    };
    match value {
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(index, item)| visit(index, "", item)),
        Value::Object(fields) => {
            fields.iter_mut().enumerate().for_each(|(index, (name, field))| visit(index, name, field));
        }
        _ => inline_size = InlineSize::of(value),
    }
    if taken.is_empty() && !inline_size.is_large() {
        return (inline_size, None);
    }
    let has_parts = !taken.is_empty();
    let mut member = |index: usize, value: Value| taken.remove(&index).unwrap_or_else(|| Json::new(value));
    let shared = match value.take() {
        Value::Array(items) if has_parts => {
            Json::list(items.into_iter().enumerate().map(|(index, item)| member(index, item)).collect())
                .sealed()
        }
        Value::Object(fields) if has_parts => {
            let fields =
                fields.into_iter().enumerate().map(|(index, (name, field))| (name, member(index, field)));
            Json::object(fields.collect()).sealed()
        }
        whole => Json::new(whole).into_part(),
    };
    (shared.inline_size(), Some(shared))
}

fn remember<K: Eq + std::hash::Hash>(known: &mut HashMap<K, Weak<JsonInner>>, key: K, node: &Arc<JsonInner>) {
    if known.len() == known.capacity() {
        known.retain(|_, node| node.strong_count() > 0);
        known.reserve(known.len());
    }
    known.insert(key, Arc::downgrade(node));
}

/// Returns the stored form: one line of JSON, and a second line with the references if there are any.
pub fn packed(value: &Value, references: &References) -> String {
    if references.is_empty() {
        value.to_string()
    } else {
        format!("{value}\n{}", serde_json::json!(references))
    }
}

pub fn hash_of(text: &str) -> Hash {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
