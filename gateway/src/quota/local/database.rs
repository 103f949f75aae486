//! The database that stores the ledger, and the usage that reports read.

use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::Offset;
use orkas_gateway_core::budget::{Amount, MAX_COUNT, Unit};
use rusqlite::types::{Type, Value};
use rusqlite::{Connection, Row, params, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::journal::JournalChanges;
use super::ledger::{Ledger, LedgerRow};
use crate::quota::charges::UsageCharge;
use crate::quota::claim::{BudgetScope, TASK_USAGE_DAYS, TaskDigest};
use crate::quota::receipt::OpenCall;
use crate::state::{Folder, OpenError, Schema, StateError};
use crate::usage::{Counters, ReportBuilder, UsageEntry};

pub const FILE: &str = "usage.db";
/// Old rows are deleted in small batches, so that no save is delayed.
const MAX_SWEPT_ROWS: u32 = 20_000;

/// Every call is in `usage` under the task '', which is kept for good, and again under its own task.
const SCHEMA: Schema = Schema {
    file: FILE,
    survives_power_loss: false,
    migrations: &["
        CREATE TABLE spend (scope TEXT, name TEXT, periods TEXT NOT NULL, PRIMARY KEY (scope, name)) WITHOUT ROWID;
        CREATE TABLE tasks (key TEXT, digest BLOB, account TEXT NOT NULL, PRIMARY KEY (key, digest)) WITHOUT ROWID;
        CREATE TABLE usage (
            task TEXT, day TEXT, key TEXT, model TEXT,
            requests INT, input INT, output INT, cached INT, cache_write INT, nano_usd INT, unpriced INT,
            PRIMARY KEY (task, day, key, model)
        ) WITHOUT ROWID;
        CREATE INDEX task_usage_by_day ON usage (day) WHERE task > '';", "
        ALTER TABLE usage ADD unconfirmed_tokens INT NOT NULL DEFAULT 0;
        ALTER TABLE usage ADD unconfirmed_nano_usd INT NOT NULL DEFAULT 0;
        CREATE TABLE open_calls (id INTEGER PRIMARY KEY, call TEXT NOT NULL);
        CREATE TABLE journal (applied INT NOT NULL);
        INSERT INTO journal VALUES (0);"],
};

const ADD_USAGE: &str = "
    INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13) ON CONFLICT DO UPDATE SET
        requests = requests + ?5, input = min(input + ?6, ?14), output = min(output + ?7, ?14),
        cached = min(cached + ?8, ?14), cache_write = min(cache_write + ?9, ?14),
        nano_usd = min(nano_usd + ?10, ?14), unpriced = unpriced + ?11,
        unconfirmed_tokens = min(unconfirmed_tokens + ?12, ?14),
        unconfirmed_nano_usd = min(unconfirmed_nano_usd + ?13, ?14)";

const REFUND_USAGE: &str = "
    UPDATE usage SET requests = max(requests - 1, 0), unconfirmed_tokens = max(unconfirmed_tokens - ?4, 0),
        unconfirmed_nano_usd = max(unconfirmed_nano_usd - ?5, 0)
    WHERE task = ?1 AND day = ?2 AND key = ?3 AND model = ''";

/// What one save writes.
pub struct UsageChanges {
    pub rows: Vec<LedgerRow>,
    pub charges: Vec<UsageCharge<Amount>>,
    pub journal: JournalChanges,
}

pub struct UsageDatabase(Connection);

impl UsageDatabase {
    pub fn open(folder: &Folder) -> Result<Self, OpenError> {
        folder.database(&SCHEMA).map(Self)
    }

    pub fn restore(&self, ledger: &Ledger) -> rusqlite::Result<()> {
        let mut spend = self.0.prepare("SELECT scope = 'team', name, periods FROM spend")?;
        let mut rows = spend.query([])?;
        while let Some(row) = rows.next()? {
            let scope = if row.get(0)? { BudgetScope::Team } else { BudgetScope::Key };
            ledger.restore(LedgerRow::Spend(scope, row.get(1)?, from_json(row, 2)?));
        }
        let mut tasks = self.0.prepare("SELECT key, digest, account FROM tasks")?;
        let mut rows = tasks.query([])?;
        while let Some(row) = rows.next()? {
            ledger.restore(LedgerRow::Task(
                row.get(0)?,
                TaskDigest::from_be_bytes(row.get(1)?),
                from_json(row, 2)?,
            ));
        }
        Ok(())
    }

    /// Returns the number of the last journal entry that is saved, and the calls that were in flight then.
    pub fn journal_state(&self) -> rusqlite::Result<(u64, BTreeMap<u64, OpenCall>)> {
        let last_saved: i64 = self.0.query_row("SELECT applied FROM journal", [], |row| row.get(0))?;
        let mut select = self.0.prepare("SELECT id, call FROM open_calls")?;
        let calls =
            select.query_map([], |row| Ok((row.get::<_, i64>(0)?.cast_unsigned(), from_json(row, 1)?)))?;
        Ok((last_saved.cast_unsigned(), calls.collect::<Result<_, _>>()?))
    }

    /// Writes everything in one transaction.
    pub fn write(&mut self, UsageChanges { rows, charges, journal }: &UsageChanges) -> rusqlite::Result<()> {
        let change = self.0.transaction()?;
        for row in rows {
            match row {
                LedgerRow::Spend(scope, name, spend) => change
                    .prepare_cached("REPLACE INTO spend VALUES (?, ?, ?)")?
                    .execute(params![scope.name(), name, to_json(spend)?]),
                LedgerRow::Task(key, digest, Some(account)) => change
                    .prepare_cached("REPLACE INTO tasks VALUES (?, ?, ?)")?
                    .execute(params![key, digest.to_be_bytes(), to_json(account)?]),
                LedgerRow::Task(key, digest, None) => change
                    .prepare_cached("DELETE FROM tasks WHERE key = ? AND digest = ?")?
                    .execute(params![key, digest.to_be_bytes()]),
            }?;
        }
        for UsageCharge { claim, day, model, totals, .. } in charges {
            for task in claim.task.iter().map(|task| task.id.as_str()).chain([""]) {
                let names = [task.to_owned(), day.to_string(), claim.caller.key.name.clone(), model.clone()];
                let counts = totals.counters().into_iter().chain([MAX_COUNT]);
                let counts = counts.map(|count| Value::Integer(count.min(MAX_COUNT).cast_signed()));
                let values = names.into_iter().map(Value::Text).chain(counts);
                change.prepare_cached(ADD_USAGE)?.execute(params_from_iter(values))?;
            }
        }
        write_journal_changes(&change, journal)?;
        change.commit()
    }

    /// Returns whether all of the old rows are now gone.
    pub fn forget_old_task_usage(&self, today: Date) -> rusqlite::Result<bool> {
        let oldest = today.saturating_sub(TASK_USAGE_DAYS.days()).to_string();
        let deleted = self.0.execute(
            "DELETE FROM usage WHERE (task, day, key, model) IN (
                SELECT task, day, key, model FROM usage INDEXED BY task_usage_by_day
                WHERE task > '' AND day < ? LIMIT ?)",
            params![oldest, MAX_SWEPT_ROWS],
        )?;
        Ok(deleted < MAX_SWEPT_ROWS as usize)
    }

    pub fn report(&self, report: &mut ReportBuilder) -> Result<(), StateError> {
        let mut select = self.0.prepare_cached(match &report.filter.task {
            Some(_) => "SELECT * FROM usage WHERE task = ? AND task > ''",
            None if report.is_by_task() => "SELECT * FROM usage WHERE task > ?",
            None => "SELECT * FROM usage WHERE task = ?",
        })?;
        let mut rows = select.query([report.filter.task.as_deref().unwrap_or_default()])?;
        while let Some(row) = rows.next()? {
            let (task, day, key, model): (String, String, String, String) =
                (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
            let mut counters = Counters::default();
            for (count, column) in counters.iter_mut().zip(4_usize..) {
                *count = row.get::<_, i64>(column)?.cast_unsigned();
            }
            let day = day.parse().map_err(|error: jiff::Error| unreadable(1, error))?;
            report.add(&UsageEntry {
                day,
                key: &key,
                task: &task,
                model: &model,
                totals: counters.into(),
            })?;
        }
        Ok(())
    }
}

fn write_journal_changes(database: &Connection, changes: &JournalChanges) -> rusqlite::Result<()> {
    let mut advance = database.prepare_cached("UPDATE journal SET applied = ?1 WHERE applied < ?1")?;
    advance.execute([changes.last_entry.cast_signed()])?;
    for (id, call) in &changes.opened {
        let mut insert = database.prepare_cached("REPLACE INTO open_calls VALUES (?, ?)")?;
        insert.execute(params![id.cast_signed(), to_json(call)?])?;
    }
    for id in &changes.closed {
        database.prepare_cached("DELETE FROM open_calls WHERE id = ?")?.execute([id.cast_signed()])?;
    }
    for call in &changes.refunds {
        let day = Offset::UTC.to_datetime(call.time()).date().to_string();
        let [tokens, cost] = Unit::ALL.map(|unit| call.amount[unit].cast_signed());
        for task in call.payer.task.iter().map(|(id, _)| id.as_str()).chain([""]) {
            database.execute(REFUND_USAGE, params![task, day, call.payer.key, tokens, cost])?;
        }
    }
    Ok(())
}

fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(&row.get::<_, String>(column)?).map_err(|error| unreadable(column, error))
}

fn unreadable(column: usize, error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
}
