//! Erases runs in a folder that no daemon has open: a stopped daemon's, or one of `orkas run`.

use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use orkas_core::run::{RunId, Scope, SignalError};
use rusqlite::Connection;

use super::erase::RUNS_A_COMMIT;
use super::folder::{DATABASE, OpenError};
use super::read::{Readers, rows};
use super::storage;
use super::storage::Storage;
use super::write::id_in;
use crate::engine::{EngineError, ErasedCounts, Erasure, RunIndexKey};

/// The copies of its run that `orkas run` keeps beside the journal.
pub const CARD: &str = "run.json";
pub const CARD_DRAFT: &str = "run.tmp";

#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Scope(&'a Scope),
    Run(&'a RunId),
}

/// Open runs go too. Without `values`, the large values are in the folder.
pub async fn erase_in(
    folder: &Path,
    values: Option<Arc<dyn ObjectStore>>,
    wanted: Wanted<'_>,
    by: &str,
) -> Result<ErasedCounts, EngineError> {
    if !folder.join(DATABASE).is_file() {
        return Ok(ErasedCounts::default());
    }
    let own_values = || crate::engine::open_folder_store(folder).map_err(storage);
    match Storage::open(folder, values.map_or_else(own_values, Ok)?) {
        Ok(opened) => {
            let opened = Arc::new(opened);
            let erased = erase(&opened, folder, wanted, by).await;
            opened.close().await;
            erased
        }
        Err(OpenError::InUse { process, .. }) => {
            let Some(run) = find(&Readers::new(folder.join(DATABASE)), wanted).await?.pop() else {
                return Ok(ErasedCounts::default());
            };
            let cause =
                format!("run {run} is going on in another orkas (process {process}); stop that first");
            Err(SignalError::Conflict(cause).into())
        }
        Err(error) => Err(storage(error)),
    }
}

async fn erase(
    opened: &Arc<Storage>,
    folder: &Path,
    wanted: Wanted<'_>,
    by: &str,
) -> Result<ErasedCounts, EngineError> {
    opened.reindex().await?;
    let mut erased = ErasedCounts::default();
    for runs in find(&opened.readers, wanted).await?.chunks(RUNS_A_COMMIT) {
        for card in [CARD, CARD_DRAFT].map(|name| folder.join(name)).iter().filter(|card| card.exists()) {
            std::fs::remove_file(card).map_err(storage)?;
        }
        erased += opened.erase_rows(runs.to_vec(), Erasure::Forget { by: by.to_owned() }).await?.0;
    }
    Ok(ErasedCounts { values: opened.tidy().await?, ..erased })
}

/// The outermost runs.
async fn find(readers: &Arc<Readers>, wanted: Wanted<'_>) -> Result<Vec<RunId>, EngineError> {
    let (found, value) = match wanted {
        Wanted::Scope(scope) => {
            ("key IN (SELECT run FROM labels WHERE label = ?)", RunIndexKey::Scope(scope.clone()).label().0)
        }
        Wanted::Run(run) => ("id = ?", run.to_string()),
    };
    let sql = format!(
        "WITH RECURSIVE line (id, parent) AS (
             SELECT id, parent FROM runs WHERE {found}
             UNION SELECT runs.id, runs.parent FROM line CROSS JOIN runs ON runs.id = line.parent)
         SELECT id FROM line WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = line.parent)"
    );
    readers.read(move |database: &Connection| rows(database, &sql, &[&value], |row| id_in(row, 0))).await
}
