//! Stores each large part of a document once, under its SHA-256, wherever in the JSON it lies.
//!
//! A packed document is a line of JSON with `null` for every part that was taken out. If any was, a second
//! line maps JSON pointers to hashes. Users' data is only ever on the first line, so it cannot pose as a
//! reference. A stored part is a packed document itself.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use orkas_core::run::{DEEP_LEVELS, LARGE_BYTES, References, packed};
pub use orkas_core::run::{Hash, hash_of};
use quick_cache::sync::Cache;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::location;

pub const MAX_TRANSFERS: usize = 16;
const MAX_CACHED_HASHES: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("a large value: {0}")]
    Store(#[from] object_store::Error),
    #[error("the large value {0} is damaged")]
    Damaged(Hash),
    #[error("the large value {0} differs from its copy")]
    CopyDiffers(String),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

pub struct Values {
    /// Its writes must be durable when they return.
    store: Arc<dyn ObjectStore>,
    stored: Cache<Hash, ()>,
}

impl Values {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, stored: Cache::new(MAX_CACHED_HASHES) }
    }

    /// Returns once the parts that [`split`] took out are durable. The caller must first record a run as their owner.
    pub async fn store(&self, parts: HashMap<Hash, impl Into<String>>) -> Result<(), ValueError> {
        stream::iter(parts)
            .map(Ok)
            .try_for_each_concurrent(MAX_TRANSFERS, |(hash, part)| self.put(hash, part))
            .await
    }

    /// Returns whether this process knows that the value is stored.
    pub fn is_stored(&self, hash: &Hash) -> bool {
        self.stored.contains_key(hash)
    }

    /// Forgets that a value is stored, because it may have been deleted. The next `store` writes it again.
    pub fn forget(&self, hash: &Hash) {
        self.stored.remove(hash);
    }

    /// The caller must have checked that no run owns the values.
    pub async fn delete(&self, hashes: &[Hash]) -> Result<(), ValueError> {
        hashes.iter().for_each(|hash| self.forget(hash));
        Ok(location::delete(&*self.store, hashes.iter().map(|hash| path(hash)).collect()).await?)
    }

    /// Returns the values that these packed documents refer to, directly or through other values.
    pub async fn needed_by(
        &self,
        documents: impl IntoIterator<Item = &String>,
    ) -> Result<BTreeSet<Hash>, ValueError> {
        let mut unread: Vec<Hash> = documents.into_iter().flat_map(|text| references_in(text)).collect();
        let mut needed = BTreeSet::new();
        while let Some(hash) = unread.pop() {
            if !needed.insert(hash.clone()) {
                continue;
            }
            match self.get(&hash).await {
                Ok(text) => unread.extend(references_in(&text)),
                Err(ValueError::Damaged(_) | ValueError::Store(object_store::Error::NotFound { .. })) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(needed)
    }

    pub async fn unpack<T: DeserializeOwned>(&self, text: &str) -> Result<T, ValueError> {
        if !text.contains('\n') {
            return Ok(serde_json::from_str(text)?);
        }
        let (document, missing) = parse(text, "")?;
        Ok(orkas_core::number::from_value(self.fill(document, missing).await?)?)
    }

    pub(super) async fn fill(
        &self,
        mut document: Value,
        mut missing: Vec<(String, Hash)>,
    ) -> Result<Value, ValueError> {
        while !missing.is_empty() {
            let get = |(at, hash): (String, Hash)| async move {
                self.get(&hash).await.map(|text| (at, hash, text))
            };
            let parts = stream::iter(std::mem::take(&mut missing)).map(get);
            let mut parts = parts.buffer_unordered(MAX_TRANSFERS);
            while let Some((at, hash, text)) = parts.try_next().await? {
                let (part, inner) = parse(&text, &at)?;
                *document.pointer_mut(&at).ok_or(ValueError::Damaged(hash))? = part;
                missing.extend(inner);
            }
        }
        Ok(document)
    }

    async fn put(&self, hash: Hash, part: impl Into<String>) -> Result<(), ValueError> {
        // Concurrent stores of the same part share one write.
        let write = async { self.store.put(&path(&hash), part.into().into()).await.map(drop) };
        Ok(self.stored.get_or_insert_async(&hash, write).await?)
    }

    pub(super) async fn get(&self, hash: &Hash) -> Result<String, ValueError> {
        let text = String::from_utf8(self.store.get(&path(hash)).await?.bytes().await?.into()).ok();
        text.filter(|text| hash_of(text) == *hash).ok_or_else(|| ValueError::Damaged(hash.clone()))
    }
}

/// Returns the packed document, and the parts that it refers to.
pub(super) fn split(document: &impl Serialize) -> serde_json::Result<(String, HashMap<Hash, String>)> {
    let (text, mut parts) = (serde_json::to_string(document)?, HashMap::new());
    if text.len() < LARGE_BYTES && text.matches(['[', '{']).count() < DEEP_LEVELS {
        return Ok((text, parts));
    }
    let mut document = serde_json::to_value(document)?;
    let rest = take_parts(&mut document, &mut parts);
    Ok((packed(&document, &rest.references), parts))
}

/// What is left of a value once its large parts are out.
#[derive(Default)]
pub(super) struct Remainder {
    bytes: usize,
    levels: usize,
    pub references: References,
}

/// Works from the leaves up, so that a part has the same hash whatever it is wrapped in.
pub(super) fn take_parts(value: &mut Value, parts: &mut HashMap<Hash, String>) -> Remainder {
    let mut rest = Remainder { bytes: value.as_str().map_or(4, str::len), ..Remainder::default() };
    let mut visit = |name: &dyn ToString, name_bytes: usize, child: &mut Value| {
        let mut inner = take_parts(child, parts);
        if inner.bytes >= LARGE_BYTES || inner.levels >= DEEP_LEVELS {
            let part = packed(&child.take(), &inner.references);
            let hash = hash_of(&part);
            parts.insert(hash.clone(), part);
            inner = Remainder { bytes: hash.len(), levels: 0, references: [(String::new(), hash)].into() };
        }
        rest.bytes += name_bytes + inner.bytes + 2;
        rest.levels = rest.levels.max(inner.levels + 1);
        for (at, hash) in inner.references {
            let name = name.to_string().replace('~', "~0").replace('/', "~1");
            rest.references.insert(format!("/{name}{at}"), hash);
        }
    };
    match value {
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(index, item)| visit(&index, 0, item)),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| visit(name, name.len(), field)),
        _ => {}
    }
    rest
}

