//! An open data folder: its database and its large values. It runs nothing.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use object_store::ObjectStore;
use orkas_core::run::{Entry, RunId};
use tokio::sync::{Mutex, RwLock, RwLockReadGuard};

use super::folder::{Folder, OpenError, failed};
use super::list;
use super::read::{self, Readers, StoredRun};
use super::write::Writer;
use crate::engine::entry::ValuePart;
use crate::engine::values::{Hash, Values};
use crate::engine::{EngineError, Result, RunFilter, RunStorageError, RunSummary};

pub struct Storage {
    pub values: Values,
    pub writer: Writer,
    pub readers: Arc<Readers>,
    /// Commits that store large values hold this for reading, and deleting values holds it for writing.
    pub value_lock: RwLock<()>,
    /// The write-ahead log may hold erased text.
    pub log_is_stale: AtomicBool,
    pub truncating_log: Mutex<()>,
}

/// No large value can be deleted while a commit holds this.
pub type ValuesGuard<'a> = Option<RwLockReadGuard<'a, ()>>;

impl Storage {
    /// Locks the folder.
    pub fn open(data: &Path, values: Arc<dyn ObjectStore>) -> Result<Arc<Self>, OpenError> {
        let Folder { lock, database, connection } = Folder::open(data)?;
        let writer = Writer::start(connection, lock).map_err(failed(&database))?;
        Ok(Self::new(values, writer, Readers::new(database)))
    }

    pub fn new(values: Arc<dyn ObjectStore>, writer: Writer, readers: Arc<Readers>) -> Arc<Self> {
        let (value_lock, truncating_log) = Default::default();
        // The last process may have ended in the middle of an erasure.
        let log_is_stale = AtomicBool::new(true);
        Arc::new(Self {
            values: Values::new(values),
            writer,
            readers,
            value_lock,
            log_is_stale,
            truncating_log,
        })
    }

    /// Returns once the large values of one commit are durable.
    pub async fn store_values(&self, parts: HashMap<Hash, ValuePart>) -> Result<ValuesGuard<'_>> {
        if parts.is_empty() {
            return Ok(None);
        }
        let claim = self.value_lock.read().await;
        // The values are recorded first, so that a crash before the commit leaves no untracked file.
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

    pub async fn read_run(&self, run: &RunId, after: u64) -> Result<Option<StoredRun>> {
        self.readers.read_run(run, move |database, run| read::run(database, run, after)).await
    }

    pub async fn entries(&self, run: &RunId, after: u64) -> Result<Vec<Entry>> {
        let stored = self.read_run(run, after).await?.ok_or_else(|| EngineError::NoSuchRun(run.clone()))?;
        let mut entries = Vec::new();
        for body in stored.entries {
            entries.push(self.unpack(run, &body).await?);
            tokio::task::coop::consume_budget().await;
        }
        Ok(entries)
    }

    pub async fn unpack(&self, run: &RunId, packed: &str) -> Result<Entry> {
        let entry = self.values.unpack_entry(packed).await;
        Ok(entry.map_err(|error| RunStorageError::UnreadableRun(run.clone(), error.into()))?)
    }

    pub async fn list(&self, filter: &RunFilter) -> Result<Vec<RunSummary>> {
        let filter = filter.clone();
        self.readers.read(move |database| list::list(database, &filter)).await
    }

    pub async fn close(&self) {
        self.readers.close();
        self.writer.close().await;
    }
}
