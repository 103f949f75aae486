//! The data folder. One gateway locks it, and it has a versioned SQLite file for each kind of state.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orkas_shared::sqlite;
use rusqlite::Connection;

use super::OpenError;

pub struct Schema {
    pub file: &'static str,
    /// Migration `n` takes format `n` to format `n + 1`, and never changes once it is released.
    pub migrations: &'static [&'static str],
    /// Whether each commit waits for the disk. Every commit survives `kill -9` either way.
    pub survives_power_loss: bool,
}

#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    _lock: Option<Arc<File>>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let folder = Self::visit(path)?;
        let lock = File::create(path.join("lock")).map_err(|error| folder.error(error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { _lock: Some(Arc::new(lock)), ..folder }),
            Err(TryLockError::Error(error)) => Err(folder.error(error)),
            Err(TryLockError::WouldBlock) => Err(OpenError::Locked(folder.path)),
        }
    }

    /// Opens the folder without locking it. SQLite keeps a command's transactions apart from the gateway's.
    pub fn visit(path: &Path) -> Result<Self, OpenError> {
        let folder = Self { path: path.to_owned(), _lock: None };
        sqlite::create_private_folder(path).map_err(|error| folder.error(error))?;
        Ok(folder)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Creates or migrates a database.
    pub fn database(&self, schema: &Schema) -> Result<Connection, OpenError> {
        // SQLite fails rather than waits when two processes switch a new file to WAL mode at once.
        let lock = File::create(self.file("upgrade.lock")).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.map_err(|error| self.error(error))?;
        let synchronous = if schema.survives_power_loss { "FULL" } else { "NORMAL" };
        let configure = |database: &Connection| database.pragma_update(None, "synchronous", synchronous);
        Ok(sqlite::open(&self.file(schema.file), schema.migrations, configure)?)
    }

    fn error(&self, error: std::io::Error) -> OpenError {
        OpenError::Folder(self.path.clone(), error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_serves_one_gateway_at_a_time() {
        let path = tempfile::tempdir().unwrap();
        let first = Folder::open(path.path()).unwrap();
        assert!(Folder::open(path.path()).err().unwrap().to_string().starts_with("another gateway is using"));
        drop(first);
        // A program that another test is starting holds a copy of the lock for a moment.
        let is_free = |_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            Folder::open(path.path()).is_ok()
        };
        assert!((0..1000).any(is_free));
    }
}
