//! Indexes the runs of format 1, by reading each journal once. If it is interrupted, it continues at the next start.

use std::sync::Arc;

use orkas_core::run::RunId;
use rusqlite::Connection;

use super::index::{self, IndexUpdate};
use super::read;
use super::storage::Storage;
use super::write::{RunKey, id_in};
use crate::engine::active::ActiveRun;
use crate::engine::{Result, RunSummary, blocking};

const RUNS_PER_COMMIT: usize = 256;

struct IndexedRun {
    key: RunKey,
    index: IndexUpdate,
    /// A damaged journal is read again at the next start.
    is_complete: bool,
}

impl Storage {
    /// This must finish before any run resumes.
    pub async fn reindex(self: &Arc<Self>) -> Result<()> {
        let mut after = 0;
        loop {
            let runs = self.readers.read(move |database| unindexed(database, after)).await?;
            let Some((last, _)) = runs.last() else { return Ok(()) };
            if after == 0 {
                tracing::info!("indexing the runs of an earlier release");
            }
            after = *last;
            let mut batch = Vec::new();
            for (_, id) in runs {
                batch.extend(self.read_for_index(id).await?);
            }
            self.writer
                .transact(move |database| batch.iter().try_for_each(|run| save(database, run)))
                .await?;
        }
    }

    async fn read_for_index(self: &Arc<Self>, id: RunId) -> Result<Option<IndexedRun>> {
        let Some(stored) = self.read_run(&id, 0).await? else { return Ok(None) };
        let values = self.values.needed_by(&stored.entries).await?;
        let (storage, entries) = (self.clone(), stored.entries);
        let restore = move || ActiveRun::restore_for_index(&storage.values, id, &entries);
        let (active, is_complete) = blocking(restore).await?;
        let status = stored.row.status;
        let index = IndexUpdate {
            state: active
                .as_ref()
                .map(|active| (RunSummary { status, ..active.summary() }, active.approvals())),
            scopes: active.iter().flat_map(|active| active.core().scopes()).cloned().collect(),
            values,
        };
        Ok(Some(IndexedRun { key: stored.key, index, is_complete }))
    }
}

fn unindexed(database: &Connection, after: RunKey) -> rusqlite::Result<Vec<(RunKey, RunId)>> {
    let sql = "SELECT key, id FROM runs INDEXED BY unindexed_runs WHERE NOT indexed AND key > ? ORDER BY key LIMIT ?";
    read::rows(database, sql, &[&after, &(RUNS_PER_COMMIT as i64)], |row| Ok((row.get(0)?, id_in(row, 1)?)))
}

fn save(database: &Connection, IndexedRun { key, index, is_complete }: &IndexedRun) -> rusqlite::Result<()> {
    if let Some((run, _)) = &index.state {
        index::set_owner(database, *key, run)?;
    }
    index::apply(database, *key, index)?;
    database
        .prepare_cached("UPDATE runs SET indexed = ? WHERE key = ?")?
        .execute((is_complete, key))
        .map(drop)
}
