//! Copies long-term memory from SQLite to PostgreSQL, and reads every item back.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use orkas_core::run::Scope;

use super::store::postgres::{Address, Postgres};
use super::store::sqlite::Sqlite;
use super::store::{Items, Vectors};
use super::{DATABASE, Item, MemoryError, Result};

const SCOPES_AT_ONCE: usize = 1000;

#[derive(Default)]
pub struct Moved {
    pub scopes: u64,
    pub items: u64,
    /// Those that were forgotten in PostgreSQL, and stay so.
    pub forgotten: u64,
    /// Those that were forgotten whole in PostgreSQL, and are left out.
    pub forgotten_scopes: Vec<Scope>,
}

/// `note` hears how far it has got.
pub async fn long_term(data: &Path, to: &Address, note: impl Fn(&Moved)) -> Result<Moved> {
    let (source, target) = (Sqlite::open(&data.join(DATABASE))?, Postgres::open(to)?);
    // An empty memory is no reason to call a wrong address right.
    target.scopes(None, 1).await?;
    let mut spaces = HashMap::new();
    for space in source.spaces().await? {
        spaces.insert(space.id, target.add_space(&space.model, &space.probe).await?.id);
    }
    let (mut moved, mut last) = (Moved::default(), None);
    loop {
        let scopes = source.scopes(last.as_ref(), SCOPES_AT_ONCE).await?;
        if scopes.is_empty() {
            return Ok(moved);
        }
        for (scope, _) in scopes {
            last = Some(scope.clone());
            if !target.restore_scope(&scope, &source.forgotten(&scope).await?).await? {
                moved.forgotten_scopes.push(scope);
                continue;
            }
            let mut page = source.held(&scope, 0).await?;
            while let Some(end) = page.last().map(|held| held.key) {
                let forgotten = target.restore(&scope, &page, &spaces).await?;
                let kept = page.iter().zip(forgotten).filter(|(_, is_forgotten)| !is_forgotten);
                let kept: Vec<&Item> = kept.map(|(held, _)| &held.indexed.item).collect();
                verify(&target, &scope, &kept).await?;
                moved.items += kept.len() as u64;
                moved.forgotten += (page.len() - kept.len()) as u64;
                note(&moved);
                page = source.held(&scope, end).await?;
            }
            target.restore_sessions(&scope, &source.sessions(&scope).await?).await?;
            moved.scopes += 1;
        }
    }
}

async fn verify(target: &Postgres, scope: &Scope, items: &[&Item]) -> Result<()> {
    let ids: Vec<String> = items.iter().map(|item| item.id.clone()).collect();
    let mut copies = target.get(scope, &ids).await?.into_iter();
    match items.iter().find(|item| !copies.next().is_some_and(|copy| is_copy(item, copy))) {
        None => Ok(()),
        Some(Item { id, .. }) => Err(MemoryError::Conflict(format!(
            "PostgreSQL has another item {id:?} in scope {scope}; move into a database that lacks this scope"
        ))),
    }
}

/// Since an earlier move, the copy may have been used, confirmed or superseded.
fn is_copy(item: &Item, copy: Item) -> bool {
    let sources: HashSet<&String> = copy.sources.iter().collect();
    let has_kept_up = item.sources.iter().all(|source| sources.contains(source))
        && (item.superseded_by.is_none() || copy.superseded_by.is_some());
    let Item { sources, superseded_by, uses, used_at, .. } = item.clone();
    has_kept_up && *item == Item { sources, superseded_by, uses, used_at, ..copy }
}
