//! Where sessions are kept. Each write has a stamp, so a reader can check its copy and a writer can lose a race.

use std::time::Duration;

use orkas_core::run::Scope;

use super::Key;
use super::files::Files;
use super::shared::Redis;
use crate::memory::Result;

pub enum Store {
    Files(Files),
    Redis(Redis),
}

pub enum Found {
    Nothing,
    /// It has the stamp that the reader knows.
    Same,
    Other {
        stamp: u64,
        json: Vec<u8>,
        left: Duration,
    },
}

impl Store {
    pub async fn read(&self, key: &Key, known: Option<u64>) -> Result<Found> {
        match self {
            Self::Files(files) => files.read(key, known).await,
            Self::Redis(redis) => redis.read(key, known).await,
        }
    }

    /// False if another writer came after `seen`.
    pub async fn swap(
        &self,
        key: &Key,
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

    pub async fn remove(&self, key: &Key) -> Result<()> {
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
