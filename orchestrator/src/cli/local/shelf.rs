//! Where `orkas run` keeps its runs. Each has a journal of its own, so it needs no daemon and waits for none.

use std::fs;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::access::LOCAL;
use crate::cli::Done;
use crate::engine::journal::{CARD, CARD_DRAFT, audit_in};
use crate::engine::{Audited, RunSummary};
use crate::run::{Millis, RunId, RunView};

const VERSION: u32 = 1;

pub struct Shelf(PathBuf);

/// A copy for `runs` and `show`, since the journal is locked while its run goes on.
#[derive(Serialize, Deserialize)]
struct Card<T> {
    version: u32,
    run: T,
}

impl Shelf {
    pub fn under(data: &Path) -> Self {
        Self(data.join("local"))
    }

    /// `None` for what is no id, and so might name another place.
    pub fn folder(&self, run: &RunId) -> Option<PathBuf> {
        uuid::Uuid::try_parse(&run.0).ok().map(|id| self.0.join(id.to_string()))
    }

    pub fn save(&self, run: &RunView) -> Done {
        let folder = self.folder(&run.id).ok_or("a run's id is a UUID")?;
        let mut file = BufWriter::new(fs::File::create(folder.join(CARD_DRAFT))?);
        serde_json::to_writer(&mut file, &Card { version: VERSION, run })?;
        file.flush()?;
        Ok(fs::rename(folder.join(CARD_DRAFT), folder.join(CARD))?)
    }

    pub fn read(&self, run: &RunId) -> Done<Option<RunView>> {
        self.folder(run).map_or(Ok(None), |folder| card(&folder))
    }

    pub fn list(&self) -> Vec<RunSummary> {
        let cards = self.folders().filter_map(|folder| {
            card(&folder).inspect_err(|error| eprintln!("note: {error}")).ok().flatten()
        });
        cards.collect()
    }

    /// A page from each journal, and not from its card, which a kill leaves behind the times.
    pub async fn audit(&self, before: Option<Millis>, limit: usize) -> Vec<Audited> {
        let mut all = Vec::new();
        for folder in self.folders() {
            let page = audit_in(&folder, before, limit).await;
            let page = page.inspect_err(|error| eprintln!("note: {}: {error}", folder.display()));
            let signed = |audited| Audited { caller: Some(LOCAL.to_owned()), ..audited };
            all.extend(page.into_iter().flatten().map(signed));
        }
        all
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.is_dir())
    }
}

fn card<T: for<'a> Deserialize<'a>>(folder: &Path) -> Done<Option<T>> {
    let path = folder.join(CARD);
    let unreadable = |cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
    let bytes = match fs::read(&path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        bytes => bytes.map_err(|error| unreadable(&error))?,
    };
    match serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))? {
        Card { version: VERSION, run } => Ok(Some(run)),
        _ => Err(unreadable(&"a newer orkas wrote this").into()),
    }
}
