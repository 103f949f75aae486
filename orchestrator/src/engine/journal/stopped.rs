//! Reads the runs of a folder whose daemon has stopped. None goes on, and no daemon can start meanwhile.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use orkas_core::run::RunId;

use super::folder::OpenError;
use super::read;
use super::storage::Storage;
use crate::engine::snapshot::Journal;
use crate::engine::{EngineError, RunFilter, RunSummary};

const PAGE: usize = 256;

pub struct Stopped(Arc<Storage>);

impl Stopped {
    pub fn open(data: &Path, values: Arc<dyn ObjectStore>) -> Result<Self, OpenError> {
        Ok(Self(Arc::new(Storage::open(data, values)?)))
    }

    /// The next few outermost runs, newest first. Empty at the end.
    pub async fn runs(&self, after: Option<RunId>) -> Result<Vec<RunSummary>, EngineError> {
        self.0.list(&RunFilter { after, limit: PAGE, ..RunFilter::default() }).await
    }

    /// The journals of a run and its descendants, each after its parent.
    pub async fn family(&self, run: &RunId) -> Result<Vec<Journal>, EngineError> {
        let (mut wanted, mut family) = (VecDeque::from([run.clone()]), Vec::new());
        while let Some(id) = wanted.pop_front() {
            let asked = id.clone();
            let stored = self.0.readers.read(move |database| read::run(database, &asked, 0)).await?;
            let mut entries = Vec::new();
            for body in stored.ok_or_else(|| EngineError::NoSuchRun(id.clone()))?.entries {
                entries.push(self.0.values.unpack_entry(&body).await?);
            }
            let journal = Journal { id, entries };
            wanted.extend(journal.children().into_keys());
            family.push(journal);
        }
        Ok(family)
    }
}
