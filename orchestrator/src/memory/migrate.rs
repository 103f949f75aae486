//! Copies long-term memory from SQLite to PostgreSQL, and reads every item back.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use orkas_core::run::Scope;

use super::store::postgres::{Postgres, PostgresAddress};
use super::store::sqlite::Sqlite;
use super::store::{Items, Vectors};
use super::{DATABASE, Item, MemoryConflictError, Result};

const SCOPES_PER_PAGE: usize = 1000;

#[derive(Default)]
pub struct MigrationReport {
    pub scopes: u64,
    pub items: u64,
    /// Items that had been forgotten in PostgreSQL, and were not copied again.
    pub forgotten: u64,
    /// Scopes that had been forgotten in PostgreSQL, and were not copied again.
    pub forgotten_scopes: Vec<Scope>,
}

pub async fn long_term(
    data: &Path,
    to: &PostgresAddress,
    on_progress: impl Fn(&MigrationReport),
) -> Result<MigrationReport> {
    let (source, target) = (Sqlite::open(&data.join(DATABASE))?, Postgres::open(to)?);
    // This checks the connection even if there is nothing to copy.
    target.scopes(None, 1).await?;
    let mut spaces = HashMap::new();
    for space in source.spaces().await? {
        spaces.insert(space.id, target.add_space(&space.model, &space.probe).await?.id);
    }
    let (mut report, mut last) = (MigrationReport::default(), None);
    loop {
        let scopes = source.scopes(last.as_ref(), SCOPES_PER_PAGE).await?;
        if scopes.is_empty() {
            return Ok(report);
        }
        for (scope, _) in scopes {
            last = Some(scope.clone());
            if !target.restore_scope(&scope, &source.forgotten(&scope).await?).await? {
                report.forgotten_scopes.push(scope);
                continue;
            }
            let mut page = source.dump_items(&scope, 0).await?;
            while let Some(end) = page.last().map(|dumped| dumped.key) {
                let forgotten = target.restore(&scope, &page, &spaces).await?;
                let kept = page.iter().zip(forgotten).filter(|(_, is_forgotten)| !is_forgotten);
                let kept: Vec<&Item> = kept.map(|(dumped, _)| &dumped.indexed.item).collect();
                verify(&target, &scope, &kept).await?;
                report.items += kept.len() as u64;
                report.forgotten += (page.len() - kept.len()) as u64;
                on_progress(&report);
                page = source.dump_items(&scope, end).await?;
            }
            target.restore_sessions(&scope, &source.sessions(&scope).await?).await?;
            report.scopes += 1;
        }
    }
}

async fn verify(target: &Postgres, scope: &Scope, items: &[&Item]) -> Result<()> {
    let ids: Vec<String> = items.iter().map(|item| item.id.clone()).collect();
    let mut copies = target.get(scope, &ids).await?.into_iter();
    match items.iter().find(|item| !copies.next().is_some_and(|copy| is_copy(item, copy))) {
        None => Ok(()),
        Some(Item { id, .. }) => {
            Err(MemoryConflictError::OtherItem { id: id.clone(), scope: scope.clone() }.into())
        }
    }
}

/// The copy may have been used, repeated or superseded since an earlier migration.
fn is_copy(item: &Item, copy: Item) -> bool {
    let sources: HashSet<&String> = copy.sources.iter().collect();
    let is_up_to_date = item.sources.iter().all(|source| sources.contains(source))
        && (item.superseded_by.is_none() || copy.superseded_by.is_some());
    let Item { sources, superseded_by, uses, used_at, .. } = item.clone();
    is_up_to_date && *item == Item { sources, superseded_by, uses, used_at, ..copy }
}
