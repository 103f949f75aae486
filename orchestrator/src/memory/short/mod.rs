//! Short-term memory: each session's last turns, task stack and variables, until it has been idle too long.
//!
//! Sessions are in the data folder or in Redis, and the copy in the process is only a cache. Every read checks its
//! stamp, so processes never disagree, and it is served unchecked only while the store fails.

mod files;
mod redis;
mod session;
mod store;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use orkas_shared::config::{ConfigError, Source};
use orkas_shared::redis::TopologyError;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::Deserialize;
use std::fmt::Display;
use tokio::sync::Mutex;
use tokio::time::Instant;

use self::redis::RedisSessions;
pub use files::FOLDER;
use files::Files;
use orkas_core::run::Scope;
use session::StoredSession;
pub use session::{Edit, Session};
use store::{ReadResult, SessionStore, Stamped};

use super::{Item, MemoryError, MemoryStorageError, Result, check_range, storage};

const MAX_NAME_BYTES: usize = 512;
const MAX_TURNS: usize = 200;
const MAX_CACHE_BYTES: u64 = 64 << 20;
const ESTIMATED_SESSIONS: usize = 10_000;
const LOCKS: usize = 64;
const MAX_WRITE_ATTEMPTS: u64 = 50;
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShortTermConfig {
    turns: usize,
    /// How long a session is kept after its last change.
    #[serde(with = "humantime_serde")]
    pub ttl: Duration,
    redis: Option<String>,
    cluster: bool,
    /// The time allowed for one call to Redis, including connecting.
    #[serde(with = "humantime_serde")]
    timeout: Duration,
}

impl Default for ShortTermConfig {
    fn default() -> Self {
        Self {
            turns: 20,
            ttl: Duration::from_mins(30),
            redis: None,
            cluster: false,
            timeout: Duration::from_secs(1),
        }
    }
}

/// The fields are hidden, because the URL may hold a password.
impl std::fmt::Debug for ShortTermConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ShortConfig").finish_non_exhaustive()
    }
}

impl ShortTermConfig {
    pub fn check(&self, source: &Source) -> Result<(), ConfigError> {
        let error =
            |key: &str, cause: &dyn Display| source.error_at(&format!("memory.short_term.{key}"), cause);
        if self.turns > MAX_TURNS {
            return Err(error("turns", &format!("must be at most {MAX_TURNS}")));
        }
        if !(Duration::from_secs(1)..=Duration::from_hours(365 * 24)).contains(&self.ttl) {
            return Err(error("ttl", &"must be between 1s and 365d"));
        }
        if !(Duration::from_millis(1)..=Duration::from_secs(10)).contains(&self.timeout) {
            return Err(error("timeout", &"must be between 1ms and 10s"));
        }
        self.redis().map(drop).map_err(|cause| error("redis", &cause))
    }

    fn redis(&self) -> Result<Option<RedisSessions>, TopologyError> {
        self.redis.as_deref().map(|urls| RedisSessions::new(urls, self.cluster, self.timeout)).transpose()
    }
}

type SessionKey = (Scope, String);

#[derive(Clone)]
struct CachedSession {
    record: Arc<StoredSession>,
    /// Every write gets a new random stamp.
    stamp: u64,
    until: Instant,
    bytes: usize,
}

#[derive(Clone)]
struct SessionWeighter;

impl Weighter<SessionKey, CachedSession> for SessionWeighter {
    fn weight(&self, (scope, name): &SessionKey, entry: &CachedSession) -> u64 {
        (entry.bytes
            + scope.as_str().len()
            + name.len()
            + size_of::<(SessionKey, CachedSession, StoredSession)>()) as u64
    }
}

pub struct ShortTerm {
    turns: usize,
    pub ttl: Duration,
    cache: Cache<SessionKey, CachedSession, SessionWeighter>,
    store: Box<dyn SessionStore>,
    /// The files are swept even when Redis is used, because an earlier start may not have used it.
    files: Files,
    /// These serialize writers in this process. The stamp detects writers in other processes.
    locks: [Mutex<()>; LOCKS],
    hasher: RandomState,
}

impl ShortTerm {
    pub fn new(config: &ShortTermConfig, data: &Path) -> Result<Self> {
        Self::with_files(config, Files::under(data))
    }

    fn with_files(config: &ShortTermConfig, files: Files) -> Result<Self> {
        let store: Box<dyn SessionStore> = match config.redis().map_err(storage)? {
            Some(redis) => Box::new(redis),
            None => Box::new(files.clone()),
        };
        Ok(Self {
            turns: config.turns,
            ttl: config.ttl,
            cache: Cache::with_weighter(ESTIMATED_SESSIONS, MAX_CACHE_BYTES, SessionWeighter),
            store,
            files,
            locks: std::array::from_fn(|_| Mutex::default()),
            hasher: RandomState::new(),
        })
    }

    /// A session that has expired or never existed is empty.
    pub async fn session(&self, scope: &Scope, name: &str) -> Result<Session> {
        let key = key(scope, name)?;
        let entry = self.current(&key).await.or_else(|error| self.cached(&key).map(Some).ok_or(error))?;
        Ok(entry.map(|entry| entry.record.session.clone()).unwrap_or_default())
    }

