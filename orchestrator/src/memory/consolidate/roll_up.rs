//! Builds summaries of summaries. Every eight summaries of one level are rolled up into one of the next level.

use std::collections::HashSet;

use orkas_core::run::Scope;

use super::digest::level;
use super::model::ConsolidationModel;
use super::{prompt, rules};
use crate::memory::store::Filter;
use crate::memory::{Item, Kind, Memory, Result};

const PARTS_PER_SUMMARY: usize = 8;
/// Further sources can be reached through `derived_from`.
const MAX_SOURCES: usize = 1000;

/// Returns `summary`, and each higher-level summary that it completes.
pub async fn with_higher_levels(
    memory: &Memory,
    scope: &Scope,
    model: Option<&ConsolidationModel<'_>>,
    summary: Item,
) -> Result<Vec<Item>> {
    let (mut built, mut newest) = (Vec::new(), summary);
    for number in 1.. {
        // More than eight may be waiting if the summary above them was forgotten.
        let (kind, topic) = (Some(Kind::Summary), Some(level(number)));
        let waiting =
            Filter { kind, topic, underived: true, limit: 2 * PARTS_PER_SUMMARY, ..Filter::default() };
        let mut parts = memory.store.list(scope, &waiting).await?;
        parts.push(newest.clone());
        built.push(newest);
        if parts.len() < PARTS_PER_SUMMARY {
            break;
        }
        parts.sort_by_key(|part| part.at);
        let written = match model {
            Some(model) => {
                model.call(prompt::for_roll_up(&parts), |said| prompt::read_roll_up(said, &parts)).await
            }
            None => None,
        };
        newest = above(&parts, number + 1, written.unwrap_or_else(|| rules::of_summaries(&parts)));
    }
    Ok(built)
}

fn above(parts: &[Item], number: u32, text: String) -> Item {
    let ids: Vec<&str> = parts.iter().map(|part| part.id.as_str()).collect();
    let mut seen = HashSet::new();
    let sources = parts.iter().flat_map(|part| &part.sources).filter(|id| seen.insert(*id));
    Item {
        id: Item::derive_id(Kind::Summary.as_str(), &ids),
        kind: Kind::Summary,
        text,
        at: parts.iter().map(|part| part.at).max().unwrap_or_default(),
        topic: Some(level(number)),
        sources: sources.take(MAX_SOURCES).cloned().collect(),
        derived_from: ids.into_iter().map(str::to_owned).collect(),
        ..Item::default()
    }
}
