//! Reads and erases the runs of a folder that no daemon has open: a stopped daemon's, or one of `orkas run`.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use orkas_core::run::{RunId, Scope, SignalError};
use rusqlite::Connection;

use super::erase::RUNS_PER_COMMIT;
use super::folder::{DATABASE, OpenError};
use super::read::{Readers, rows};
use super::storage::Storage;
use super::write::id_in;
use crate::engine::snapshot::Journal;
use crate::engine::{ErasedCounts, Erasure, Result, RunFilter, RunIndexKey, RunSummary};

/// The files in which `orkas run` keeps a copy of its run's view, beside the journal.
pub const VIEW_FILE: &str = "run.json";
pub const VIEW_TEMP_FILE: &str = "run.tmp";

const PAGE_SIZE: usize = 256;

/// The runs of a stopped daemon. None is resumed, and the folder's lock keeps a daemon from starting.
pub struct OfflineJournal(Arc<Storage>);

impl OfflineJournal {
    pub fn open(data: &Path, values: Arc<dyn ObjectStore>) -> Result<Self, OpenError> {
        Ok(Self(Storage::open(data, values)?))
    }

    /// Returns the next page of root runs, newest first. The page is empty at the end.
    pub async fn runs(&self, after: Option<RunId>) -> Result<Vec<RunSummary>> {
        self.0.list(&RunFilter { after, limit: PAGE_SIZE, ..RunFilter::default() }).await
    }

    /// Returns the journals of a run and its descendants, each after its parent.
    pub async fn family(&self, run: &RunId) -> Result<Vec<Journal>> {
        let (mut queue, mut family) = (VecDeque::from([run.clone()]), Vec::new());
        while let Some(id) = queue.pop_front() {
            let journal = Journal { entries: self.0.entries(&id, 0).await?, id };
            queue.extend(journal.children().into_keys());
            family.push(journal);
        }
        Ok(family)
    }
}

#[derive(Clone, Copy)]
pub enum EraseTarget<'a> {
    Scope(&'a Scope),
    Run(&'a RunId),
}

/// Erases open runs too. If `values` is `None`, the large values are in the folder.
pub async fn erase_in(
    folder: &Path,
    values: Option<Arc<dyn ObjectStore>>,
    target: EraseTarget<'_>,
    by: &str,
) -> Result<ErasedCounts> {
    if !folder.join(DATABASE).is_file() {
        return Ok(ErasedCounts::default());
    }
    let own_values = || crate::engine::open_folder_store(folder);
    match Storage::open(folder, values.map_or_else(own_values, Ok)?) {
        Ok(storage) => {
            let erased = erase(&storage, folder, target, by).await;
            storage.close().await;
            erased
        }
        Err(OpenError::InUse { process, .. }) => {
            let Some(run) = find(&Readers::new(folder.join(DATABASE)), target).await?.pop() else {
                return Ok(ErasedCounts::default());
            };
            let cause = format!("run {run} is running in another orkas (process {process}); stop that first");
            Err(SignalError::Conflict(cause).into())
        }
        Err(error) => Err(error.into()),
    }
}

async fn erase(
    storage: &Arc<Storage>,
    folder: &Path,
    target: EraseTarget<'_>,
    by: &str,
) -> Result<ErasedCounts> {
    storage.reindex().await?;
    let mut erased = ErasedCounts::default();
    for runs in find(&storage.readers, target).await?.chunks(RUNS_PER_COMMIT) {
        for file in
            [VIEW_FILE, VIEW_TEMP_FILE].map(|name| folder.join(name)).iter().filter(|file| file.exists())
        {
            std::fs::remove_file(file)?;
        }
        erased += storage.erase_rows(runs.to_vec(), Erasure::Forget { by: by.to_owned() }).await?.0;
    }
    Ok(ErasedCounts { values: storage.finish_erasures().await?, ..erased })
}

/// Returns the roots of the matching runs.
async fn find(readers: &Arc<Readers>, target: EraseTarget<'_>) -> Result<Vec<RunId>> {
    let (found, value) = match target {
        EraseTarget::Scope(scope) => {
            ("key IN (SELECT run FROM labels WHERE label = ?)", RunIndexKey::Scope(scope.clone()).label().0)
        }
        EraseTarget::Run(run) => ("id = ?", run.to_string()),
    };
    let sql = format!(
        "WITH RECURSIVE line (id, parent) AS (
             SELECT id, parent FROM runs WHERE {found}
             UNION SELECT runs.id, runs.parent FROM line CROSS JOIN runs ON runs.id = line.parent)
         SELECT id FROM line WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = line.parent)"
    );
    readers.read(move |database: &Connection| rows(database, &sql, &[&value], |row| id_in(row, 0))).await
}
