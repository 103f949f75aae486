//! Counts each session's turns, and leases the sessions that are due.

use async_trait::async_trait;
use jiff::Timestamp;
use orkas_core::run::Scope;
use rusqlite::{Connection, OptionalExtension};

use super::{Sqlite, row};
use crate::memory::store::{Due, Lease, Queue};
use crate::memory::{MemoryError, Result};

#[async_trait]
impl Queue for Sqlite {
    async fn claim(&self, now: Timestamp, until: Timestamp) -> Result<Option<Lease>> {
        self.write(move |db| {
            let mut longest_due = db.prepare_cached(
                "SELECT number, scopes.name, sessions.name, consolidated, turns, attempts + 1
                 FROM sessions CROSS JOIN scopes ON number = sessions.scope
                 WHERE due <= ?1 AND NOT EXISTS (SELECT 1 FROM leases WHERE leases.scope = number AND until > ?1)
                 ORDER BY due, sessions.rowid LIMIT 1",
            )?;
            let found = longest_due.query_row([now.as_microsecond()], |row| {
                let lease = Lease {
                    scope: row.get_ref(1)?.as_str()?.parse::<Scope>().map_err(row::conversion_error(1))?,
                    session: row.get(2)?,
                    positions: row.get(3)?..row.get(4)?,
                    attempts: row.get(5)?,
                    token: uuid::Uuid::now_v7().to_string(),
                };
                Ok((row.get::<_, i64>(0)?, lease))
            });
            let Some((scope, lease)) = found.optional()? else { return Ok(None) };
            db.prepare_cached("INSERT OR REPLACE INTO leases VALUES (?, ?, ?)")?
                .execute((scope, &lease.token, until.as_microsecond()))?;
            db.prepare_cached("UPDATE sessions SET attempts = ? WHERE scope = ? AND name = ?")?
                .execute((lease.attempts, scope, &lease.session))?;
            Ok(Some(lease))
        })
        .await
    }

    async fn release(&self, lease: &Lease, due: Timestamp) -> Result<()> {
        let lease = lease.clone();
        self.write(move |db| {
            if let Some(scope) = end(db, &lease)? {
                db.prepare_cached("UPDATE sessions SET due = ? WHERE scope = ? AND name = ?")?.execute((
                    due.as_microsecond(),
                    scope,
                    &lease.session,
                ))?;
            }
            Ok(())
        })
        .await
    }

    async fn make_due(&self, scope: &Scope, session: &str, due: Timestamp) -> Result<()> {
        let session = session.to_owned();
        self.write_in(scope, move |db, scope| {
            db.prepare_cached("UPDATE sessions SET due = ?1 WHERE scope = ?2 AND name = ?3 AND due > ?1")?
                .execute((due.as_microsecond(), scope, session))?;
            Ok(())
        })
        .await
    }

    async fn backlog(&self, scope: Option<&Scope>) -> Result<u64> {
        let scope = scope.map(Scope::to_string);
        self.read(move |db| {
            let mut waiting = db.prepare_cached(
                "SELECT count(*) FROM sessions WHERE due IS NOT NULL
                 AND (?1 IS NULL OR scope = (SELECT number FROM scopes WHERE name = ?1))",
            )?;
            Ok(waiting.query_row([scope], |row| row::count(row, 0))?)
        })
        .await
    }
}

/// Adds one turn to the session, and returns its position.
pub fn next_position(db: &Connection, scope: i64, session: &str, due: Option<Due>) -> Result<u32> {
    db.prepare_cached("INSERT OR IGNORE INTO sessions (scope, name, turns) VALUES (?, ?, 0)")?
        .execute((scope, session))?;
    let mut count = db.prepare_cached(
        "UPDATE sessions SET turns = turns + 1,
             consolidated = iif(?3 IS NULL AND due IS NULL, turns + 1, consolidated),
             due = CASE WHEN ?3 IS NULL THEN due
                        WHEN turns + 1 - consolidated >= ?4 THEN min(?3, ?5)
                        ELSE ?3 END
         WHERE scope = ?1 AND name = ?2 RETURNING turns - 1",
    )?;
    let (at, max_waiting_turns) = due.map(|due| (due.at.as_microsecond(), due.max_waiting_turns)).unzip();
    Ok(count
        .query_row((scope, session, at, max_waiting_turns, Timestamp::now().as_microsecond()), |row| {
            row.get(0)
        })?)
}

pub fn finish(db: &Connection, lease: &Lease, through: u32) -> Result<()> {
    let scope = end(db, lease)?.ok_or(MemoryError::LeaseLost)?;
    db.prepare_cached(
        "UPDATE sessions SET consolidated = ?1, attempts = 0, due = iif(turns > ?1, due, NULL)
         WHERE scope = ?2 AND name = ?3",
    )?
    .execute((through, scope, &lease.session))?;
    Ok(())
}

/// Ends a lease, and returns the scope's number if the lease was still held.
fn end(db: &Connection, lease: &Lease) -> Result<Option<i64>> {
    let mut delete = db.prepare_cached("DELETE FROM leases WHERE token = ? RETURNING scope")?;
    Ok(delete.query_row([&lease.token], |row| row.get(0)).optional()?)
}
