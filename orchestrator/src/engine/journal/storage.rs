//! An open data folder: its database and its large values. It runs nothing.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use object_store::ObjectStore;
use orkas_core::run::RunId;
use tokio::sync::{Mutex, RwLock, RwLockReadGuard};

use super::folder::{Folder, OpenError};
use super::list;
use super::read::Readers;
use super::write::Writer;
use crate::engine::entry::Part;
use crate::engine::values::{Hash, Values};
use crate::engine::{EngineError, RunFilter, RunSummary};

pub struct Storage {
    pub values: Values,
    pub writer: Writer,
    pub readers: Arc<Readers>,
    /// Shared by commits that store large values, and held alone to delete some.
    pub value_lock: RwLock<()>,
    /// The write-ahead log may hold erased text.
    pub log_is_stale: AtomicBool,
    pub emptying_log: Mutex<()>,
}

/// While a commit holds it, no large value can be deleted.
pub type Claim<'a> = Option<RwLockReadGuard<'a, ()>>;

impl Storage {
    /// Locks the folder.
    pub fn open(data: &Path, values: Arc<dyn ObjectStore>) -> Result<Self, OpenError> {
        let Folder { lock, database, connection } = Folder::open(data)?;
        let writer = Writer::start(connection, lock)
            .map_err(|error| OpenError::Failed { path: database.clone(), cause: error.to_string() })?;
        Ok(Self {
            values: Values::new(values),
            writer,
            readers: Readers::new(database),
            value_lock: RwLock::default(),
            // The last process may have ended in the middle of an erasure.
            log_is_stale: AtomicBool::new(true),
            emptying_log: Mutex::default(),
        })
    }

    /// Returns once the large values of one commit are durable.
    pub async fn store_values(&self, parts: HashMap<Hash, Part>) -> Result<Claim<'_>, EngineError> {
        if parts.is_empty() {
            return Ok(None);
        }
        let claim = self.value_lock.read().await;
        // Noted first, so that a crash before the commit leaves no file that nothing knows of.
        let new: Vec<Hash> = parts.keys().filter(|hash| !self.values.is_stored(hash)).cloned().collect();
        if !new.is_empty() {
            let note = self.writer.transact(move |database| {
                let mut insert = database.prepare_cached("INSERT OR IGNORE INTO loose_values VALUES (?)")?;
                new.iter().try_for_each(|hash| insert.execute([hash]).map(drop))
            });
            note.await?;
        }
        self.values.store(parts).await?;
        Ok(Some(claim))
    }

    pub async fn summary(&self, run: &RunId) -> Result<RunSummary, EngineError> {
        let id = run.clone();
        let summary = self.readers.read(move |database| list::summary(database, &id)).await?;
        summary.ok_or_else(|| EngineError::NoSuchRun(run.clone()))
    }

    pub async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>, EngineError> {
        let filter = filter.clone();
        self.readers.read(move |database| list::list(database, &filter)).await
    }

    pub async fn close(&self) {
        self.readers.close();
        self.writer.close().await;
    }
}
