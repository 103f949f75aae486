//! Applies a change inside the caller's transaction. The number of statements does not grow with the items added.

use std::collections::{HashMap, HashSet};

use deadpool_postgres::Transaction;
use orkas_core::run::Scope;
use serde_json::{Value, json};

use super::row::ITEM;
use super::{Attempt, lock, lock_or_create, queue, run, words};
use crate::memory::store::{IndexedItem, ItemChange, ItemKey};
use crate::memory::{Item, Kind};

pub async fn apply(db: &Transaction<'_>, scope: &Scope, change: &ItemChange<IndexedItem>) -> Attempt<usize> {
    let number =
        if change.add.is_empty() { lock(db, scope).await? } else { Some(lock_or_create(db, scope).await?) };
    if let Some((lease, through)) = &change.finish {
        queue::finish(db, lease, *through).await?;
    }
    let Some(scope) = number else { return Ok(0) };
    let offered: Vec<&Item> = change.add.iter().map(|indexed| &indexed.item).collect();
    let insert_outcomes = insert_outcomes(db, scope, &offered).await?;
    let new: Vec<&IndexedItem> = change
        .add
        .iter()
        .zip(insert_outcomes)
        .filter(|(_, outcome)| *outcome == InsertOutcome::New)
        .map(|(it, _)| it)
        .collect();
    let sessions: Vec<Option<&str>> =
        new.iter().map(|it| it.item.session.as_deref().filter(|_| it.item.kind == Kind::Turn)).collect();
    let positions = queue::next_positions(db, scope, &sessions, change.due).await?;
    add(db, scope, &new, &positions).await?;
    for (id, sources) in &change.merge {
        merge(db, scope, id, sources).await?;
    }
    for (old, new) in &change.supersede {
        let exists = run(db, "SELECT FROM memory_items WHERE scope = $1 AND id = $2", &[&scope, new]).await?;
        if old != new && !exists.is_empty() {
            supersede(db, scope, old, new).await?;
        }
    }
    Ok(new.len())
}

#[derive(Clone, Copy, PartialEq)]
pub enum InsertOutcome {
    New,
    Exists,
    /// The item or one of its origins was forgotten.
    Forgotten,
}

pub async fn insert_outcomes(
    db: &Transaction<'_>,
    scope: i64,
    items: &[&Item],
) -> Attempt<Vec<InsertOutcome>> {
    fn lineage(item: &Item) -> impl Iterator<Item = &String> {
        [&item.id].into_iter().chain(&item.sources).chain(&item.derived_from)
    }
    let (mut ids, mut named) = (Vec::new(), Vec::new());
    for item in items {
        ids.push(&item.id);
        named.extend(lineage(item));
    }
    let forgotten = among(db, "memory_forgotten", scope, &named).await?;
    let mut taken = among(db, "memory_items", scope, &ids).await?;
    let mut outcome = |item: &Item| match item {
        _ if lineage(item).any(|id| forgotten.contains(id)) => InsertOutcome::Forgotten,
        _ if taken.insert(item.id.clone()) => InsertOutcome::New,
        _ => InsertOutcome::Exists,
    };
    Ok(items.iter().map(|item| outcome(item)).collect())
}

async fn among(db: &Transaction<'_>, table: &str, scope: i64, ids: &[&String]) -> Attempt<HashSet<String>> {
    let sql = format!("SELECT id FROM {table} WHERE scope = $1 AND id = ANY ($2)");
    Ok(run(db, &sql, &[&scope, &ids]).await?.iter().map(|row| row.get(0)).collect())
}

