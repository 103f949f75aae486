//! Counts each session's turns, and leases the sessions that are due.

use std::collections::HashMap;

use async_trait::async_trait;
use deadpool_postgres::Transaction;
use jiff::Timestamp;
use orkas_core::run::Scope;

use super::{Attempt, Postgres, SCOPE, row, run, with_retries};
use crate::memory::store::{Due, Lease, Queue};
use crate::memory::{MemoryError, Result};

/// The start of a statement whose `$1` is a lease's scope and `$2` its token. `ended` is empty if the lease was lost.
const END_LEASE: &str = "WITH ended AS (UPDATE memory_scopes SET lease = NULL, leased_until = NULL
    WHERE name = $1 AND lease = $2 RETURNING number)";

#[async_trait]
impl Queue for Postgres {
    async fn claim(&self, now: Timestamp, until: Timestamp) -> Result<Option<Lease>> {
        let longest_due = "SELECT number, scopes.name, sessions.name AS session
            FROM memory_sessions AS sessions JOIN memory_scopes AS scopes ON number = scope
            WHERE due <= $1 AND coalesce(leased_until <= $1, true)
            ORDER BY due, arrival LIMIT 1 FOR UPDATE OF scopes SKIP LOCKED";
        // Another replica may have finished the session between the search and the lock.
        let take = "WITH taken AS (
                UPDATE memory_sessions SET attempts = attempts + 1 WHERE scope = $1 AND name = $2 AND due <= $3
                RETURNING consolidated, turns, attempts)
            UPDATE memory_scopes SET lease = $4, leased_until = $5 FROM taken WHERE number = $1 RETURNING taken.*";
        let (now, until) = (now.as_microsecond(), until.as_microsecond());
        with_retries(|| async {
            let mut connection = self.connection().await?;
            let db = connection.transaction().await?;
            let Some(found) = run(&db, longest_due, &[&now]).await?.pop() else { return Ok(None) };
            let (number, session): (i64, String) = (found.get("number"), found.get("session"));
            let (scope, token) = (row::scope(&found)?, uuid::Uuid::now_v7().to_string());
            let taken = run(&db, take, &[&number, &session, &now, &token, &until]).await?.pop();
            db.commit().await?;
            Ok(taken.map(|taken| {
                let [first, end, attempts] = [0, 1, 2].map(|column| row::saturating_u32(taken.get(column)));
                Lease { scope, session, positions: first..end, attempts, token }
            }))
        })
        .await
    }

    async fn release(&self, lease: &Lease, due: Timestamp) -> Result<()> {
        let sql = format!(
            "{END_LEASE} UPDATE memory_sessions SET due = $4 FROM ended WHERE scope = number AND name = $3"
        );
        let due = due.as_microsecond();
        self.query(&sql, &[&lease.scope.as_str(), &lease.token, &lease.session, &due]).await.map(drop)
    }

    async fn make_due(&self, scope: &Scope, session: &str, due: Timestamp) -> Result<()> {
        let sql =
            format!("UPDATE memory_sessions SET due = $3 WHERE scope = {SCOPE} AND name = $2 AND due > $3");
        self.query(&sql, &[&scope.as_str(), &session, &due.as_microsecond()]).await.map(drop)
    }

    async fn backlog(&self, scope: Option<&Scope>) -> Result<u64> {
        let sql = format!(
            "SELECT count(*) FROM memory_sessions WHERE due IS NOT NULL AND ($1::text IS NULL OR scope = {SCOPE})"
        );
        Ok(row::count(&self.query(&sql, &[&scope.map(Scope::as_str)]).await?[0], "count"))
    }
}

/// Adds one turn to each of these sessions, and returns the turns' positions.
pub async fn next_positions(
    db: &Transaction<'_>,
    scope: i64,
    sessions: &[Option<&str>],
    due: Option<Due>,
) -> Attempt<Vec<Option<u32>>> {
    if sessions.iter().all(Option::is_none) {
        return Ok(vec![None; sessions.len()]);
    }
    let open = "INSERT INTO memory_sessions (scope, name)
        SELECT $1, name FROM unnest($2::text[]) WITH ORDINALITY AS named (name, turn)
        WHERE name IS NOT NULL GROUP BY name ORDER BY min(turn) ON CONFLICT DO NOTHING";
    run(db, open, &[&scope, &sessions]).await?;
    let count = "UPDATE memory_sessions SET turns = turns + more,
            consolidated = CASE WHEN $3::bigint IS NULL AND due IS NULL THEN turns + more ELSE consolidated END,
            due = CASE WHEN $3 IS NULL THEN due WHEN turns + more - consolidated >= $4 THEN least($3, $5) ELSE $3 END
        FROM (SELECT session, count(*) AS more FROM unnest($2::text[]) AS session GROUP BY session) AS added
        WHERE scope = $1 AND name = session RETURNING name, turns - more";
    let (at, max_waiting_turns) =
        due.map(|due| (due.at.as_microsecond(), i64::from(due.max_waiting_turns))).unzip();
    let rows =
        run(db, count, &[&scope, &sessions, &at, &max_waiting_turns, &Timestamp::now().as_microsecond()])
            .await?;
    let mut positions: HashMap<&str, _> =
        rows.iter().map(|row| (row.get(0), row::saturating_u32(row.get(1))..)).collect();
    Ok(sessions.iter().map(|session| positions.get_mut((*session)?)?.next()).collect())
}

pub async fn finish(db: &Transaction<'_>, lease: &Lease, through: u32) -> Attempt<()> {
    let sql = format!(
        "{END_LEASE} UPDATE memory_sessions SET consolidated = $4, attempts = 0, due = CASE WHEN turns > $4 THEN due END
         FROM ended WHERE scope = number AND name = $3 RETURNING true"
    );
    let ended =
        run(db, &sql, &[&lease.scope.as_str(), &lease.token, &lease.session, &i64::from(through)]).await?;
    if ended.is_empty() { Err(MemoryError::LeaseLost.into()) } else { Ok(()) }
}
