//! Carries a correction into the summaries that tell the old version. Each gets a successor, and so does
//! every summary above it, which keeps the successor from being rolled up a second time.

use std::collections::{HashMap, HashSet};

use orkas_core::run::Scope;
use unicode_segmentation::UnicodeSegmentation;

use super::digest::words;
use crate::memory::store::{Change, Filter};
use crate::memory::{Item, Kind, Memory, Result};

const PAGE: usize = 500;
const MOST_SENTENCES: usize = 200;

/// Adds `new` in place of `old`, with the summaries that follow from that.
pub async fn replacing(memory: &Memory, scope: &Scope, old: &Item, new: Item) -> Result<Change> {
    let (revision, correction) = (Revision::between(old, &new), new.id.clone());
    let messages: HashSet<&String> = old.sources.iter().filter(|_| old.kind != Kind::Summary).collect();
    let mut successors = HashMap::from([(old.id.clone(), correction.clone())]);
    let mut add = vec![new];
    // As they were added, so parts come before what was made of them.
    let mut filter = Filter { kind: Some(Kind::Summary), limit: PAGE, ..Filter::default() };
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
            let text = revision.of(&summary.text);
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
    Ok(Change { add, supersede: successors.into_iter().collect(), ..Change::default() })
}

struct Revision {
    /// For each sentence that was changed, the words that went.
    withdrawn: Vec<HashSet<String>>,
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
        let withdrawn = changed(&old.text, &new.text).into_iter().map(|sentence| &words(&sentence) - &kept);
        Self { withdrawn: withdrawn.filter(|words| !words.is_empty()).take(MOST_SENTENCES).collect(), stated }
    }

    /// `None` if no sentence of it tells what was withdrawn, which one does with half of the words.
    fn of(&self, text: &str) -> Option<String> {
        let (stale, sound): (Vec<&str>, Vec<&str>) = text.split_sentence_bounds().partition(|sentence| {
            let said = words(sentence);
            self.withdrawn.iter().any(|gone| 2 * gone.intersection(&said).count() >= gone.len())
        });
        (!stale.is_empty()).then(|| [sound.concat().trim(), &self.stated].join("\n").trim().to_owned())
    }
}
