//! Remembers which runs `orkas migrate` has brought, so that doing it again brings back none that was erased.

use async_trait::async_trait;
use object_store::path::Path;
use orkas_core::run::RunId;

use super::Shared;
use crate::engine::EngineError;
use crate::engine::migrate::MigrationTarget;
use crate::engine::values::Hash;

#[async_trait]
impl MigrationTarget for Shared {
    async fn note_moved(&self, run: &RunId) -> Result<(), EngineError> {
        self.store.create(&mark(run), String::new()).await.map(drop)
    }

    async fn has_erased(&self, run: &RunId) -> Result<bool, EngineError> {
        Ok(self.store.has(&mark(run)).await? && self.pages.generation(run).await?.is_none())
    }

    async fn delete_unowned(&self, values: &[Hash]) -> Result<(), EngineError> {
        self.reindex().await?;
        for hash in values {
            self.delete_if_unowned(hash).await?;
        }
        Ok(())
    }
}

fn mark(run: &RunId) -> Path {
    Path::from_iter(["migrated", &run.0])
}
