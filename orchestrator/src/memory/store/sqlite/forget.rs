//! Erases items from the tables, the word index, the file's free pages and its log.

use rusqlite::{Connection, OptionalExtension};

use super::{Sqlite, words};
use crate::memory::store::ItemKey;
use crate::memory::{MemoryStorageError, Result, blocking, storage};

impl Sqlite {
    /// Writes wait meanwhile, for a time that grows with the file.
    pub(super) async fn rewrite(&self) -> Result<()> {
        let (writer, file) = (self.writer.clone().lock_owned().await, self.file.clone());
        blocking(move || Ok(crate::sqlite::rewrite(&writer, &file)?)).await
    }

    /// Empties the write-ahead log, which still holds the pages as they were before a deletion.
    pub(super) async fn truncate_wal(&self) -> Result<()> {
        let writer = self.writer.clone().lock_owned().await;
        let checkpoint =
            move || Ok(writer.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?);
        let was_blocked: bool = blocking(checkpoint).await?;
        if was_blocked {
            return Err(storage(MemoryStorageError::CheckpointBlocked));
        }
        Ok(())
    }
}

pub fn items(db: &Connection, scope: i64, mut pending: Vec<String>) -> Result<Vec<String>> {
    let mut derived = db.prepare_cached(
        "SELECT id FROM origins CROSS JOIN items ON key = item WHERE origins.scope = ? AND origin = ?",
    )?;
    let mut erased_ids = Vec::new();
    while let Some(id) = pending.pop() {
        let existed = erase(db, scope, &id)?;
        let derived_ids: Vec<String> =
            derived.query_map((scope, &id), |row| row.get(0))?.collect::<Result<_, _>>()?;
        pending.extend(derived_ids);
        if existed {
            db.prepare_cached("INSERT INTO forgotten VALUES (?, ?)")?.execute((scope, &id))?;
            erased_ids.push(id);
        }
    }
    db.prepare_cached("UPDATE scopes SET items = items - ? WHERE number = ?")?
        .execute((erased_ids.len() as i64, scope))?;
    Ok(erased_ids)
}

fn erase(db: &Connection, scope: i64, id: &str) -> Result<bool> {
    let mut delete = db.prepare_cached(
        "DELETE FROM items WHERE scope = ? AND id = ? RETURNING key, terms, superseded_by IS NULL",
    )?;
    let erased: Option<(ItemKey, String, bool)> =
        delete.query_row((scope, id), |row| row.try_into()).optional()?;
    if let Some((key, terms, true)) = &erased {
        words::unindex(db, scope, *key, terms)?;
    }
    Ok(erased.is_some())
}

pub fn scope(db: &Connection, scope: i64) -> Result<usize> {
    let mut current =
        db.prepare("SELECT key, terms FROM items WHERE scope = ? AND superseded_by IS NULL ORDER BY key")?;
    for indexed in current.query_map([scope], |row| <(ItemKey, String)>::try_from(row))? {
        let (key, terms) = indexed?;
        words::unindex(db, scope, key, &terms)?;
    }
    db.execute("DELETE FROM scopes WHERE number = ?", [scope])?;
    Ok(db.execute("DELETE FROM items WHERE scope = ?", [scope])?)
}
