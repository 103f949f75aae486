//! Where sessions are kept. Each write has a stamp, which validates a cached copy and detects concurrent writers.

use std::time::Duration;

use async_trait::async_trait;
use orkas_core::run::Scope;

use super::SessionKey;
use crate::memory::Result;

pub enum ReadResult {
    Missing,
    /// It has the stamp that the reader knows.
    Unchanged,
    Changed(Stamped),
}

/// A session's JSON, with its stamp and the time until it expires.
pub struct Stamped {
    pub stamp: u64,
    pub json: Vec<u8>,
    pub ttl: Duration,
}

#[async_trait]
pub trait SessionStore: Send + Sync {
    async fn read(&self, key: &SessionKey, known: Option<u64>) -> Result<ReadResult>;
    /// Writes `new`, unless the stamp is no longer `seen`. Returns whether it was written.
    async fn swap(&self, key: &SessionKey, seen: Option<u64>, new: Stamped) -> Result<bool>;
    async fn remove(&self, key: &SessionKey) -> Result<()>;
    async fn names(&self, scope: &Scope) -> Result<Vec<String>>;
    /// Returns the sub-scopes that have sessions. It may omit those that were never passed to `register_scope`.
    async fn scopes_under(&self, scope: &Scope) -> Result<Vec<Scope>>;

    async fn register_scope(&self, _scope: &Scope, _ttl: Duration) -> Result<()> {
        Ok(())
    }
}
