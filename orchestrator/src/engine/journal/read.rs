//! Queries. They see only what is durable, and never hold up the writer.

use std::path::PathBuf;
use std::sync::Arc;

use orkas_core::run::{Millis, RunId, Usage};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Result, Row, ToSql, params};
use tokio::sync::Semaphore;

use super::write::{LetterNumber, RunKey, Standing, id_in, signed, status_in};
use crate::engine::EngineError;

const CONNECTIONS: usize = 4;

pub struct Readers {
    database: PathBuf,
    idle: Mutex<Vec<Connection>>,
    turns: Arc<Semaphore>,
}

impl Readers {
    pub fn new(database: PathBuf) -> Arc<Self> {
        Arc::new(Self { database, idle: Mutex::default(), turns: Arc::new(Semaphore::new(CONNECTIONS)) })
    }

    pub async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        query: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T, EngineError> {
        let (readers, turn) = (self.clone(), self.turns.clone().acquire_owned().await);
        let answer = tokio::task::spawn_blocking(move || {
            let (_turn, idle) = (turn, readers.idle.lock().pop());
            let open = || Connection::open_with_flags(&readers.database, OpenFlags::SQLITE_OPEN_READ_ONLY);
            let connection = idle.map_or_else(open, Ok)?;
            let answer = query(&connection);
            readers.idle.lock().push(connection);
            answer
        });
        Ok(answer.await.map_err(super::storage)??)
    }

    /// The last connection to close folds the log into the database, which only the writer's may do.
    pub fn close(&self) {
        self.idle.lock().clear();
    }
}

pub struct StoredRun {
    pub key: RunKey,
    pub standing: Standing,
    pub entries: Vec<String>,
}

/// A run, and its packed entries past `after`.
pub fn run(database: &Connection, id: &RunId, after: u64) -> Result<Option<StoredRun>> {
    // One snapshot, since an erased run's key can go to another.
    let database = &database.unchecked_transaction()?;
    let mut find = database.prepare_cached("SELECT * FROM runs WHERE id = ?")?;
    let found = find.query_row([&id.0], |row| Ok((row.get("key")?, standing(row)?))).optional()?;
    let Some((key, standing)) = found else { return Ok(None) };
    let sql = "SELECT body FROM entries WHERE run = ? AND seq > ? ORDER BY seq";
    let entries = rows(database, sql, params![key, signed(after)], |row| row.get(0))?;
    Ok(Some(StoredRun { key, standing, entries }))
}

pub fn entry(database: &Connection, id: &RunId, seq: u64) -> Result<Option<String>> {
    let sql = "SELECT body FROM entries WHERE run = (SELECT key FROM runs WHERE id = ?) AND seq = ?";
    database.prepare_cached(sql)?.query_row(params![id.0, signed(seq)], |row| row.get(0)).optional()
}

pub fn exists(database: &Connection, id: &RunId) -> Result<bool> {
    database.prepare_cached("SELECT 1 FROM runs WHERE id = ?")?.exists([&id.0])
}

/// Runs that had calls in flight or letters to read when the last process ended.
pub fn interrupted(database: &Connection) -> Result<Vec<RunId>> {
    let sql = "SELECT id FROM runs WHERE busy UNION ALL SELECT DISTINCT recipient FROM letters";
    rows(database, sql, &[], |row| id_in(row, 0))
}

pub fn letters(database: &Connection, recipient: &RunId) -> Result<Vec<(LetterNumber, String)>> {
    let sql = "SELECT number, body FROM letters WHERE recipient = ? ORDER BY number";
    rows(database, sql, &[&recipient.0], |row| row.try_into())
}

/// A timer's time and its run's key.
pub type TimerPlace = (i64, RunKey);

pub fn due(database: &Connection, after: TimerPlace, now: Millis) -> Result<Vec<(TimerPlace, RunId)>> {
    let sql = "SELECT wake_at, key, id FROM runs WHERE (wake_at, key) > (?, ?) AND wake_at <= ?
        ORDER BY wake_at, key LIMIT 256";
    let timer = |row: &Row| Ok(((row.get(0)?, row.get(1)?), id_in(row, 2)?));
    rows(database, sql, params![after.0, after.1, signed(now)], timer)
}

pub fn next_timer(database: &Connection, after: Millis) -> Result<Option<Millis>> {
    let mut next = database.prepare_cached("SELECT min(wake_at) FROM runs WHERE wake_at > ?")?;
    next.query_row([signed(after)], |row| Ok(row.get::<_, Option<i64>>(0)?.map(i64::cast_unsigned)))
}

pub fn standing(row: &Row) -> Result<Standing> {
    let number = |name| row.get(name).map(i64::cast_unsigned);
    let time = |name| row.get::<_, Option<i64>>(name).map(|time| time.map(i64::cast_unsigned));
    Ok(Standing {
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
