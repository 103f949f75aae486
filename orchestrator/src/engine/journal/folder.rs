//! The data folder: its lock, its database and the version of its format.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use orkas_shared::sqlite::{self, SqliteOpenError};
use rusqlite::Connection;

use crate::error::{BoxError, FileError};

/// Each takes the format from the version that is its index to the next.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql"), include_str!("index.sql")];

pub const DATABASE: &str = "runs.db";
pub const VALUES: &str = "values";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{} is in use by another orkas (process {process}); stop that one, or choose another --data", .folder.display())]
    InUse { folder: PathBuf, process: String },
    #[error(transparent)]
    Database(#[from] SqliteOpenError),
    #[error("cannot open {0}")]
    Failed(#[source] FileError),
}

pub struct Folder {
    /// The operating system releases the lock when the process ends, even in a crash.
    pub lock: File,
    pub database: PathBuf,
    pub connection: Connection,
}

impl Folder {
    pub fn open(data: &Path) -> Result<Self, OpenError> {
        let database = data.join(DATABASE);
        sqlite::create_private_folder(data).map_err(failed(data))?;
        let lock = lock(data)?;
        let connection = sqlite::open(&database, MIGRATIONS, |connection| configure(connection, &database))?;
        Ok(Self { lock, database, connection })
    }
}

fn lock(data: &Path) -> Result<File, OpenError> {
    let path = data.join("runs.lock");
    let mut file = File::options().create(true).append(true).open(&path).map_err(failed(&path))?;
    match file.try_lock() {
        Ok(()) => {
            // The id only improves a message, so a full disk may go without it.
            file.set_len(0).and_then(|()| write!(file, "{}", std::process::id())).ok();
            Ok(file)
        }
        Err(TryLockError::WouldBlock) => {
            let process = fs::read_to_string(&path).unwrap_or_default();
            Err(OpenError::InUse { folder: data.to_owned(), process })
        }
        Err(TryLockError::Error(error)) => Err(failed(&path)(error)),
    }
}

fn configure(connection: &Connection, file: &Path) -> rusqlite::Result<()> {
    // FULL syncs the log at every commit. Without `fullfsync`, macOS would leave it in the drive's cache.
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    connection.set_prepared_statement_cache_capacity(64);
    // A short log is soon written over, which syncs twice as fast as making it longer.
    connection.pragma_update(None, "wal_autocheckpoint", 250)?;
    crate::sqlite::overwrite_deleted(connection)?;
    // Format 1 did not overwrite what it deleted or moved.
    if sqlite::format_version(connection)? == 1 {
        crate::sqlite::rewrite(connection, file)?;
    }
    Ok(())
}

pub fn failed<E: Into<BoxError>>(path: &Path) -> impl FnOnce(E) -> OpenError {
    move |error| OpenError::Failed(FileError::at(path)(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused() {
        let data = tempfile::tempdir().unwrap();
        Folder::open(data.path()).unwrap().connection.pragma_update(None, "user_version", 99).unwrap();
        let error = Folder::open(data.path()).err().unwrap().to_string();
        assert!(error.contains("runs.db was written by a newer version of Orkas (format 99"), "{error}");
    }
}
