//! Packs and unpacks an entry without writing its input or output out in full, which may be many times larger
//! than the parts that it shares.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::values::{TRANSFERS_AT_ONCE, ValueError, Values, parse, take_parts};
use crate::run::{Entry, Hash, Json, References, packed};

/// An entry with null for each large part.
pub struct Outline {
    pub document: Value,
    pub references: References,
    pub parts: HashMap<Hash, Part>,
}

pub enum Part {
    Packed(String),
    /// It is packed only if it has yet to be stored.
    Shared(Json),
}

impl From<Part> for String {
    fn from(part: Part) -> Self {
        match part {
            Part::Packed(text) => text,
            Part::Shared(part) => part.packed(),
        }
    }
}

impl Outline {
    /// The packed entry, and the parts that it refers to.
    pub fn split(entry: &Entry) -> serde_json::Result<(String, HashMap<Hash, Part>)> {
        let Self { document, references, parts } = Self::of(entry)?;
        Ok((packed(&document, &references), parts))
    }

    pub fn of(entry: &Entry) -> serde_json::Result<Self> {
        let mut entry = entry.clone();
        let data = entry.event.data_mut().map(|(field, data)| (field, std::mem::take(data).shared()));
        let (mut document, mut packed, mut shared) =
            (serde_json::to_value(&entry)?, HashMap::new(), HashMap::new());
        let mut references = take_parts(&mut document, &mut packed).references;
        if let Some((field, data)) = data {
            document[field] = data.outline(&format!("/{field}"), &mut references);
            data.collect_parts(&mut shared);
        }
        let packed = packed.into_iter().map(|(hash, text)| (hash, Part::Packed(text)));
        let parts = packed.chain(shared.into_iter().map(|(hash, part)| (hash, Part::Shared(part)))).collect();
        Ok(Self { document, references, parts })
    }
}

impl Values {
    pub async fn unpack_entry(&self, text: &str) -> Result<Entry, ValueError> {
        if !text.contains('\n') {
            return Ok(serde_json::from_str(text)?);
        }
        let (mut document, mut references) = parse(text, "")?;
        let field = if document.get("input").is_some() { "/input" } else { "/output" };
        let inside = references.extract_if(.., |(at, _)| at.starts_with(field));
        let inside: Vec<_> = inside.map(|(at, hash)| (at[field.len()..].to_owned(), hash)).collect();
        let outline = document.pointer_mut(field).map(Value::take).unwrap_or_default();
        let mut entry: Entry = crate::number::from_value(self.fill(document, references).await?)?;
        if let Some((_, data)) = entry.event.data_mut() {
            *data = self.assemble(outline, inside).await?;
        }
        Ok(entry)
    }

    /// As [`Self::unpack_entry`], but a node's large input or output is null, and is not read.
    pub async fn unpack_entry_without_data(&self, text: &str) -> Result<Entry, ValueError> {
        let (document, mut references) = parse(text, "")?;
        if document.get("slot").is_some() {
            references.retain(|(at, _)| !at.starts_with("/input") && !at.starts_with("/output"));
        }
        Ok(crate::number::from_value(self.fill(document, references).await?)?)
    }

    fn assemble(
        &self,
        outline: Value,
        references: Vec<(String, Hash)>,
    ) -> BoxFuture<'_, Result<Json, ValueError>> {
        Box::pin(async move {
            let hashes: BTreeSet<_> = references.iter().map(|(_, hash)| hash.clone()).collect();
            let parts =
                stream::iter(hashes).map(|hash| self.shared_part(hash)).buffer_unordered(TRANSFERS_AT_ONCE);
            let parts: HashMap<_, _> = parts.try_collect().await?;
            let mut value = Json::new(outline);
            for (at, hash) in references {
                value.graft(&at, parts[&hash].clone()).ok_or(ValueError::Damaged(hash))?;
            }
            Ok(value.shared())
        })
    }

    async fn shared_part(&self, hash: Hash) -> Result<(Hash, Json), ValueError> {
        if let Some(part) = Json::part_in_memory(&hash) {
            return Ok((hash, part));
        }
        let (_, hash, text) = self.get(String::new(), hash).await?;
        let (outline, references) = parse(&text, "")?;
        drop(text);
        Ok((hash, self.assemble(outline, references).await?))
    }
}
