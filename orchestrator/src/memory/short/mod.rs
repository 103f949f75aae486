//! Short-term memory: each session's last turns, task stack and variables, until it has been idle too long.
//!
//! Sessions are in the data folder or in Redis, and the copy in the process is only a cache. Every read checks its
//! stamp, so processes never disagree, and it is served unchecked only while the store fails.

mod files;
mod session;
mod shared;
mod store;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use files::FOLDER;
use files::Files;
use orkas_core::run::Scope;
use session::Record;
pub use session::{Edit, Session};
use shared::Redis;
use store::{Found, Store};

use super::{Item, MemoryError, Result};

const MAX_NAME_BYTES: usize = 512;
const MOST_TURNS: usize = 200;
const CACHE_BYTES: u64 = 64 << 20;
const USUAL_SESSIONS: usize = 10_000;
const LOCKS: usize = 64;
const MOST_RACES: u64 = 50;
const SWEEP: Duration = Duration::from_mins(1);

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ShortConfig {
    turns: usize,
    /// Counted from a session's last change.
    #[serde(with = "humantime_serde")]
    pub ttl: Duration,
    redis: Option<String>,
    cluster: bool,
    /// For one call to Redis, with connecting.
    #[serde(with = "humantime_serde")]
    timeout: Duration,
}

impl Default for ShortConfig {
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

/// The URL may hold a password.
impl std::fmt::Debug for ShortConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ShortConfig").finish_non_exhaustive()
    }
}

impl ShortConfig {
    /// Fails with the key that is wrong.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        if self.turns > MOST_TURNS {
            return Err(("turns", format!("must be at most {MOST_TURNS}")));
        }
        if !(Duration::from_secs(1)..=Duration::from_hours(365 * 24)).contains(&self.ttl) {
            return Err(("ttl", "must be between 1s and 365d".to_owned()));
        }
        if !(Duration::from_millis(1)..=Duration::from_secs(10)).contains(&self.timeout) {
            return Err(("timeout", "must be between 1ms and 10s".to_owned()));
        }
        self.redis().map(drop).map_err(|cause| ("redis", cause))
    }

    fn redis(&self) -> Result<Option<Redis>, String> {
        self.redis.as_deref().map(|urls| Redis::new(urls, self.cluster, self.timeout)).transpose()
    }
}

type Key = (Scope, String);

#[derive(Clone)]
struct Held {
    record: Arc<Record>,
    /// Random, and new with every write.
    stamp: u64,
    until: Instant,
    bytes: usize,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Held> for ByBytes {
    fn weight(&self, (scope, name): &Key, held: &Held) -> u64 {
        (held.bytes + scope.as_str().len() + name.len() + size_of::<(Key, Held, Record)>()) as u64
    }
}

pub struct ShortTerm {
    turns: usize,
    pub ttl: Duration,
    cache: Cache<Key, Held, ByBytes>,
    store: Store,
    /// They are swept with Redis too, since an earlier start may have had none.
    files: Files,
    /// Writers in this process take turns. Those in others are found out by the stamp.
    locks: [Mutex<()>; LOCKS],
    hasher: RandomState,
}

impl ShortTerm {
    pub fn new(config: &ShortConfig, data: &Path) -> Result<Self> {
        Self::with_files(config, Files::under(data))
    }

    fn with_files(config: &ShortConfig, files: Files) -> Result<Self> {
        let redis = config.redis().map_err(MemoryError::Invalid)?;
        Ok(Self {
            turns: config.turns,
            ttl: config.ttl,
            cache: Cache::with_weighter(USUAL_SESSIONS, CACHE_BYTES, ByBytes),
            store: redis.map_or_else(|| Store::Files(files.clone()), Store::Redis),
            files,
            locks: std::array::from_fn(|_| Mutex::default()),
            hasher: RandomState::new(),
        })
    }

    /// One that has expired, or never was, is empty.
    pub async fn session(&self, scope: &Scope, name: &str) -> Result<Session> {
        let key = key(scope, name)?;
        let held = self.current(&key).await.or_else(|error| self.cached(&key).map(Some).ok_or(error))?;
        Ok(held.map(|held| held.record.session.clone()).unwrap_or_default())
    }

    pub async fn say(&self, scope: &Scope, name: &str, turns: &[Item]) -> Result<()> {
        let say = |record: &mut Record| {
            record.say(turns, self.turns);
            Ok(())
        };
        self.change(&key(scope, name)?, say).await.map(drop)
    }

