//! Reads the audit log, of this process's folder or of another's.

use std::path::Path;
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use orkas_core::run::{Millis, RunId};
use rusqlite::Connection;

use super::folder::{DATABASE, VALUES};
use super::read::{Readers, rows};
use super::write::{id_in, signed};
use crate::engine::values::Values;
use crate::engine::{AuditEntry, Result};

/// Reads a folder without locking it or resuming its runs, so it may be in use, or still in format 1.
pub async fn audit_in(data: &Path, before: Option<Millis>, limit: usize) -> Result<Vec<AuditEntry>> {
    let values = LocalFileSystem::new_with_prefix(data.join(VALUES))?;
    page(&Readers::new(data.join(DATABASE)), &Values::new(Arc::new(values)), before, limit).await
}

/// Returns the newest `limit` entries of existing runs, and as many of erased runs.
pub async fn page(
    readers: &Arc<Readers>,
    values: &Values,
    before: Option<Millis>,
    limit: usize,
) -> Result<Vec<AuditEntry>> {
    let bounds = [before.map_or(i64::MAX, signed), signed(limit as u64)];
    let (existing, erased) = readers.read(move |database| read(database, bounds)).await?;
    let mut entries = Vec::new();
    for (run, caller, body) in existing {
        match values.unpack_entry(&body).await {
            Ok(entry) => entries.push(AuditEntry { run, caller, erased_by: None, entry }),
            Err(error) => tracing::error!(%run, %error, "an entry of the audit log is unreadable"),
        }
    }
    for body in erased {
        entries.push(serde_json::from_str(&body)?);
    }
    Ok(entries)
}

/// An entry's run, that run's caller, and the packed entry.
type AuditRow = (RunId, Option<String>, String);

/// A page includes all of its last millisecond, since the next page starts before that time.
fn read(database: &Connection, [before, limit]: [i64; 2]) -> rusqlite::Result<(Vec<AuditRow>, Vec<String>)> {
    let database = database.unchecked_transaction()?;
    let is_format_1 = orkas_shared::sqlite::format_version(&database)? == 1;
    let in_page = |table| {
        format!(
            "at < ?1 AND at >= (SELECT min(at) FROM (SELECT at FROM {table} WHERE at < ?1 ORDER BY at DESC LIMIT ?2))"
        )
    };
    let sql = format!(
        "SELECT runs.id, {}, entries.body
         FROM audit CROSS JOIN entries USING (run, seq) CROSS JOIN runs ON runs.key = audit.run
         WHERE {} ORDER BY at DESC, audit.run DESC, audit.seq DESC",
        if is_format_1 { "NULL" } else { "nullif(caller, '')" },
        in_page("audit"),
    );
    let existing =
        rows(&database, &sql, &[&before, &limit], |row| Ok((id_in(row, 0)?, row.get(1)?, row.get(2)?)))?;
    if is_format_1 {
        return Ok((existing, Vec::new()));
    }
    let sql = format!(
        "SELECT body FROM erased_audit WHERE {} ORDER BY at DESC, rowid DESC",
        in_page("erased_audit")
    );
    Ok((existing, rows(&database, &sql, &[&before, &limit], |row| row.get(0))?))
}
