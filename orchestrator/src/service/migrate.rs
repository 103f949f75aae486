//! Moves the runs and large values of a stopped daemon's data folder to other back ends.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use orkas_core::run::Hash;

use super::Service;
use crate::config::RunsConfig;
use crate::engine::journal::{self, OfflineJournal};
use crate::engine::migrate::{self, MigratedRuns};
use crate::engine::{EngineError, open_store};
use crate::memory;

/// While this exists the folder is locked, so no daemon can start in it. It needs no token, since it reads the files.
pub struct Migration {
    data: PathBuf,
    source: OfflineJournal,
    target_store: Arc<dyn ObjectStore>,
    /// The large values that the target did not have before.
    copied: Vec<Hash>,
}

impl Migration {
    pub fn has_data(data: &Path) -> bool {
        let parts = [journal::DATABASE, journal::VALUES, memory::DATABASE, memory::permanent::FOLDER];
        parts.iter().any(|part| data.join(part).exists())
    }

    pub fn open(target: &RunsConfig, data: &Path) -> Result<Self, Box<dyn Error>> {
        let target_store = open_store(target, data)?;
        let source = OfflineJournal::open(data, target_store.clone())?;
        Ok(Self { data: data.to_owned(), source, target_store, copied: Vec::new() })
    }

    /// Returns how many values were verified in the target.
    pub async fn copy_values(&mut self) -> Result<usize, EngineError> {
        let verified;
        (verified, self.copied) = migrate::values(&self.data, &*self.target_store).await?;
        Ok(verified)
    }

    pub async fn copy_runs(
        &self,
        target: &Service,
        on_progress: impl Fn(&MigratedRuns),
    ) -> Result<MigratedRuns, EngineError> {
        migrate::runs(&self.source, &*target.engine, &self.copied, on_progress).await
    }
}