    pub async fn add_turns(&self, scope: &Scope, name: &str, turns: &[Item]) -> Result<()> {
        let add_turns = |record: &mut StoredSession| {
            record.add_turns(turns, self.turns);
            Ok(())
        };
        self.change(&key(scope, name)?, add_turns).await.map(drop)
    }

    /// An edit whose `edit_key` was seen lately changes nothing.
    pub async fn edit(&self, scope: &Scope, name: &str, edit_key: &str, edit: &Edit) -> Result<Session> {
        let key = key(scope, name)?;
        self.store.register_scope(scope, self.ttl).await?;
        self.change(&key, |record| record.edit(edit_key, edit)).await
    }

    pub async fn end(&self, scope: &Scope, name: &str) -> Result<()> {
        let key = key(scope, name)?;
        let _guard = self.lock(&key).lock().await;
        self.cache.remove(&key);
        self.store.remove(&key).await
    }

    pub async fn forget(&self, scope: &Scope, ids: &[String]) -> Result<()> {
        let ids: HashSet<_> = ids.iter().collect();
        for name in self.names(scope).await? {
            let forget = |record: &mut StoredSession| {
                record.session.turns.retain(|turn| !ids.contains(&turn.id));
                Ok(())
            };
            self.change(&(scope.clone(), name), forget).await?;
        }
        Ok(())
    }

    /// Returns how many sessions were removed.
    pub async fn forget_scope(&self, scope: &Scope) -> Result<usize> {
        let names = self.names(scope).await?;
        for name in &names {
            self.end(scope, name).await?;
        }
        Ok(names.len())
    }

    /// Returns the sub-scopes that have sessions. It may omit one with only turns, which long-term memory has too.
    pub async fn scopes_under(&self, scope: &Scope) -> Result<Vec<Scope>> {
        self.store.scopes_under(scope).await
    }

    /// Expired sessions are never served. This frees what they hold.
    pub async fn keep_sweeping(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let now = Instant::now();
            self.cache.retain(|_, entry| entry.until > now);
            if let Err(error) = self.files.sweep().await {
                tracing::warn!(%error, "expired sessions were not removed");
            }
        }
    }

    /// Includes sessions that only the cache has, because it would serve them in an outage.
    async fn names(&self, scope: &Scope) -> Result<HashSet<String>> {
        let stored = self.store.names(scope).await?;
        let cached = self.cache.iter().filter(|((own, _), _)| own == scope).map(|(key, _)| key.1);
        Ok(cached.chain(stored).collect())
    }

    async fn change(
        &self,
        key: &SessionKey,
        change: impl Fn(&mut StoredSession) -> Result<()>,
    ) -> Result<Session> {
        let _guard = self.lock(key).lock().await;
        for attempt in 1..=MAX_WRITE_ATTEMPTS {
            let (before, seen) = self.current(key).await?.map(|entry| (entry.record, entry.stamp)).unzip();
            let before = before.unwrap_or_default();
            let mut record = StoredSession::clone(&before);
            change(&mut record)?;
            if record == *before {
                return Ok(record.session);
            }
            let (json, stamp) = (serde_json::to_vec(&record).map_err(damaged)?, fastrand::u64(1..));
            let bytes = json.len();
            if !self.store.swap(key, seen, Stamped { stamp, json, ttl: self.ttl }).await? {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..=attempt))).await;
                continue;
            }
            return Ok(self.cache_insert(key, record, stamp, self.ttl, bytes).record.session.clone());
        }
        Err(storage(MemoryStorageError::Contended("this session")))
    }

    async fn current(&self, key: &SessionKey) -> Result<Option<CachedSession>> {
        let cached = self.cached(key);
        Ok(match self.store.read(key, cached.as_ref().map(|entry| entry.stamp)).await? {
            ReadResult::Unchanged => cached,
            ReadResult::Changed(Stamped { stamp, json, ttl }) => {
                let record = serde_json::from_slice(&json).map_err(damaged)?;
                Some(self.cache_insert(key, record, stamp, ttl, json.len()))
            }
            ReadResult::Missing => {
                self.cache.remove(key);
                None
            }
        })
    }

    fn cached(&self, key: &SessionKey) -> Option<CachedSession> {
        self.cache.get(key).filter(|entry| entry.until > Instant::now())
    }

    fn cache_insert(
        &self,
        key: &SessionKey,
        record: StoredSession,
        stamp: u64,
        ttl: Duration,
        bytes: usize,
    ) -> CachedSession {
        let entry = CachedSession { record: Arc::new(record), stamp, until: Instant::now() + ttl, bytes };
        self.cache.insert(key.clone(), entry.clone());
        entry
    }

    fn lock(&self, key: &SessionKey) -> &Mutex<()> {
        &self.locks[self.hasher.hash_one(key) as usize % LOCKS]
    }
}

fn key(scope: &Scope, name: &str) -> Result<SessionKey> {
    check_range("the length of a session's name in bytes", name.len(), MAX_NAME_BYTES)?;
    Ok((scope.clone(), name.to_owned()))
}

fn damaged(source: serde_json::Error) -> MemoryError {
    storage(MemoryStorageError::Damaged { what: "a session".to_owned(), source })
}
