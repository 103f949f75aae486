//! Copies an embedded engine's large values and finished runs to other back ends, and reads them back.

use std::error::Error;
use std::path::Path;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt};
use orkas_core::run::{RunId, SignalError};

use super::journal::Stopped;
use super::snapshot::{self, Journal};
use super::values::Hash;
use super::{Engine, EngineError, storage};

const AT_ONCE: usize = 8;

#[async_trait]
pub trait MigrationTarget: Sync {
    async fn note_moved(&self, run: &RunId) -> Result<(), EngineError>;

    /// Whether the run was moved here before, and has been erased here since.
    async fn has_erased(&self, run: &RunId) -> Result<bool, EngineError>;

    async fn delete_unowned(&self, values: &[Hash]) -> Result<(), EngineError>;
}

#[derive(Default)]
pub struct Moved {
    pub runs: u64,
    /// Those that were erased on the new side, and stay so.
    pub erased: u64,
    pub unfinished: Vec<RunId>,
    /// Each with the cause. One damaged run holds up no other.
    pub failed: Vec<(RunId, EngineError)>,
}

/// Gives their number, and those that the target did not have.
pub async fn values(data: &Path, target: &dyn ObjectStore) -> Result<(usize, Vec<Hash>), Box<dyn Error>> {
    let source = super::open_folder_store(data)?;
    let copies = source.list(None).err_into().map_ok(async |object| {
        let (name, content) = (&object.location, source.get(&object.location).await?.bytes().await?);
        let read_back = async || target.get(name).await?.bytes().await;
        let is_new = matches!(read_back().await, Err(object_store::Error::NotFound { .. }));
        if is_new {
            target.put(name, content.clone().into()).await?;
        }
        if read_back().await? != content {
            return Err(format!("the large value {name} differs from its copy").into());
        }
        Ok::<_, Box<dyn Error>>(name.filename().filter(|_| is_new).map(str::to_owned))
    });
    let copies: Vec<Option<Hash>> = copies.try_buffer_unordered(AT_ONCE).try_collect().await?;
    Ok((copies.len(), copies.into_iter().flatten().collect()))
}

/// `note` hears how far it has got. Of the `copied` values, those go again that no run there needs.
pub async fn runs(
    source: &Stopped,
    target: &dyn Engine,
    copied: &[Hash],
    note: impl Fn(&Moved),
) -> Result<Moved, EngineError> {
    let record = target.migration_target().ok_or_else(|| storage("runs can be moved only to Temporal"))?;
    let move_run = async |run: &RunId| {
        if record.has_erased(run).await? {
            return Ok(false);
        }
        copy(source, run, target).await?;
        record.note_moved(run).await.map(|()| true)
    };
    let (mut moved, mut page) = (Moved::default(), source.runs(None).await?);
    while let Some(last) = page.last().map(|run| run.id.clone()) {
        let (ended, open): (Vec<_>, Vec<_>) = page.into_iter().partition(|run| run.status.has_ended());
        moved.unfinished.extend(open.into_iter().map(|run| run.id));
        let copies = stream::iter(ended).map(async |run| (move_run(&run.id).await, run.id));
        let mut copies = copies.buffer_unordered(AT_ONCE);
        while let Some((outcome, run)) = copies.next().await {
            match outcome {
                Ok(true) => moved.runs += 1,
                Ok(false) => moved.erased += 1,
                // In an outage every other would fail too, and slowly.
                Err(cause) => target.probe().await.map(|()| moved.failed.push((run, cause)))?,
            }
            note(&moved);
        }
        page = source.runs(Some(last)).await?;
    }
    record.delete_unowned(copied).await.map(|()| moved)
}

async fn copy(source: &Stopped, run: &RunId, target: &dyn Engine) -> Result<(), EngineError> {
    let family = source.family(run).await?;
    snapshot::check(&family).map_err(storage)?;
    // The outermost run comes last, so nobody sees it before its children are there.
    for Journal { id, entries } in family.iter().rev() {
        let mut held = match target.entries(id, 0).await {
            Err(EngineError::NoSuchRun(_)) => Vec::new(),
            held => held?,
        };
        if held.len() < entries.len() && entries.starts_with(&held) {
            target.import(id, entries.clone()).await?;
            held = target.entries(id, 0).await?;
        }
        if !held.starts_with(entries) {
            return Err(SignalError::Conflict(format!("the copy of run {id} has gone another way")).into());
        }
    }
    Ok(())
}