    /// An edit whose `edit_key` was seen lately changes nothing.
    pub async fn edit(&self, scope: &Scope, name: &str, edit_key: &str, edit: &Edit) -> Result<Session> {
        let key = key(scope, name)?;
        if let Store::Redis(redis) = &self.store {
            redis.list_under_ancestors(scope, self.ttl).await?;
        }
        self.change(&key, |record| record.edit(edit_key, edit)).await
    }

    pub async fn end(&self, scope: &Scope, name: &str) -> Result<()> {
        let key = key(scope, name)?;
        let _turn = self.lock(&key).lock().await;
        self.cache.remove(&key);
        self.store.remove(&key).await
    }

    pub async fn forget(&self, scope: &Scope, ids: &[String]) -> Result<()> {
        let ids: HashSet<_> = ids.iter().collect();
        for name in self.names(scope).await? {
            let forget = |record: &mut Record| {
                record.session.turns.retain(|turn| !ids.contains(&turn.id));
                Ok(())
            };
            self.change(&(scope.clone(), name), forget).await?;
        }
        Ok(())
    }

    /// Gives the number of sessions that went.
    pub async fn forget_scope(&self, scope: &Scope) -> Result<usize> {
        let names = self.names(scope).await?;
        for name in &names {
            self.end(scope, name).await?;
        }
        Ok(names.len())
    }

    /// Those with sessions. Redis leaves out one that has only turns, which long-term memory has too.
    pub async fn scopes_under(&self, scope: &Scope) -> Result<Vec<Scope>> {
        match &self.store {
            Store::Files(files) => files.scopes_under(scope).await,
            Store::Redis(redis) => redis.scopes_under(scope).await,
        }
    }

    /// Expired sessions are never served. This frees what they hold.
    pub async fn keep_sweeping(&self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            let now = Instant::now();
            self.cache.retain(|_, held| held.until > now);
            if let Err(error) = self.files.sweep().await {
                tracing::warn!(%error, "expired sessions were not removed");
            }
        }
    }

    /// Also those that Redis has lost, since the cache would serve them in an outage.
    async fn names(&self, scope: &Scope) -> Result<HashSet<String>> {
        let stored = self.store.names(scope).await?;
        let cached = self.cache.iter().filter(|((own, _), _)| own == scope).map(|(key, _)| key.1);
        Ok(cached.chain(stored).collect())
    }

    async fn change(&self, key: &Key, change: impl Fn(&mut Record) -> Result<()>) -> Result<Session> {
        let _turn = self.lock(key).lock().await;
        for races in 1..=MOST_RACES {
            let (before, seen) = self.current(key).await?.map(|held| (held.record, held.stamp)).unzip();
            let before = before.unwrap_or_default();
            let mut record = Record::clone(&before);
            change(&mut record)?;
            if record == *before {
                return Ok(record.session);
            }
            let (json, stamp) = (serde_json::to_vec(&record).map_err(unreadable)?, fastrand::u64(1..));
            if !self.store.swap(key, seen, stamp, &json, self.ttl).await? {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..=races))).await;
                continue;
            }
            return Ok(self.hold(key, record, stamp, self.ttl, json.len()).record.session.clone());
        }
        Err(MemoryError::Storage("too many processes change this session at once".to_owned()))
    }

    async fn current(&self, key: &Key) -> Result<Option<Held>> {
        let cached = self.cached(key);
        Ok(match self.store.read(key, cached.as_ref().map(|held| held.stamp)).await? {
            Found::Same => cached,
            Found::Other { stamp, json, left } => Some(self.hold(
                key,
                serde_json::from_slice(&json).map_err(unreadable)?,
                stamp,
                left,
                json.len(),
            )),
            Found::Nothing => {
                self.cache.remove(key);
                None
            }
        })
    }

    fn cached(&self, key: &Key) -> Option<Held> {
        self.cache.get(key).filter(|held| held.until > Instant::now())
    }

    fn hold(&self, key: &Key, record: Record, stamp: u64, left: Duration, bytes: usize) -> Held {
        let held = Held { record: Arc::new(record), stamp, until: Instant::now() + left, bytes };
        self.cache.insert(key.clone(), held.clone());
        held
    }

    fn lock(&self, key: &Key) -> &Mutex<()> {
        &self.locks[self.hasher.hash_one(key) as usize % LOCKS]
    }
}

fn key(scope: &Scope, name: &str) -> Result<Key> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(MemoryError::Invalid(format!("a session's name has 1 to {MAX_NAME_BYTES} bytes")));
    }
    Ok((scope.clone(), name.to_owned()))
}

fn unreadable(error: serde_json::Error) -> MemoryError {
    MemoryError::Storage(format!("a session is damaged: {error}"))
}
