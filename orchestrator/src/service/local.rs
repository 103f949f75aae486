//! The runs of `orkas run`. Each has its own folder and journal, so it neither needs a daemon nor waits for one.

use std::fs;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use orkas_core::run::{Millis, RunId, RunView};
use serde::{Deserialize, Serialize};

use crate::access::LOCAL_CALLER;
use crate::engine::journal::{EraseTarget, VIEW_FILE, VIEW_TEMP_FILE, audit_in, erase_in};
use crate::engine::{AuditEntry, EngineError, RunSummary};
use crate::erasure::ErasedCounts;
use crate::error::{BoxError, FileError};

const VERSION: u32 = 1;

pub struct LocalRuns(PathBuf);

/// A copy of a run's view for `orkas runs` and `orkas show`, since the journal is locked while the run is active.
#[derive(Serialize, Deserialize)]
struct ViewFile<T> {
    version: u32,
    run: T,
}

#[derive(Debug, thiserror::Error)]
#[error("a newer orkas wrote this")]
struct NewerFormatError;

impl LocalRuns {
    pub fn under(data: &Path) -> Self {
        Self(data.join("local"))
    }

    /// Returns `None` if the id is not a UUID, since it could then be a path out of the folder.
    pub fn folder(&self, run: &RunId) -> Option<PathBuf> {
        uuid::Uuid::try_parse(&run.0).ok().map(|id| self.0.join(id.to_string()))
    }

    pub fn save(&self, run: &RunView) -> io::Result<()> {
        let folder = self.folder(&run.id).ok_or(ErrorKind::InvalidFilename)?;
        let mut file = BufWriter::new(fs::File::create(folder.join(VIEW_TEMP_FILE))?);
        serde_json::to_writer(&mut file, &ViewFile { version: VERSION, run })?;
        file.flush()?;
        fs::rename(folder.join(VIEW_TEMP_FILE), folder.join(VIEW_FILE))
    }

    pub fn read(&self, run: &RunId) -> Result<Option<RunView>, FileError> {
        self.folder(run).map_or(Ok(None), |folder| read_view(&folder))
    }

    pub fn list(&self, on_error: impl Fn(FileError)) -> Vec<RunSummary> {
        self.folders().filter_map(|folder| read_view(&folder).map_err(&on_error).ok().flatten()).collect()
    }

    /// Reads a page from each journal. The view files would not do, since a kill leaves them out of date.
    pub async fn audit(
        &self,
        before: Option<Millis>,
        limit: usize,
        on_error: impl Fn(FileError),
    ) -> Vec<AuditEntry> {
        let mut all = Vec::new();
        for folder in self.folders() {
            let page =
                audit_in(&folder, before, limit).await.map_err(FileError::at(&folder)).map_err(&on_error);
            let with_caller = |entry| AuditEntry { caller: Some(LOCAL_CALLER.to_owned()), ..entry };
            all.extend(page.into_iter().flatten().map(with_caller));
        }
        all
    }

    pub async fn delete(&self, run: &RunId) -> Result<ErasedCounts, EngineError> {
        let Some(folder) = self.folder(run) else { return Ok(ErasedCounts::default()) };
        erase_in(&folder, None, EraseTarget::Run(run), LOCAL_CALLER).await
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.is_dir())
    }
}

fn read_view<T: for<'a> Deserialize<'a>>(folder: &Path) -> Result<Option<T>, FileError> {
    let path = folder.join(VIEW_FILE);
    let parse = |bytes: Vec<u8>| match serde_json::from_slice(&bytes)? {
        ViewFile { version: VERSION, run } => Ok::<_, BoxError>(Some(run)),
        _ => Err(NewerFormatError.into()),
    };
    match fs::read(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        bytes => bytes.map_err(BoxError::from).and_then(parse).map_err(FileError::at(&path)),
    }
}
