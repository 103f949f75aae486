//! Tracks which runs own which large values. A value is deleted with its last owner.
//!
//! A new owner writes its marker and then looks for a lock, while a deleter takes the lock and then looks for markers.
//! So one always sees the other, and a value that is deleted while it is being claimed is written again.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use orkas_core::run::RunId;

use super::Replica;
use super::pages::journal;
use super::store::MAX_TRANSFERS;
use crate::engine::Result;
use crate::engine::values::Hash;

/// A lock this old was left by a replica that died. It is far longer than a request to the store may take.
const STALE_LOCK_AGE: Duration = Duration::from_secs(300);

/// The suffix of the marker in a run's folder for each value that it owns.
pub const OWNED_SUFFIX: &str = ".value";

impl Replica {
    /// The caller must store the values afterwards.
    pub async fn claim(&self, run: &RunId, hashes: Vec<Hash>) -> Result<()> {
        let claim = |hash: Hash| async move {
            self.store.create(&journal(run).join(format!("{hash}{OWNED_SUFFIX}")), String::new()).await?;
            self.store.create(&owners(&hash).join(&*run.0), String::new()).await?;
            self.store.wait_until_gone(&lock(&hash), STALE_LOCK_AGE).await?;
            self.values.forget(&hash);
            Ok(())
        };
        stream::iter(hashes).map(Ok).try_for_each_concurrent(MAX_TRANSFERS, claim).await
    }

    /// Returns the number of values that were deleted because the run was their last owner.
    pub async fn release(&self, run: &RunId, hashes: Vec<Hash>) -> Result<u64> {
        let released = stream::iter(hashes).map(|hash| self.release_one(run, hash));
        released
            .buffer_unordered(MAX_TRANSFERS)
            .try_fold(0, |sum, was_deleted| async move { Ok(sum + u64::from(was_deleted)) })
            .await
    }

    async fn release_one(&self, run: &RunId, hash: Hash) -> Result<bool> {
        self.store.delete(vec![owners(&hash).join(&*run.0)]).await?;
        let was_deleted = self.delete_if_unowned(&hash).await?;
        self.store
            .delete(vec![journal(run).join(format!("{hash}{OWNED_SUFFIX}"))])
            .await
            .map(|()| was_deleted)
    }

    pub async fn delete_if_unowned(&self, hash: &Hash) -> Result<bool> {
        if !self.store.is_empty(&owners(hash)).await? {
            return Ok(false);
        }
        while !self.store.create(&lock(hash), String::new()).await? {
            self.store.wait_until_gone(&lock(hash), STALE_LOCK_AGE).await?;
        }
        let deleted = self.delete_under_lock(hash).await;
        self.store.delete(vec![lock(hash)]).await.and(deleted)
    }

    async fn delete_under_lock(&self, hash: &Hash) -> Result<bool> {
        let is_unowned = self.store.is_empty(&owners(hash)).await?;
        if is_unowned {
            self.values.delete(std::slice::from_ref(hash)).await?;
        }
        Ok(is_unowned)
    }
}

fn owners(hash: &str) -> Path {
    Path::from_iter(["owners", hash])
}

fn lock(hash: &str) -> Path {
    Path::from_iter(["deleting", hash])
}
