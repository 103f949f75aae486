//! The snapshot's format. As in the journal, a large value is written once, under its SHA-256.

use std::collections::{BTreeMap, HashMap};

use orkas_core::run::RunId;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Journal;
use crate::engine::entry::Outline;
use crate::engine::values::{hash_of, parse};

const FORMAT: &str = "orkas.snapshot";
const VERSION: u64 = 1;

/// The key under which an entry maps JSON pointers to the values that belong there.
const REFERENCES: &str = "values";

/// A small file can name a value many times, or values within values.
const MOST_EXPANDED_BYTES: usize = 512 << 20;
const DEEPEST_VALUE: usize = 200;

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
    /// Refused, but only once the version is known to be this one.
    #[schema(ignore)]
    #[serde(flatten)]
    unknown: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Run {
    id: RunId,
    entries: Vec<Value>,
}

impl Snapshot {
    pub fn of(journals: Vec<Journal>) -> serde_json::Result<Self> {
        let (mut runs, mut parts) = (Vec::new(), HashMap::new());
        for Journal { id, entries } in journals {
            let entries = entries.into_iter().map(|entry| {
                let Outline { document: mut entry, references, parts: own } = Outline::of(&entry)?;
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

    pub fn open(self) -> Result<Vec<Journal>, String> {
        if self.format != FORMAT {
            return Err(format!("its `format` is not {FORMAT:?}; `orkas export` writes one"));
        }
        if self.version != VERSION {
            return Err(format!("it has version {}, and this orkas reads version {VERSION}", self.version));
        }
        if let Some(name) = self.unknown.keys().next() {
            return Err(format!("it has the unknown field `{name}`"));
        }
        let runs: Vec<Run> = serde_json::from_value(self.runs).map_err(|error| format!("runs: {error}"))?;
        let mut values = Expansion { values: &self.values, bytes: 0 };
        let journals = runs.into_iter().map(|Run { id, entries }| {
            let entries = entries.into_iter().zip(1..).map(|(entry, seq)| {
                values.entry(entry).map_err(|cause| format!("entry {seq} of run {id}: {cause}"))
            });
            Ok(Journal { entries: entries.collect::<Result<_, _>>()?, id })
        });
        journals.collect()
    }
}

struct Expansion<'a> {
    values: &'a Value,
    bytes: usize,
}

impl Expansion<'_> {
    fn entry(&mut self, mut entry: Value) -> Result<orkas_core::run::Entry, String> {
        if let Some(references) = entry.as_object_mut().and_then(|entry| entry.shift_remove(REFERENCES)) {
            let references: BTreeMap<String, String> =
                serde_json::from_value(references).map_err(|error| error.to_string())?;
            self.fill(&mut entry, references, 0)?;
        }
        let mut entry: orkas_core::run::Entry =
            orkas_core::number::from_value(entry).map_err(|error| error.to_string())?;
        entry.event.share_data();
        Ok(entry)
    }

    fn fill(
        &mut self,
        document: &mut Value,
        references: impl IntoIterator<Item = (String, String)>,
        depth: usize,
    ) -> Result<(), String> {
        for (pointer, hash) in references {
            let damaged = || format!("the value {hash} is damaged");
            let text = self.values[&hash].as_str().ok_or_else(|| format!("the value {hash} is missing"))?;
            let depth = depth + pointer.matches('/').count().max(1);
            self.bytes += text.len() + hash.len();
            if self.bytes > MOST_EXPANDED_BYTES || depth > DEEPEST_VALUE {
                let mebibytes = MOST_EXPANDED_BYTES >> 20;
                return Err(format!(
                    "written out, its values pass {mebibytes} MiB or {DEEPEST_VALUE} levels"
                ));
            }
            let (mut part, inner) =
                parse(text, "").ok().filter(|_| hash_of(text) == hash).ok_or_else(damaged)?;
            self.fill(&mut part, inner, depth)?;
            *document.pointer_mut(&pointer).ok_or_else(damaged)? = part;
        }
        Ok(())
    }
}
