//! Copies an embedded engine's large values and finished runs to other back ends, and reads them back.

use std::path::Path;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt};
use orkas_core::run::{RunId, SignalError};

use super::journal::OfflineJournal;
use super::snapshot::{self, Journal};
use super::values::{Hash, ValueError};
use super::{Engine, EngineError, Result, RunStorageError};

const MAX_CONCURRENT_COPIES: usize = 8;

#[async_trait]
pub trait MigrationTarget: Sync {
    async fn record_migrated(&self, run: &RunId) -> Result<()>;

    /// Returns whether the run was migrated here earlier and has been erased here since.
    async fn has_erased(&self, run: &RunId) -> Result<bool>;

    async fn delete_unowned(&self, values: &[Hash]) -> Result<()>;
}

#[derive(Default)]
pub struct MigratedRuns {
    pub runs: u64,
    /// The number of runs that were skipped because the target had erased them.
    pub erased: u64,
    pub unfinished: Vec<RunId>,
    /// A damaged run is listed here, and does not stop the others.
    pub failed: Vec<(RunId, EngineError)>,
}

/// Copies the large values. Returns their number, and the hashes of those that were new to the target.
pub async fn values(data: &Path, target: &dyn ObjectStore) -> Result<(usize, Vec<Hash>)> {
    let source = super::open_folder_store(data)?;
    let copies = source.list(None).err_into().map_ok(async |object| {
        let (name, content) = (&object.location, source.get(&object.location).await?.bytes().await?);
        let read_back = async || target.get(name).await?.bytes().await;
        let is_new = matches!(read_back().await, Err(object_store::Error::NotFound { .. }));
        if is_new {
            target.put(name, content.clone().into()).await?;
        }
        if read_back().await? != content {
            return Err(ValueError::CopyDiffers(name.to_string()).into());
        }
        Ok::<_, EngineError>(name.filename().filter(|_| is_new).map(str::to_owned))
    });
    let copies: Vec<Option<Hash>> = copies.try_buffer_unordered(MAX_CONCURRENT_COPIES).try_collect().await?;
    Ok((copies.len(), copies.into_iter().flatten().collect()))
}

/// Copies the finished runs, and then deletes those of the `copied` values that no run in the target uses.
pub async fn runs(
    source: &OfflineJournal,
    target: &dyn Engine,
    copied: &[Hash],
    on_progress: impl Fn(&MigratedRuns),
) -> Result<MigratedRuns> {
    let records = target.migration_target().ok_or(RunStorageError::NotMigrationTarget)?;
    let move_run = async |run: &RunId| {
        if records.has_erased(run).await? {
            return Ok(false);
        }
        copy(source, run, target).await?;
        records.record_migrated(run).await.map(|()| true)
    };
    let (mut moved, mut page) = (MigratedRuns::default(), source.runs(None).await?);
    while let Some(last) = page.last().map(|run| run.id.clone()) {
        let (ended, open): (Vec<_>, Vec<_>) = page.into_iter().partition(|run| run.status.has_ended());
        moved.unfinished.extend(open.into_iter().map(|run| run.id));
        let copies = stream::iter(ended).map(async |run| (move_run(&run.id).await, run.id));
        let mut copies = copies.buffer_unordered(MAX_CONCURRENT_COPIES);
        while let Some((outcome, run)) = copies.next().await {
            match outcome {
                Ok(true) => moved.runs += 1,
                Ok(false) => moved.erased += 1,
                // Stop if the target is down, since every other run would fail too, and slowly.
                Err(cause) => target.probe().await.map(|()| moved.failed.push((run, cause)))?,
            }
            on_progress(&moved);
        }
        page = source.runs(Some(last)).await?;
    }
    records.delete_unowned(copied).await.map(|()| moved)
}

async fn copy(source: &OfflineJournal, run: &RunId, target: &dyn Engine) -> Result<()> {
    let family = source.family(run).await?;
    snapshot::check(&family)?;
    // The root is imported last, so that it is never visible before its children.
    for Journal { id, entries } in family.iter().rev() {
        let mut existing = match target.entries(id, 0).await {
            Err(EngineError::NoSuchRun(_)) => Vec::new(),
            existing => existing?,
        };
        if existing.len() < entries.len() && entries.starts_with(&existing) {
            target.import(id, entries.clone()).await?;
            existing = target.entries(id, 0).await?;
        }
        if !existing.starts_with(entries) {
            return Err(SignalError::Conflict(format!("the copy of run {id} has a different history")).into());
        }
    }
    Ok(())
}
