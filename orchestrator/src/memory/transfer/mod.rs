//! Memory as a file: Orkas's own export, and logs of OpenAI messages. A file is read whole before any of
//! it is stored, so a bad line stores nothing.

mod error;
mod export;
mod log;
#[cfg(test)]
mod tests;
mod time;

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

pub use error::ImportError;
use error::{FormatError, RecordError};
pub use export::{export_header, export_lines};
pub use time::{TimeError, read_time};

use orkas_core::run::Scope;

use super::store::{Due, ItemChange};
use super::{Item, Kind, Memory, MemoryInputError, Result, blocking, storable};

const MAX_BATCH_ITEMS: usize = 500;
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_CLASHES: usize = 20;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = MemoryBatch)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// Each item comes after those that it was derived from.
    #[serde(deserialize_with = "items_with_known_fields")]
    pub items: Vec<Item>,
    /// Whether the turns still need to be consolidated.
    #[serde(default)]
    pub consolidate: bool,
    /// Pairs of an item's id and its replacement's, for items that the scope may have from an earlier export.
    #[serde(default)]
    #[schema(value_type = Vec<Vec<String>>)]
    pub supersede: Vec<(String, String)>,
}

/// `Item` cannot refuse unknown fields itself, since a search result flattens it.
fn items_with_known_fields<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<Item>, D::Error> {
    #[derive(Deserialize)]
    struct ItemWithRest {
        #[serde(flatten)]
        item: Item,
        #[serde(flatten)]
        unknown: serde_json::Map<String, Value>,
    }

    let check = |ItemWithRest { item, unknown }| match unknown.keys().next() {
        Some(name) => Err(serde::de::Error::custom(format!("item {:?}: unknown field `{name}`", item.id))),
        None => Ok(item),
    };
    Vec::deserialize(from)?.into_iter().map(check).collect()
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = MemoryTaken)]
pub struct ImportCounts {
    pub added: usize,
    /// How many items were there already, or had been forgotten.
    pub skipped: usize,
    /// The first ids of messages that were skipped because a stored message has the same id and another text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clashes: Vec<String>,
}

impl std::ops::AddAssign for ImportCounts {
    fn add_assign(&mut self, more: Self) {
        self.added += more.added;
        self.skipped += more.skipped;
        self.clashes.extend(more.clashes);
        self.clashes.truncate(MAX_CLASHES);
    }
}

impl Memory {
    pub async fn import_batch(&self, scope: &Scope, batch: Batch) -> Result<ImportCounts> {
        let Batch { mut items, consolidate, supersede } = batch;
        let due = consolidate.then(|| Due { at: Timestamp::now(), max_waiting_turns: 0 });
        for turn in items.iter_mut().filter(|item| item.kind == Kind::Turn) {
            turn.sources = vec![turn.id.clone()];
        }
        items.iter().try_for_each(Item::check)?;
        let ids: Vec<String> = items.iter().map(|item| item.id.clone()).collect();
        let stored = self.store.get(scope, &ids).await?;
        let stored: HashMap<&String, &Item> = stored.iter().map(|item| (&item.id, item)).collect();
        let (mut merge, mut clashes) = (Vec::new(), Vec::new());
        for (item, existing) in items.iter().filter_map(|item| Some((item, stored.get(&item.id)?))) {
            if existing.text != storable(&item.text) {
                clashes.push(item.id.clone());
            } else if existing.sources != item.sources {
                merge.push((item.id.clone(), item.sources.clone()));
            }
        }
        clashes.truncate(MAX_CLASHES);
        let added = self.apply(scope, ItemChange { add: items, merge, supersede, due, finish: None }).await?;
        Ok(ImportCounts { added, skipped: ids.len() - added, clashes })
    }

    pub async fn import_file(&self, scope: &Scope, file: bytes::Bytes) -> Result<ImportCounts> {
        let mut counts = ImportCounts::default();
        let batches = blocking(move || Ok(read_file(&file, Timestamp::now()))).await?;
        for batch in batches.map_err(|error| MemoryInputError::Import(error.into()))? {
            counts += self.import_batch(scope, batch).await?;
        }
        Ok(counts)
    }
}

/// Parses a file into batches that each fit in one request. Messages with no time get `now`.
pub fn read_file(bytes: &[u8], now: Timestamp) -> Result<Vec<Batch>, ImportError> {
    let line_at = |offset: usize| 1 + bytes[..offset].iter().filter(|byte| **byte == b'\n').count();
    let text = str::from_utf8(bytes).map_err(|error| ImportError::Line {
        line: line_at(error.valid_up_to()),
        source: FormatError::NotUtf8,
    })?;
    let (mut export, mut log, mut is_export) =
        (export::ExportReader::default(), log::ChatLog::new(now), None);
    let mut take = |record: &RawValue| -> Result<(), RecordError> {
        let here = |error: FormatError| RecordError::at(record, error);
        let value: Value = log::parse(record)?;
        if value["format"] == export::FORMAT && is_export != Some(false) {
            is_export = Some(true);
            return export.read_header(&value).map_err(here);
        }
        if !*is_export.get_or_insert(false) {
            return log.take(record, &value);
        }
        let item: Item = serde_path_to_error::deserialize(value).map_err(|error| here(error.into()))?;
        item.check().map_err(|error| here(error.into()))?;
        export.items.push(item);
        Ok(())
    };
    let with_line = |error: RecordError| ImportError::Line {
        line: line_at(error.address - bytes.as_ptr().addr()),
        source: *error.source,
    };
    let body = text.trim_start_matches('\u{feff}');
    let mut records = serde_json::Deserializer::from_str(body).into_iter::<&RawValue>();
    while let Some(record) = records.next() {
        let record = record.map_err(|error| {
            // The error is reported at the record's start, because a truncated line is noticed only on a later one.
            let start = body[records.byte_offset()..].trim_start();
            with_line(RecordError::new(start.as_ptr().addr(), FormatError::NotJson(error)))
        })?;
        log::split_records(record)
            .and_then(|records| records.into_iter().try_for_each(&mut take))
            .map_err(with_line)?;
    }
    match is_export {
        Some(true) => Ok(export.batches()),
        Some(false) => Ok(batches(log.turns().map_err(with_line)?, true)),
        None => Err(ImportError::Empty),
    }
}

fn batches(items: Vec<Item>, consolidate: bool) -> Vec<Batch> {
    let (mut batches, mut bytes): (Vec<Batch>, usize) = Default::default();
    for item in items {
        let size = item.text.len() + item.sources.iter().map(String::len).sum::<usize>();
        bytes += size;
        match batches.last_mut().filter(|last| last.items.len() < MAX_BATCH_ITEMS && bytes <= MAX_BATCH_BYTES)
        {
            Some(last) => last.items.push(item),
            None => {
                batches.push(Batch { items: vec![item], consolidate, ..Batch::default() });
                bytes = size;
            }
        }
    }
    batches
}