/// Inserts the items, and returns their keys.
pub async fn add(
    db: &Transaction<'_>,
    scope: i64,
    new: &[&IndexedItem],
    positions: &[Option<u32>],
) -> Attempt<Vec<ItemKey>> {
    if new.is_empty() {
        return Ok(Vec::new());
    }
    let mut records = Vec::new();
    for (IndexedItem { item, terms }, position) in new.iter().zip(positions) {
        let mut record = json!(item);
        record["at"] = item.at.as_microsecond().into();
        record["used_at"] = item.used_at.map(|at| at.as_microsecond()).into();
        record["derived_from"] = json!(item.derived_from);
        record["place"] = json!(position);
        record["terms"] = json!(terms);
        records.push(record);
    }
    let insert = format!(
        "WITH added AS (
             INSERT INTO memory_items ({ITEM}, scope, place, terms)
             SELECT {ITEM}, $1, place, terms FROM json_populate_recordset(NULL::memory_items, $2) WITH ORDINALITY
             ORDER BY ordinality RETURNING key, id, sources || derived_from AS origins),
         linked AS (
             INSERT INTO memory_origins
             SELECT DISTINCT $1, origin, key FROM added, unnest(origins) AS origin WHERE origin != id),
         counted AS (UPDATE memory_scopes SET items = items + (SELECT count(*) FROM added) WHERE number = $1)
         SELECT key FROM added ORDER BY key"
    );
    let keys: Vec<ItemKey> =
        run(db, &insert, &[&scope, &Value::Array(records)]).await?.iter().map(|row| row.get(0)).collect();
    let (mut current, mut terms, mut parents) = (Vec::new(), Vec::new(), Vec::new());
    for (key, indexed) in keys.iter().zip(new) {
        parents.push(indexed.item.derived_from.as_slice());
        if indexed.item.superseded_by.is_none() {
            current.push(*key);
            terms.push(indexed.terms.as_str());
        }
    }
    update_derived_counts(db, scope, parents, 1).await?;
    words::index(db, scope, &current, &terms).await?;
    // This is a separate statement, so that it sees any space whose creation the insert waited for.
    let wait_for_vectors = "INSERT INTO memory_unembedded SELECT id, unnest($1::bigint[]) FROM memory_spaces";
    run(db, wait_for_vectors, &[&current]).await?;
    Ok(keys)
}

/// Updates the count of derived items. `parents` has the `derived_from` of each item that was added or removed.
pub async fn update_derived_counts(
    db: &Transaction<'_>,
    scope: i64,
    parents: Vec<&[String]>,
    step: i64,
) -> Attempt<()> {
    let mut changes: HashMap<&String, i64> = HashMap::new();
    parents
        .into_iter()
        .flat_map(HashSet::<&String>::from_iter)
        .for_each(|id| *changes.entry(id).or_default() += step);
    let (ids, changes): (Vec<&String>, Vec<i64>) = changes.into_iter().unzip();
    if !ids.is_empty() {
        let sql = "UPDATE memory_items SET heirs = heirs + change
            FROM unnest($2::text[], $3::bigint[]) AS changes (parent, change) WHERE scope = $1 AND id = parent";
        run(db, sql, &[&scope, &ids, &changes]).await?;
    }
    Ok(())
}

pub async fn merge(db: &Transaction<'_>, scope: i64, id: &str, more: &[String]) -> Attempt<()> {
    let sql = "WITH fresh AS (
            SELECT key, source, min(turn) AS turn
            FROM memory_items, unnest($3::text[]) WITH ORDINALITY AS offered (source, turn)
            WHERE scope = $1 AND id = $2
                AND source NOT IN (SELECT unnest(sources) FROM memory_items WHERE scope = $1 AND id = $2)
                AND NOT EXISTS (SELECT FROM memory_forgotten WHERE scope = $1 AND id = source)
            GROUP BY key, source),
        linked AS (INSERT INTO memory_origins SELECT $1, source, key FROM fresh ON CONFLICT DO NOTHING)
        UPDATE memory_items SET sources = sources || ARRAY (SELECT source FROM fresh ORDER BY turn)
        WHERE key = (SELECT min(key) FROM fresh)";
    run(db, sql, &[&scope, &id, &more]).await.map(drop)
}

pub async fn supersede(db: &Transaction<'_>, scope: i64, old: &str, new: &str) -> Attempt<()> {
    let replace = "UPDATE memory_items SET superseded_by = $3
        WHERE scope = $1 AND id = $2 AND superseded_by IS NULL RETURNING key";
    let unindex = "WITH words AS (DELETE FROM memory_words WHERE item = $1),
        waiting AS (DELETE FROM memory_unembedded WHERE item = $1)
        DELETE FROM memory_vectors WHERE item = $1";
    if let Some(row) = run(db, replace, &[&scope, &old, &new]).await?.pop() {
        run(db, unindex, &[&row.get::<_, ItemKey>(0)]).await?;
    }
    Ok(())
}
