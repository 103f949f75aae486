//! Records in the data folder.

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::{Expect, Namespace, Record, RecordId, Revision, Swap, Write};
use crate::state::{Database, Folder, OpenError, Schema, StateError};

/// A record is counted as its value and 128 bytes for its row and index entries.
const SCHEMA: Schema = Schema {
    file: "records.db",
    survives_power_loss: false,
    migrations: &["CREATE TABLE records (
            namespace TEXT, id BLOB, format INTEGER, expires_ms INTEGER, revision BLOB, value BLOB,
            PRIMARY KEY (namespace, id)
        );
        CREATE INDEX by_expiry ON records (namespace, expires_ms);
        CREATE TABLE sizes (namespace TEXT PRIMARY KEY, bytes INTEGER);
        CREATE TRIGGER grow AFTER INSERT ON records BEGIN
            INSERT INTO sizes VALUES (new.namespace, length(new.value) + 128)
            ON CONFLICT (namespace) DO UPDATE SET bytes = bytes + excluded.bytes;
        END;
        CREATE TRIGGER shrink AFTER DELETE ON records BEGIN
            UPDATE sizes SET bytes = bytes - length(old.value) - 128 WHERE namespace = old.namespace;
        END;"],
};

#[derive(Clone)]
pub struct Disk {
    database: Database,
    namespace: Namespace,
}

impl Disk {
    pub fn open(folder: &Folder, namespace: Namespace) -> Result<Self, OpenError> {
        Ok(Self { database: Database::new(folder.database(&SCHEMA)?), namespace })
    }

    pub async fn get(&self, id: RecordId) -> Result<Option<Record>, StateError> {
        let namespace = self.namespace;
        self.database.run(move |database| read(database, namespace, id)).await
    }

    pub async fn delete(&self, id: RecordId) -> Result<(), StateError> {
        let namespace = self.namespace;
        self.database.run(move |database| remove(database, namespace, id)).await
    }

    pub async fn write(&self, write: Write) -> Result<Swap, StateError> {
        let namespace = self.namespace;
        self.database.run(move |database| replace(database, namespace, write)).await
    }
}

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

fn read(database: &Connection, namespace: Namespace, id: RecordId) -> rusqlite::Result<Option<Record>> {
    let mut select = database.prepare_cached(
        "SELECT value, revision FROM records WHERE namespace = ? AND id = ? AND format = ? AND expires_ms > ?",
    )?;
    let found = select.query_row(params![namespace.name, id, namespace.format, now_ms()], |row| {
        Ok(Record { value: row.get(0)?, revision: Revision(row.get(1)?) })
    });
    found.optional()
}

fn remove(database: &Connection, namespace: Namespace, id: RecordId) -> rusqlite::Result<()> {
    let mut delete = database.prepare_cached("DELETE FROM records WHERE namespace = ? AND id = ?")?;
    delete.execute(params![namespace.name, id]).map(drop)
}

fn replace(database: &mut Connection, namespace: Namespace, write: Write) -> rusqlite::Result<Swap> {
    let Write { id, expect, record: Record { value, revision }, lifetime_ms } = write;
    let change = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if let Expect::Exactly(seen) = expect {
        let current = read(&change, namespace, id)?;
        if current.as_ref().map(|record| record.revision) != seen {
            return Ok(Swap::Lost(current));
        }
    }
    remove(&change, namespace, id)?;
    let row = params![namespace.name, id, namespace.format, now_ms() + lifetime_ms, revision.0, value];
    change.prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)?;
    trim(&change, namespace, id)?;
    change.commit()?;
    Ok(Swap::Done(revision))
}

/// Drops what has expired or is over the bound, but never the record that was just written.
fn trim(database: &Connection, namespace: Namespace, written: RecordId) -> rusqlite::Result<()> {
    let mut drop_first = database.prepare_cached(
        "DELETE FROM records
         WHERE rowid = (SELECT rowid FROM records WHERE namespace = ?1 AND id != ?2 ORDER BY expires_ms LIMIT 1)
         AND (expires_ms <= ?3 OR (SELECT bytes FROM sizes WHERE namespace = ?1) > ?4)",
    )?;
    let bound = i64::try_from(namespace.disk_bytes).unwrap_or(i64::MAX);
    while drop_first.execute(params![namespace.name, written, now_ms(), bound])? > 0 {}
    Ok(())
}
