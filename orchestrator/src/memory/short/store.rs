//! Where sessions are kept. Each write has a stamp, which validates a cached copy and detects concurrent writers.

use std::time::Duration;

use orkas_core::run::Scope;

use super::SessionKey;
use super::files::Files;
use super::redis::RedisSessions;
use crate::memory::Result;

pub enum SessionStore {
    Files(Files),
    Redis(RedisSessions),
}

pub enum ReadResult {
    Missing,
    /// It has the stamp that the reader knows.
    Unchanged,
    Changed {
        stamp: u64,
        json: Vec<u8>,
        ttl_left: Duration,
    },
}

impl SessionStore {
    pub async fn read(&self, key: &SessionKey, known: Option<u64>) -> Result<ReadResult> {
        match self {
            Self::Files(files) => files.read(key, known).await,
            Self::Redis(redis) => redis.read(key, known).await,
        }
    }

    /// Returns false if the stamp is no longer `seen`.
    pub async fn swap(
        &self,
        key: &SessionKey,
        seen: Option<u64>,
        stamp: u64,
        json: &[u8],
        ttl: Duration,
    ) -> Result<bool> {
        match self {
            Self::Files(files) => files.swap(key, seen, stamp, json, ttl).await,
            Self::Redis(redis) => redis.swap(key, seen, stamp, json, ttl).await,
        }
    }

    pub async fn remove(&self, key: &SessionKey) -> Result<()> {
        match self {
            Self::Files(files) => files.remove(key).await,
            Self::Redis(redis) => redis.remove(key).await,
        }
    }

    pub async fn names(&self, scope: &Scope) -> Result<Vec<String>> {
        match self {
            Self::Files(files) => files.names(scope).await,
            Self::Redis(redis) => redis.names(scope).await,
        }
    }
}
