//! Reads what is known about some claims. Consolidation and the `remember` tool both come this way, so
//! that their facts repeat and supersede each other's.

use std::collections::{BTreeMap, BTreeSet};

use orkas_core::run::Scope;

use super::digest::Claim;
use super::merge::{Known, merge};
use crate::memory::store::{Change, Filter};
use crate::memory::{Item, Kind, Memory, Result};

const MOST_RIVALS: usize = 100;
const LATEST_SOURCES: usize = 16;

/// `shown` are facts that may bear on the claims, beyond those on their topics.
pub async fn against_known(
    memory: &Memory,
    scope: &Scope,
    mut claims: Vec<Claim>,
    shown: Vec<Item>,
) -> Result<Change> {
    // One that is stored was weighed then. Weighed again, it could supersede its own successor.
    let ids: Vec<String> = claims.iter().map(|claim| claim.item.id.clone()).collect();
    let stored = memory.store.get(scope, &ids).await?;
    claims.retain(|claim| stored.iter().all(|item| item.id != claim.item.id));
    let known = rivals(memory, scope, &claims, shown).await?;
    Ok(merge(claims, known))
}

/// The current items that the claims might repeat or contradict.
async fn rivals(memory: &Memory, scope: &Scope, claims: &[Claim], shown: Vec<Item>) -> Result<Vec<Known>> {
    let shown: Vec<String> = shown.into_iter().map(|fact| fact.id).collect();
    let mut found = memory.store.get(scope, &shown).await?;
    let places = claims.iter().filter(|claim| claim.item.topic.is_some()).map(|Claim { item, .. }| {
        (item.kind, item.topic.clone(), (item.kind == Kind::Event).then_some(item.at))
    });
    for (kind, topic, since) in places.collect::<BTreeSet<_>>() {
        let until = since.and_then(|day| day.checked_add(jiff::SignedDuration::from_secs(1)).ok());
        let filter =
            Filter { kind: Some(kind), topic, since, until, limit: MOST_RIVALS, ..Filter::default() };
        found.extend(memory.store.list(scope, &filter).await?);
    }
    let current = found.into_iter().filter(|item| item.superseded_by.is_none());
    let mut known = Vec::new();
    for item in current.map(|item| (item.id.clone(), item)).collect::<BTreeMap<_, _>>().into_values() {
        let latest = &item.sources[item.sources.len().saturating_sub(LATEST_SOURCES)..];
        let said = memory.store.get(scope, latest).await?;
        known.push(Known { affirmed: said.iter().map(|turn| turn.at).fold(item.at, Ord::max), item });
    }
    Ok(known)
}