/// Parses a packed document. Its references are returned with the JSON pointer `at` as their prefix.
pub(super) fn parse(text: &str, at: &str) -> serde_json::Result<(Value, Vec<(String, Hash)>)> {
    let (value, references) = text.split_once('\n').unwrap_or((text, "{}"));
    let references: References = serde_json::from_str(references)?;
    let references = references.into_iter().map(|(inner, hash)| (format!("{at}{inner}"), hash));
    Ok((serde_json::from_str(value)?, references.collect()))
}

/// Returns the hashes that a packed document refers to directly. A damaged document refers to none.
pub fn references_in(packed: &str) -> impl Iterator<Item = Hash> + use<> {
    let references = packed.split_once('\n').and_then(|(_, line)| serde_json::from_str(line).ok());
    Option::<References>::unwrap_or_default(references).into_values()
}

pub fn path(hash: &str) -> Path {
    Path::from_iter(["v1", hash.get(..2).unwrap_or_default(), hash])
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;
    use serde_json::json;

    use super::*;

    fn values() -> (Values, Arc<InMemory>) {
        let store = Arc::new(InMemory::new());
        (Values::new(store.clone()), store)
    }

    impl Values {
        async fn pack(&self, document: &Value) -> Result<String, ValueError> {
            let (text, parts) = split(document)?;
            self.store(parts).await.map(|()| text)
        }
    }

    async fn round_trip(values: &Values, document: &Value) -> String {
        let text = values.pack(document).await.unwrap();
        assert_eq!(values.unpack::<Value>(&text).await.unwrap().to_string(), document.to_string());
        text
    }

    #[tokio::test]
    async fn a_large_value_is_stored_once_however_it_is_wrapped() {
        let (values, store) = values();
        let rows = Value::from_iter((0..3000).map(|id| json!({"id": id, "note": "a\nb"})));
        for document in [json!({"z": 1, "output": rows, "a": 2}), json!([{"a/b~": {"": [null, rows]}}, rows])]
        {
            assert!(round_trip(&values, &document).await.len() < 300);
        }
        assert_eq!(store.list(None).count().await, 1);
    }

    #[tokio::test]
    async fn parts_nest() {
        let list = Value::from_iter((0..400).map(|page| format!("{page}{}", "x".repeat(LARGE_BYTES))));
        let (values, _) = values();
        let text = round_trip(&values, &json!({"pages": list})).await;
        assert!(text.len() < 300);
        assert_eq!(values.needed_by([&text]).await.unwrap().len(), 401);
    }

    #[tokio::test]
    async fn a_value_too_deep_for_the_parser_comes_back() {
        round_trip(&values().0, &(0..250).fold(json!(1), |inner, _| json!([inner]))).await;
    }

    #[tokio::test]
    async fn damage_is_noticed() {
        let (values, store) = values();
        let part = json!("x".repeat(LARGE_BYTES));
        let text = values.pack(&json!([part])).await.unwrap();
        store.put(&path(&hash_of(&part.to_string())), "\"y\"".into()).await.unwrap();
        assert!(matches!(values.unpack::<Value>(&text).await, Err(ValueError::Damaged(_))));
    }
}
