//! Erases runs from the database, its write-ahead log and the large values. A run and its descendants share one commit.

use std::sync::atomic::Ordering;

use orkas_core::run::{Millis, RunId};
use rusqlite::{Connection, OptionalExtension, Result};
use serde_json::json;

use super::read::rows;
use super::shred;
use super::storage::Storage;
use super::write::{RunKey, id_in, signed};
use crate::engine::audit::redact;
use crate::engine::values::Hash;
use crate::engine::{AuditEntry, EngineError, ErasedCounts, Erasure, RunStorageError};

/// Other runs wait for these commits, so they are kept short.
pub const RUNS_PER_COMMIT: usize = 64;
const VALUES_PER_COMMIT: i64 = 256;

impl Storage {
    /// Also returns the ids of all erased runs. The caller must call [`Self::finish_erasures`] afterwards.
    pub async fn erase_rows(
        &self,
        runs: Vec<RunId>,
        erasure: Erasure,
    ) -> Result<(ErasedCounts, Vec<RunId>), EngineError> {
        let erased = self.writer.transact(move |database| erase(database, &runs, &erasure)).await?;
        self.log_is_stale.fetch_or(!erased.1.is_empty(), Ordering::SeqCst);
        Ok(erased)
    }

    /// Returns the next batch of root runs that ended before this time.
    pub async fn expired(&self, before: Millis) -> Result<Vec<RunId>, EngineError> {
        let sql = "SELECT id FROM runs INDEXED BY ended_runs WHERE parent IS NULL AND ended_at < ? LIMIT ?";
        let (before, limit) = (signed(before), RUNS_PER_COMMIT as i64);
        self.readers.read(move |database| rows(database, sql, &[&before, &limit], |row| id_in(row, 0))).await
    }

    pub async fn expire_audit(&self, before: Millis) -> Result<(), EngineError> {
        let sql = "DELETE FROM erased_audit WHERE at < ?";
        self.writer.transact(move |database| database.execute(sql, [signed(before)]).map(drop)).await
    }

    /// Deletes the large values that have no owner, and truncates the write-ahead log. Returns the number deleted.
    pub async fn finish_erasures(&self) -> Result<u64, EngineError> {
        let mut deleted = 0;
        while !self.readers.read(loose_values).await?.is_empty() {
            let _lock = self.value_lock.write().await;
            let loose = self.readers.read(loose_values).await?;
            let unowned =
                Vec::from_iter(loose.iter().filter(|(_, owned)| !owned).map(|(hash, _)| hash.clone()));
            self.values.delete(&unowned).await?;
            deleted += unowned.len() as u64;
            let settle = self.writer.transact(move |database| {
                // A value that had an owner when it was read may have lost it since.
                let mut delete = database.prepare_cached(
                    "DELETE FROM loose_values WHERE hash = ?1
                     AND (NOT ?2 OR EXISTS (SELECT 1 FROM value_owners WHERE hash = ?1))",
                )?;
                loose.iter().try_for_each(|(hash, owned)| delete.execute((hash, owned)).map(drop))
            });
            settle.await?;
        }
        self.truncate_log().await.map(|()| deleted)
    }

    /// The write-ahead log still contains the pages as they were before the erasure.
    async fn truncate_log(&self) -> Result<(), EngineError> {
        let checkpoint = |database: &mut Connection| {
            database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))
        };
        let _lock = self.truncating_log.lock().await;
        if !self.log_is_stale.swap(false, Ordering::SeqCst) {
            return Ok(());
        }
        let was_blocked = self.writer.run(checkpoint).await;
        self.log_is_stale.fetch_or(!matches!(was_blocked, Ok(false)), Ordering::SeqCst);
        if was_blocked? { Err(RunStorageError::LogInUse.into()) } else { Ok(()) }
    }
}

/// Returns a batch of values that may have no owner, each with whether it has one.
fn loose_values(database: &Connection) -> Result<Vec<(Hash, bool)>> {
    let sql = "SELECT hash, EXISTS (SELECT 1 FROM value_owners WHERE hash = loose_values.hash)
        FROM loose_values LIMIT ?";
    rows(database, sql, &[&VALUES_PER_COMMIT], |row| row.try_into())
}

struct FamilyMember {
    key: RunKey,
    id: RunId,
    caller: String,
    is_open: bool,
}

fn erase(database: &Connection, runs: &[RunId], erasure: &Erasure) -> Result<(ErasedCounts, Vec<RunId>)> {
    let (mut erased, mut ids, mut keys, mut entries) =
        (ErasedCounts::default(), Vec::new(), Vec::new(), Vec::new());
    for run in runs {
        let mut find = database.prepare_cached("SELECT ended_at FROM runs WHERE id = ?")?;
        let ended_at: Option<Option<i64>> = find.query_row([&run.0], |row| row.get(0)).optional()?;
        if !ended_at.is_some_and(|at| erasure.selects(at.map(i64::cast_unsigned))) {
            continue;
        }
        for member in family(database, run)? {
            if let Some(by) = erasure.by() {
                erased.audit_entries += store_redacted(database, &member, by)?;
            }
            let sql = "SELECT rowid FROM entries WHERE run = ?";
            entries.extend(rows(database, sql, &[&member.key], |row| row.get::<_, i64>(0))?);
            for sql in [
                "INSERT OR IGNORE INTO loose_values SELECT hash FROM value_owners WHERE run = ?",
                "DELETE FROM value_owners WHERE run = ?",
                "DELETE FROM labels WHERE run = ?",
                "DELETE FROM audit WHERE run = ?",
                "DELETE FROM runs WHERE key = ?",
            ] {
                database.prepare_cached(sql)?.execute([member.key])?;
            }
            erased.runs += 1;
            erased.open_runs += u64::from(member.is_open);
            keys.push(member.key);
            ids.push(member.id);
        }
    }
    if !ids.is_empty() {
        shred::entries(database, entries)?;
        shred::messages(database, &keys, &ids)?;
    }
    Ok((erased, ids))
}

fn family(database: &Connection, run: &RunId) -> Result<Vec<FamilyMember>> {
    let sql = "WITH RECURSIVE family (id) AS (
            VALUES (?) UNION SELECT runs.id FROM family CROSS JOIN runs ON parent = family.id)
        SELECT key, id, caller, ended_at IS NULL FROM family CROSS JOIN runs USING (id)";
    rows(database, sql, &[&run.0], |row| {
        Ok(FamilyMember { key: row.get(0)?, id: id_in(row, 1)?, caller: row.get(2)?, is_open: row.get(3)? })
    })
}

fn store_redacted(database: &Connection, run: &FamilyMember, by: &str) -> Result<u64> {
    let sql = "SELECT body FROM audit CROSS JOIN entries USING (run, seq) WHERE audit.run = ? ORDER BY seq";
    let entries = rows(database, sql, &[&run.key], |row| Ok(redact(row.get_ref(0)?.as_str()?)))?;
    let mut kept = 0;
    for entry in entries.into_iter().flatten() {
        let (at, caller) = (signed(entry.at), Some(run.caller.clone()));
        let redacted = AuditEntry { run: run.id.clone(), caller, erased_by: Some(by.to_owned()), entry };
        database
            .prepare_cached("INSERT INTO erased_audit VALUES (?, ?)")?
            .execute((at, json!(redacted).to_string()))?;
        kept += 1;
    }
    Ok(kept)
}
