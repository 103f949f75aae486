//! Indexes the runs of format 1, which takes one reading of each journal. It goes on where it broke off.

use std::sync::Arc;

use orkas_core::run::RunId;
use rusqlite::Connection;

use super::listing::{self, Listing};
use super::storage::Storage;
use super::write::{RunKey, id_in};
use super::{read, storage};
use crate::engine::live::Live;
use crate::engine::{EngineError, RunSummary};

const RUNS_A_COMMIT: usize = 256;

struct Indexed {
    key: RunKey,
    listing: Listing,
    /// A damaged journal is read again at the next start.
    is_whole: bool,
}

impl Storage {
    /// No run may go on meanwhile.
    pub async fn reindex(self: &Arc<Self>) -> Result<(), EngineError> {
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

    async fn read_for_index(self: &Arc<Self>, id: RunId) -> Result<Option<Indexed>, EngineError> {
        let wanted = id.clone();
        let Some(stored) = self.readers.read(move |database| read::run(database, &wanted, 0)).await? else {
            return Ok(None);
        };
        let values = self.values.needed_by(&stored.entries).await?;
        let (folder, entries) = (self.clone(), stored.entries);
        let restore = move || Live::restore_or_start(&folder.values, id, &Vec::from_iter(&entries));
        let (live, is_whole) = tokio::task::spawn_blocking(restore).await.map_err(storage)?;
        let status = stored.standing.status;
        let listing = Listing {
            state: live.as_ref().map(|live| (RunSummary { status, ..live.summary() }, live.asks())),
            scopes: live.iter().flat_map(|live| live.core().scopes()).cloned().collect(),
            values,
        };
        Ok(Some(Indexed { key: stored.key, listing, is_whole }))
    }
}

fn unindexed(database: &Connection, after: RunKey) -> rusqlite::Result<Vec<(RunKey, RunId)>> {
    let sql = "SELECT key, id FROM runs INDEXED BY unindexed_runs WHERE NOT indexed AND key > ? ORDER BY key LIMIT ?";
    read::rows(database, sql, &[&after, &(RUNS_A_COMMIT as i64)], |row| Ok((row.get(0)?, id_in(row, 1)?)))
}

fn save(database: &Connection, Indexed { key, listing, is_whole }: &Indexed) -> rusqlite::Result<()> {
    if let Some((run, _)) = &listing.state {
        listing::set_owner(database, *key, run)?;
    }
    listing::apply(database, *key, listing)?;
    database.prepare_cached("UPDATE runs SET indexed = ? WHERE key = ?")?.execute((is_whole, key)).map(drop)
}
