//! Applies a correction to the summaries that contain the old version. Each is superseded, and so is every summary
//! above it, which keeps the replacement from being rolled up a second time.

use std::collections::{HashMap, HashSet};

use orkas_core::run::Scope;
use unicode_segmentation::UnicodeSegmentation;

use super::digest::words;
use crate::memory::store::{Filter, ItemChange};
use crate::memory::{Item, Kind, Memory, Result};

const PAGE_SIZE: usize = 500;
const MAX_SENTENCES: usize = 200;

/// Returns the change that replaces `old` with `new` and updates the affected summaries.
pub async fn replacing(memory: &Memory, scope: &Scope, old: &Item, new: Item) -> Result<ItemChange> {
    let (revision, correction) = (Revision::between(old, &new), new.id.clone());
    let messages: HashSet<&String> = old.sources.iter().filter(|_| old.kind != Kind::Summary).collect();
    let mut successors = HashMap::from([(old.id.clone(), correction.clone())]);
    let mut add = vec![new];
    // Insertion order puts each summary before those derived from it.
    let mut filter = Filter { kind: Some(Kind::Summary), limit: PAGE_SIZE, ..Filter::default() };
    loop {
        let page = memory.store.list(scope, &filter).await?;
        let Some(last) = page.last() else { break };
        filter.after = Some(last.id.clone());
        for summary in page {
            let parts: Vec<&String> =
                summary.derived_from.iter().filter_map(|id| successors.get(id)).collect();
            if parts.is_empty() && !summary.sources.iter().any(|id| messages.contains(id)) {
                continue;
            }
            let text = revision.revise(&summary.text);
            if parts.is_empty() && text.is_none() {
                continue;
            }
            let more = parts.into_iter().filter(|id| **id != correction).chain([&summary.id, &correction]);
            let derived_from = summary.derived_from.iter().chain(more).cloned().collect();
            let id = Item::derive_id(Kind::Summary.as_str(), &[&summary.id, &correction]);
            successors.insert(summary.id.clone(), id.clone());
            add.push(Item { id, text: text.unwrap_or(summary.text), derived_from, ..summary });
        }
    }
    Ok(ItemChange { add, supersede: successors.into_iter().collect(), ..ItemChange::default() })
}

struct Revision {
    /// The words that were removed from each changed sentence.
    removed_words: Vec<HashSet<String>>,
    /// The sentences that are new.
    stated: String,
}

impl Revision {
    fn between(old: &Item, new: &Item) -> Self {
        let name = words(old.name.as_deref().unwrap_or_default());
        let changed = |from: &str, to: &str| -> Vec<String> {
            let kept: HashSet<&str> = to.unicode_sentences().map(str::trim).collect();
            from.unicode_sentences()
                .map(str::trim)
                .filter(|it| !kept.contains(it))
                .map(str::to_owned)
                .collect()
        };
        let stated = changed(&new.text, &old.text).join(" ");
        let kept = &words(&stated) | &name;
        let removed_words =
            changed(&old.text, &new.text).into_iter().map(|sentence| &words(&sentence) - &kept);
        Self {
            removed_words: removed_words.filter(|words| !words.is_empty()).take(MAX_SENTENCES).collect(),
            stated,
        }
    }

    /// Returns the revised text, or `None` if no sentence is stale. A stale sentence has half of the removed words.
    fn revise(&self, text: &str) -> Option<String> {
        let (stale, current): (Vec<&str>, Vec<&str>) = text.split_sentence_bounds().partition(|sentence| {
            let said = words(sentence);
            self.removed_words.iter().any(|removed| 2 * removed.intersection(&said).count() >= removed.len())
        });
        (!stale.is_empty()).then(|| [current.concat().trim(), &self.stated].join("\n").trim().to_owned())
    }
}
