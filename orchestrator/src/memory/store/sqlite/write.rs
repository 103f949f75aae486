//! Applies a change, inside the caller's transaction.

use std::collections::HashSet;

use orkas_core::run::Scope;
use rusqlite::{Connection, OptionalExtension, params};

use super::{queue, row, scope_number, words};
use crate::memory::store::{Due, IndexedItem, ItemChange, ItemKey};
use crate::memory::{Item, Kind, Result};

pub fn apply(db: &Connection, scope: &Scope, change: ItemChange<IndexedItem>) -> Result<usize> {
    if let Some((lease, through)) = &change.finish {
        queue::finish(db, lease, *through)?;
    }
    let scope = match scope_number(db, scope)? {
        Some(number) => number,
        None if change.add.is_empty() => return Ok(0),
        None => db.prepare_cached("INSERT INTO scopes (name) VALUES (?)")?.insert([scope.as_str()])?,
    };
    let mut added = Vec::new();
    for indexed in &change.add {
        if is_new(db, scope, &indexed.item)? {
            added.push((add(db, scope, indexed, change.due)?, indexed));
        }
    }
    // Words are indexed together, because FTS5 writes a segment whenever another statement opens a savepoint.
    for (key, indexed) in added.iter().filter(|(_, indexed)| indexed.item.superseded_by.is_none()) {
        words::index(db, scope, *key, &indexed.terms)?;
    }
    db.prepare_cached("UPDATE scopes SET items = items + ? WHERE number = ?")?
        .execute((added.len() as i64, scope))?;
    for (id, sources) in change.merge {
        merge(db, scope, &id, sources)?;
    }
    for (old, new) in &change.supersede {
        supersede(db, scope, old, new)?;
    }
    Ok(added.len())
}

fn was_forgotten(db: &Connection, scope: i64, id: &str) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM forgotten WHERE scope = ? AND id = ?")?.exists((scope, id))?)
}

fn is_new(db: &Connection, scope: i64, item: &Item) -> Result<bool> {
    for id in [&item.id].into_iter().chain(&item.sources).chain(&item.derived_from) {
        if was_forgotten(db, scope, id)? {
            return Ok(false);
        }
    }
    Ok(!db.prepare_cached("SELECT 1 FROM items WHERE scope = ? AND id = ?")?.exists((scope, &item.id))?)
}

fn add(
    db: &Connection,
    scope: i64,
    IndexedItem { item, terms }: &IndexedItem,
    due: Option<Due>,
) -> Result<ItemKey> {
    let session = item.session.as_ref().filter(|_| item.kind == Kind::Turn);
    let position = session.map(|session| queue::next_position(db, scope, session, due)).transpose()?;
    let mut insert = db.prepare_cached(&format!(
        "INSERT INTO items ({}, scope, place, terms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        row::ITEM
    ))?;
    let key = insert.insert(params![
        item.id,
        item.kind.as_str(),
        item.text,
        item.at.as_microsecond(),
        item.session,
        item.role,
        item.name,
        item.topic,
        row::list(&item.sources),
        row::list(&item.derived_from),
        item.superseded_by,
        item.uses,
        item.used_at.map(|at| at.as_microsecond()),
        scope,
        position,
        terms,
    ])?;
    for source in item.sources.iter().filter(|source| **source != item.id) {
        link(db, scope, source, true, key)?;
    }
    for parent in &item.derived_from {
        link(db, scope, parent, false, key)?;
    }
    Ok(key)
}

fn link(db: &Connection, scope: i64, origin: &str, is_source: bool, item: ItemKey) -> Result<()> {
    db.prepare_cached("INSERT OR IGNORE INTO origins VALUES (?, ?, ?, ?)")?
        .execute((scope, origin, is_source, item))?;
    Ok(())
}

fn merge(db: &Connection, scope: i64, id: &str, more: Vec<String>) -> Result<()> {
    let Some(Item { mut sources, .. }) = row::by_id(db, scope, id)? else { return Ok(()) };
    let key = (db.prepare_cached("SELECT key FROM items WHERE scope = ? AND id = ?")?)
        .query_row((scope, id), |row| row.get(0))?;
    let mut known: HashSet<String> = sources.iter().cloned().collect();
    for source in more {
        if known.insert(source.clone()) && !was_forgotten(db, scope, &source)? {
            link(db, scope, &source, true, key)?;
            sources.push(source);
        }
    }
    db.prepare_cached("UPDATE items SET sources = ? WHERE key = ?")?.execute((row::list(&sources), key))?;
    Ok(())
}

fn supersede(db: &Connection, scope: i64, old: &str, new: &str) -> Result<()> {
    let mut replace = db.prepare_cached(
        "UPDATE items SET superseded_by = ?3 WHERE scope = ?1 AND id = ?2 AND id != ?3 AND superseded_by IS NULL
         AND EXISTS (SELECT 1 FROM items WHERE scope = ?1 AND id = ?3) RETURNING key, terms",
    )?;
    let replaced: Option<(ItemKey, String)> =
        replace.query_row((scope, old, new), |row| row.try_into()).optional()?;
    if let Some((key, terms)) = replaced {
        words::unindex(db, scope, key, &terms)?;
        db.prepare_cached("DELETE FROM vectors WHERE item = ?")?.execute([key])?;
    }
    Ok(())
}
