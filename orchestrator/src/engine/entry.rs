//! Packs and unpacks an entry without expanding its input or output, which can repeat a large value many times.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use orkas_core::run::{Entry, Hash, Json, References, packed};
use serde_json::Value;

use super::values::{MAX_TRANSFERS, ValueError, Values, parse, take_parts};

const QUESTION: &str = "/wait/question";

/// An entry with its large parts taken out and replaced by null.
pub struct SplitEntry {
    pub document: Value,
    pub references: References,
    pub parts: HashMap<Hash, ValuePart>,
}

pub enum ValuePart {
    Packed(String),
    /// A part in memory, which is packed only if it still has to be stored.
    Shared(Json),
}

impl From<ValuePart> for String {
    fn from(part: ValuePart) -> Self {
        match part {
            ValuePart::Packed(text) => text,
            ValuePart::Shared(part) => part.packed(),
        }
    }
}

impl SplitEntry {
    /// Returns the packed entry, and the parts that it refers to.
    pub fn split(entry: &Entry) -> serde_json::Result<(String, HashMap<Hash, ValuePart>)> {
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
        if let Some(question) = entry.event.question_mut() {
            // It replaces the packed copy, so that a commit of many questions does not hold each twice.
            question.collect_parts(&mut shared);
        }
        let packed = packed.into_iter().map(|(hash, text)| (hash, ValuePart::Packed(text)));
        let parts =
            packed.chain(shared.into_iter().map(|(hash, part)| (hash, ValuePart::Shared(part)))).collect();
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
        let question = references.extract_if(.., |(at, _)| at == QUESTION).next();
        let outline = document.pointer_mut(field).map(Value::take).unwrap_or_default();
        let mut entry: Entry = orkas_core::number::from_value(self.fill(document, references).await?)?;
        if let Some((_, data)) = entry.event.data_mut() {
            *data = self.assemble(outline, inside).await?;
        }
        if let Some(((_, hash), question)) = question.zip(entry.event.question_mut()) {
            *question = self.shared_part(hash).await?.1;
        }
        Ok(entry)
    }

    /// Like [`Self::unpack_entry`], but leaves a node's large input, output or question null without reading it.
    pub async fn unpack_entry_without_data(&self, text: &str) -> Result<Entry, ValueError> {
        let (document, mut references) = parse(text, "")?;
        if document.get("slot").is_some() {
            references
                .retain(|(at, _)| !at.starts_with("/input") && !at.starts_with("/output") && at != QUESTION);
        }
        Ok(orkas_core::number::from_value(self.fill(document, references).await?)?)
    }

    fn assemble(
        &self,
        outline: Value,
        references: Vec<(String, Hash)>,
    ) -> BoxFuture<'_, Result<Json, ValueError>> {
        Box::pin(async move {
            let hashes: BTreeSet<_> = references.iter().map(|(_, hash)| hash.clone()).collect();
            let parts =
                stream::iter(hashes).map(|hash| self.shared_part(hash)).buffer_unordered(MAX_TRANSFERS);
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
        let (outline, references) = parse(&self.get(&hash).await?, "")?;
        Ok((hash, self.assemble(outline, references).await?))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use object_store::memory::InMemory;
    use orkas_core::run::{Event, LARGE_BYTES, Slot, Wait};
    use serde_json::json;

    use super::super::values::split;
    use super::*;

    #[tokio::test]
    async fn a_question_is_stored_as_plain_text_is_and_a_large_one_is_in_memory_once() {
        let values = Values::new(Arc::new(InMemory::new()));
        // At the middle size the whole wait is a part, and its question is not.
        for bytes in [10, LARGE_BYTES - 1, LARGE_BYTES * 2] {
            let wait = json!({"for": "approval", "question": "q".repeat(bytes), "until": null});
            let wait: Wait = serde_json::from_value(wait).unwrap();
            let mut entry =
                Entry { seq: 2, at: 0, event: Event::Waiting { slot: Slot::step(1, None), wait } };
            entry.event.share_data();
            let (text, parts) = SplitEntry::split(&entry).unwrap();
            assert_eq!(text, split(&entry).unwrap().0);
            values.store(parts).await.unwrap();

            let mut read = values.unpack_entry(&text).await.unwrap();
            assert_eq!(read, entry);
            let address = |entry: &mut Entry| entry.event.question_mut().unwrap().as_str().unwrap().as_ptr();
            assert_eq!(address(&mut read) == address(&mut entry), bytes > LARGE_BYTES);
        }
    }
}
