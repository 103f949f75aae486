//! The snapshot's format. As in the journal, a large value is written once, under its SHA-256.

use std::collections::{BTreeMap, HashMap};

use orkas_core::run::{Entry, Hash, References, RunId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Journal, SnapshotError};
use crate::engine::entry::SplitEntry;
use crate::engine::values::{hash_of, parse};
use crate::error::BoxError;

pub const FORMAT: &str = "orkas.snapshot";
pub const VERSION: u64 = 1;

/// The key under which an entry maps JSON pointers to the values that belong there.
const REFERENCES: &str = "values";

/// These limit expansion, since a small file can refer to a value many times, or nest values.
pub const MAX_EXPANDED_BYTES: usize = 512 << 20;
pub const MAX_DEPTH: usize = 200;

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct Snapshot {
    /// Always `orkas.snapshot`.
    format: String,
    version: u64,
    /// The outermost run first, each with its `id` and the `entries` of its journal.
    #[schema(value_type = Vec<Object>)]
    runs: Value,
    /// Large values by their SHA-256.
    #[schema(value_type = Object)]
    values: Value,
    /// Unknown fields are rejected, but only after the version has been checked.
    #[schema(ignore)]
    #[serde(flatten)]
    unknown: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SnapshotRun {
    id: RunId,
    entries: Vec<Value>,
}

impl Snapshot {
    pub fn of(journals: Vec<Journal>) -> serde_json::Result<Self> {
        let (mut runs, mut parts) = (Vec::new(), HashMap::new());
        for Journal { id, entries } in journals {
            let entries = entries.into_iter().map(|entry| {
                let SplitEntry { document: mut entry, references, parts: own } = SplitEntry::of(&entry)?;
                parts.extend(own);
                if !references.is_empty() {
                    entry[REFERENCES] = json!(references);
                }
                Ok(entry)
            });
            let entries = entries.collect::<serde_json::Result<_>>()?;
            runs.push(Value::from_iter([("id", json!(id)), ("entries", entries)]));
        }
        let values =
            BTreeMap::from_iter(parts).into_iter().map(|(hash, part)| (hash, String::from(part))).collect();
        Ok(Self {
            format: FORMAT.into(),
            version: VERSION,
            runs: runs.into(),
            values,
            unknown: BTreeMap::new(),
        })
    }

    pub fn into_journals(self) -> Result<Vec<Journal>, SnapshotError> {
        if self.format != FORMAT {
            return Err(SnapshotError::WrongFormat);
        }
        if self.version != VERSION {
            return Err(SnapshotError::WrongVersion(self.version));
        }
        if let Some(name) = self.unknown.into_keys().next() {
            return Err(SnapshotError::UnknownField(name));
        }
        let runs: Vec<SnapshotRun> = serde_json::from_value(self.runs).map_err(SnapshotError::InvalidRuns)?;
        let mut expander = Expander { values: &self.values, bytes: 0 };
        let journals = runs.into_iter().map(|SnapshotRun { id, entries }| {
            let entries = entries.into_iter().zip(1..).map(|(entry, seq)| {
                let invalid = |source| SnapshotError::InvalidEntry { run: id.clone(), seq, source };
                expander.entry(entry).map_err(invalid)
            });
            Ok(Journal { entries: entries.collect::<Result<_, _>>()?, id })
        });
        journals.collect()
    }
}

/// Puts large values back into entries, and counts the bytes that this takes.
struct Expander<'a> {
    values: &'a Value,
    bytes: usize,
}

impl Expander<'_> {
    fn entry(&mut self, mut entry: Value) -> Result<Entry, BoxError> {
        if let Some(references) = entry.as_object_mut().and_then(|entry| entry.shift_remove(REFERENCES)) {
            let references: References = serde_json::from_value(references)?;
            self.fill(&mut entry, Vec::from_iter(references), 0)?;
        }
        let mut entry: Entry = orkas_core::number::from_value(entry)?;
        entry.event.share_data();
        Ok(entry)
    }

    fn fill(
        &mut self,
        into: &mut Value,
        references: Vec<(String, Hash)>,
        depth: usize,
    ) -> Result<(), SnapshotError> {
        for (pointer, hash) in references {
            let damaged = || SnapshotError::DamagedValue(hash.clone());
            let text = self.values[&hash].as_str().ok_or(SnapshotError::MissingValue(hash.clone()))?;
            let depth = depth + pointer.matches('/').count().max(1);
            self.bytes += text.len() + hash.len();
            if self.bytes > MAX_EXPANDED_BYTES || depth > MAX_DEPTH {
                return Err(SnapshotError::TooLarge);
            }
            let (mut part, inner) =
                parse(text, "").ok().filter(|_| hash_of(text) == hash).ok_or_else(damaged)?;
            self.fill(&mut part, inner, depth)?;
            *into.pointer_mut(&pointer).ok_or_else(damaged)? = part;
        }
        Ok(())
    }
}
