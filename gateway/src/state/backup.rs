//! A replica's own copy of what it knows of Redis, for when both restart and Redis has lost its data.
//!
//! Replicas can share a data folder. Each takes the first `replica-N` folder in it that no other holds.

use std::path::Path;
use std::sync::Arc;

use orkas_shared::sqlite::SqliteOpenError;
use rusqlite::{ErrorCode, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Database, Folder, OpenError, Schema, StateError};

const SCHEMA: Schema = Schema {
    file: "backup.db",
    survives_power_loss: false,
    migrations: &["CREATE TABLE entries (
        fleet TEXT, kind TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (fleet, kind, name)
    ) WITHOUT ROWID"],
};

/// Values are JSON. The default has no file: it is empty, and discards what it is given.
#[derive(Clone, Default)]
pub struct Backup {
    file: Option<(Database, Folder)>,
    /// The fleet's `state.prefix`.
    fleet: Arc<str>,
}

impl Backup {
    /// A replica needs no disk, so only a file that is damaged or in a newer format is an error.
    pub fn open(data: &Path, fleet: &str) -> Result<Self, OpenError> {
        let mut folders = (0_u32..).map(|number| Folder::open(&data.join(format!("replica-{number}"))));
        let free = folders.find(|folder| !matches!(folder, Err(OpenError::Locked(_))));
        let open = |folder: Folder| Ok((Database::new(folder.database(&SCHEMA)?), folder));
        match free.map(|folder| folder.and_then(open)).transpose() {
            Ok(file) => Ok(Self { file, fleet: fleet.into() }),
            Err(OpenError::Sqlite(error)) if is_unreadable(&error) => Err(error.into()),
            Err(error) => {
                tracing::warn!(cause = %error, "this replica keeps no copy of Redis's keys and spend on its disk");
                Ok(Self::default())
            }
        }
    }

    /// Returns each name of this kind with its value. Call it outside any runtime.
    pub fn load<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<(String, T)>, OpenError> {
        let Some((database, folder)) = &self.file else { return Ok(Vec::new()) };
        let unreadable = |error| OpenError::Unreadable(folder.file(SCHEMA.file), error);
        let rows: Vec<(String, String)> = database
            .run_blocking(|database| {
                let mut select =
                    database.prepare("SELECT name, value FROM entries WHERE fleet = ? AND kind = ?")?;
                select.query_map([&*self.fleet, kind], |row| row.try_into())?.collect()
            })
            .map_err(|error| unreadable(std::io::Error::other(error)))?;
        let parse = |(name, value): (String, String)| Ok((name, serde_json::from_str(&value)?));
        rows.into_iter().map(parse).collect::<Result<_, _>>().map_err(unreadable)
    }

    /// Writes the entries in one transaction. `None` deletes an entry.
    pub async fn save<T: Serialize + Send + 'static>(
        &self,
        kind: &'static str,
        entries: Vec<(String, Option<T>)>,
    ) -> Result<(), StateError> {
        let Some((database, _)) = self.file.as_ref().filter(|_| !entries.is_empty()) else { return Ok(()) };
        let fleet = self.fleet.clone();
        let write = move |database: &mut rusqlite::Connection| {
            let change = database.transaction()?;
            for (name, value) in entries {
                match value.map(|value| serde_json::json!(value).to_string()) {
                    Some(value) => change
                        .prepare_cached("REPLACE INTO entries VALUES (?, ?, ?, ?)")?
                        .execute(params![fleet, kind, name, value]),
                    None => change
                        .prepare_cached("DELETE FROM entries WHERE fleet = ? AND kind = ? AND name = ?")?
                        .execute(params![fleet, kind, name]),
                }?;
            }
            change.commit()
        };
        database.run(write).await
    }
}

fn is_unreadable(error: &SqliteOpenError) -> bool {
    match error {
        SqliteOpenError::NewerFormat { .. } => true,
        SqliteOpenError::Sqlite { source, .. } => {
            matches!(source.sqlite_error_code(), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
        }
    }
}
