//! Records which runs `orkas migrate` has copied, so that repeating it does not restore a run that was erased since.

use async_trait::async_trait;
use object_store::path::Path;
use orkas_core::run::RunId;

use super::Replica;
use crate::engine::Result;
use crate::engine::migrate::MigrationTarget;
use crate::engine::values::Hash;

#[async_trait]
impl MigrationTarget for Replica {
    async fn record_migrated(&self, run: &RunId) -> Result<()> {
        self.store.create(&marker(run), String::new()).await.map(drop)
    }

    async fn has_erased(&self, run: &RunId) -> Result<bool> {
        Ok(self.store.has(&marker(run)).await? && self.pages.generation(run).await?.is_none())
    }

    async fn delete_unowned(&self, values: &[Hash]) -> Result<()> {
        self.reindex().await?;
        for hash in values {
            self.delete_if_unowned(hash).await?;
        }
        Ok(())
    }
}

fn marker(run: &RunId) -> Path {
    Path::from_iter(["migrated", &run.0])
}
