//! Read-only queries. They see only committed data, and never block the writer.

use std::path::PathBuf;
use std::sync::Arc;

use orkas_core::run::{Millis, RunId, Usage};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Result, Row, ToSql, params};
use tokio::sync::Semaphore;

use super::write::{MessageKey, RunKey, RunRow, id_in, signed, status_in};
use crate::engine::{EngineError, blocking};

const CONNECTIONS: usize = 4;

pub struct Readers {
    database: PathBuf,
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

impl Readers {
    pub fn new(database: PathBuf) -> Arc<Self> {
        Arc::new(Self { database, idle: Mutex::default(), permits: Arc::new(Semaphore::new(CONNECTIONS)) })
    }

    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T, EngineError> {
        let (readers, permit) = (self.clone(), self.permits.clone().acquire_owned().await);
        let answer = blocking(move || {
            let (_permit, idle) = (permit, readers.idle.lock().pop());
            let open = || Connection::open_with_flags(&readers.database, OpenFlags::SQLITE_OPEN_READ_ONLY);
            let connection = idle.map_or_else(open, Ok)?;
            let answer = query(&connection);
            readers.idle.lock().push(connection);
            answer
        });
        Ok(answer.await??)
    }

    /// Like `read`, for a query about one run.
    pub async fn read_run<T: Send + 'static>(
        self: &Arc<Self>,
        run: &RunId,
        query: impl FnOnce(&Connection, &RunId) -> Result<T> + Send + 'static,
    ) -> Result<T, EngineError> {
        let run = run.clone();
        self.read(move |database| query(database, &run)).await
    }

    /// The writer must close last, since the last connection checkpoints the log and a read-only one cannot.
    pub fn close(&self) {
        self.idle.lock().clear();
    }
}

pub struct StoredRun {
    pub key: RunKey,
    pub row: RunRow,
    pub entries: Vec<String>,
}

/// Returns a run's row, and its packed entries whose `seq` is above `after`.
pub fn run(database: &Connection, id: &RunId, after: u64) -> Result<Option<StoredRun>> {
    // Both queries share a transaction, since an erased run's key can be reused.
    let database = &database.unchecked_transaction()?;
    let mut find = database.prepare_cached("SELECT * FROM runs WHERE id = ?")?;
    let found = find.query_row([&id.0], |row| Ok((row.get("key")?, run_row(row)?))).optional()?;
    let Some((key, row)) = found else { return Ok(None) };
    let sql = "SELECT body FROM entries WHERE run = ? AND seq > ? ORDER BY seq";
    let entries = rows(database, sql, params![key, signed(after)], |row| row.get(0))?;
    Ok(Some(StoredRun { key, row, entries }))
}

pub fn entry(database: &Connection, id: &RunId, seq: u64) -> Result<Option<String>> {
    let sql = "SELECT body FROM entries WHERE run = (SELECT key FROM runs WHERE id = ?) AND seq = ?";
    database.prepare_cached(sql)?.query_row(params![id.0, signed(seq)], |row| row.get(0)).optional()
}

pub fn exists(database: &Connection, id: &RunId) -> Result<bool> {
    database.prepare_cached("SELECT 1 FROM runs WHERE id = ?")?.exists([&id.0])
}

/// Returns the runs that had calls in flight or unread messages when the last process ended.
pub fn interrupted(database: &Connection) -> Result<Vec<RunId>> {
    let sql = "SELECT id FROM runs WHERE busy UNION ALL SELECT DISTINCT recipient FROM letters";
    rows(database, sql, &[], |row| id_in(row, 0))
}

pub fn messages(database: &Connection, recipient: &RunId) -> Result<Vec<(MessageKey, String)>> {
    let sql = "SELECT number, body FROM letters WHERE recipient = ? ORDER BY number";
    rows(database, sql, &[&recipient.0], |row| row.try_into())
}

/// A timer's time and its run's key.
pub type TimerCursor = (i64, RunKey);

pub fn due(database: &Connection, after: TimerCursor, now: Millis) -> Result<Vec<(TimerCursor, RunId)>> {
    let sql = "SELECT wake_at, key, id FROM runs WHERE (wake_at, key) > (?, ?) AND wake_at <= ?
        ORDER BY wake_at, key LIMIT 256";
    let timer = |row: &Row| Ok(((row.get(0)?, row.get(1)?), id_in(row, 2)?));
    rows(database, sql, params![after.0, after.1, signed(now)], timer)
}

pub fn next_timer(database: &Connection, after: Millis) -> Result<Option<Millis>> {
    let mut next = database.prepare_cached("SELECT min(wake_at) FROM runs WHERE wake_at > ?")?;
    next.query_row([signed(after)], |row| Ok(row.get::<_, Option<i64>>(0)?.map(i64::cast_unsigned)))
}

pub fn run_row(row: &Row) -> Result<RunRow> {
    let number = |name| row.get(name).map(i64::cast_unsigned);
    let time = |name| row.get::<_, Option<i64>>(name).map(|time| time.map(i64::cast_unsigned));
    Ok(RunRow {
        status: status_in(row)?,
        ended_at: time("ended_at")?,
        usage: Usage {
            input_tokens: number("input_tokens")?,
            output_tokens: number("output_tokens")?,
            nano_usd: number("nano_usd")?,
        },
        busy: row.get("busy")?,
        wake_at: time("wake_at")?,
    })
}

pub fn rows<T>(
    database: &Connection,
    sql: &str,
    values: &[&dyn ToSql],
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<Vec<T>> {
    database.prepare_cached(sql)?.query_map(values, read)?.collect()
}
