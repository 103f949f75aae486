//! Loads the stored items that new claims may repeat or contradict. Consolidation and the `remember` tool both use
//! this, so their facts supersede each other's.

use std::collections::{BTreeMap, BTreeSet};

use orkas_core::run::Scope;

use super::digest::Claim;
use super::merge::{KnownItem, merge};
use crate::memory::store::{Filter, ItemChange};
use crate::memory::{Item, Kind, Memory, Result};

const MAX_RELATED_ITEMS: usize = 100;
const MAX_SOURCES_READ: usize = 16;

/// `shown` holds further facts that may be related, besides those that share a claim's topic.
pub async fn with_stored(
    memory: &Memory,
    scope: &Scope,
    mut claims: Vec<Claim>,
    shown: Vec<Item>,
) -> Result<ItemChange> {
    // A claim that is already stored is skipped, or it could supersede the item that replaced it.
    let ids: Vec<String> = claims.iter().map(|claim| claim.item.id.clone()).collect();
    let stored = memory.store.get(scope, &ids).await?;
    claims.retain(|claim| stored.iter().all(|item| item.id != claim.item.id));
    let known = related_items(memory, scope, &claims, shown).await?;
    Ok(merge(claims, known))
}

/// Returns the current items that the claims might repeat or contradict.
async fn related_items(
    memory: &Memory,
    scope: &Scope,
    claims: &[Claim],
    shown: Vec<Item>,
) -> Result<Vec<KnownItem>> {
    let shown: Vec<String> = shown.into_iter().map(|fact| fact.id).collect();
    let mut found = memory.store.get(scope, &shown).await?;
    let lookups = claims.iter().filter(|claim| claim.item.topic.is_some()).map(|Claim { item, .. }| {
        (item.kind, item.topic.clone(), (item.kind == Kind::Event).then_some(item.at))
    });
    for (kind, topic, since) in lookups.collect::<BTreeSet<_>>() {
        let until = since.and_then(|day| day.checked_add(jiff::SignedDuration::from_secs(1)).ok());
        let filter =
            Filter { kind: Some(kind), topic, since, until, limit: MAX_RELATED_ITEMS, ..Filter::default() };
        found.extend(memory.store.list(scope, &filter).await?);
    }
    let current = found.into_iter().filter(|item| item.superseded_by.is_none());
    let mut known = Vec::new();
    for item in current.map(|item| (item.id.clone(), item)).collect::<BTreeMap<_, _>>().into_values() {
        let latest = &item.sources[item.sources.len().saturating_sub(MAX_SOURCES_READ)..];
        let said = memory.store.get(scope, latest).await?;
        known.push(KnownItem { last_said: said.iter().map(|turn| turn.at).fold(item.at, Ord::max), item });
    }
    Ok(known)
}
