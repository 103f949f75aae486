//! Sessions in Redis. Each is a hash of a stamp and its JSON, and each scope has a sorted set of its sessions.
//! Another sorted set has the scopes under it whose sessions were edited lately.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use orkas_core::run::Scope;
use orkas_shared::redis::{CommandError, Credentials, Mode, RedisClient, Topology, TopologyError};
use redis::{FromRedisValue, Script, ScriptInvocation};
use tokio_util::task::AbortOnDropHandle;

use super::SessionKey;
use super::store::{ReadResult, SessionStore, Stamped};
use crate::memory::browse::MAX_PAGE_SIZE;
use crate::memory::{Item, MemoryStorageError, Result, storage};

/// The prefix includes the format's version.
const PREFIX: &str = "orkas:sessions:v1";

static READ: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local stamp = redis.call('HGET', KEYS[1], 'stamp') or '0'
         if stamp == '0' or stamp == ARGV[1] then return {stamp, '', 0} end
         return {stamp, redis.call('HGET', KEYS[1], 'json'), redis.call('PTTL', KEYS[1])}",
    )
});

/// This is safe to repeat, because a write that finds its own stamp has already succeeded.
static SWAP: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local seen, stamp, json, ttl, name = unpack(ARGV)
         local found = redis.call('HGET', KEYS[1], 'stamp') or '0'
         if found ~= seen and found ~= stamp then return 0 end
         redis.call('HSET', KEYS[1], 'stamp', stamp, 'json', json)
         redis.call('PEXPIRE', KEYS[1], ttl)
         local now = tonumber(redis.call('TIME')[1])
         redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, now - 1)
         redis.call('ZADD', KEYS[2], now + math.ceil(ttl / 1000), name)
         if redis.call('PTTL', KEYS[2]) < tonumber(ttl) then redis.call('PEXPIRE', KEYS[2], ttl) end
         return 1",
    )
});

static LIST_UNDER: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local scope, ttl = unpack(ARGV)
         local now = tonumber(redis.call('TIME')[1])
         redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - 1)
         redis.call('ZADD', KEYS[1], now + math.ceil(ttl / 1000), scope)
         if redis.call('PTTL', KEYS[1]) < tonumber(ttl) then redis.call('PEXPIRE', KEYS[1], ttl) end",
    )
});

static REMOVE: LazyLock<Script> =
    LazyLock::new(|| Script::new("redis.call('DEL', KEYS[1]) redis.call('ZREM', KEYS[2], ARGV[1])"));
static NAMES: LazyLock<Script> = LazyLock::new(|| Script::new("return redis.call('ZRANGE', KEYS[1], 0, -1)"));

pub struct RedisSessions {
    client: Arc<RedisClient>,
    timeout: Duration,
    /// The first call starts this task, so a command that uses no session never connects.
    connection_task: OnceLock<AbortOnDropHandle<()>>,
}

impl RedisSessions {
    pub fn new(urls: &str, is_cluster: bool, timeout: Duration) -> Result<Self, TopologyError> {
        let (urls, mode) = if is_cluster {
            (urls.split(',').collect(), Mode::Cluster)
        } else {
            (vec![urls], Mode::Standalone)
        };
        let topology = Topology::new(&urls, mode, Credentials::default())?;
        let client = Arc::new(RedisClient::new(topology, timeout, format!("{PREFIX}:probe")));
        Ok(Self { client, timeout, connection_task: OnceLock::new() })
    }

    async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T> {
        self.connection_task.get_or_init(|| {
            let client = self.client.clone();
            AbortOnDropHandle::new(tokio::spawn(async move { client.maintain().await }))
        });
        let attempts = async {
            match self.client.script(script).await {
                Err(CommandError::Down(_)) => {}
                Err(CommandError::Failed(error)) if error.is_connection_dropped() => {}
                result => return result,
            }
            // This may be the first call, or the server may have restarted since the last one.
            self.client.check_now().await;
            self.client.script(script).await
        };
        match tokio::time::timeout(self.timeout, attempts).await {
            Ok(Err(CommandError::Failed(error))) if error.is_timeout() => {
                Err(storage(MemoryStorageError::RedisTimeout(self.timeout)))
            }
            Ok(result) => result.map_err(storage),
            Err(_) => Err(storage(MemoryStorageError::RedisTimeout(self.timeout))),
        }
    }
}

#[async_trait]
impl SessionStore for RedisSessions {
    async fn read(&self, key: &SessionKey, known: Option<u64>) -> Result<ReadResult> {
        let (stamp, json, ttl_left): (u64, Vec<u8>, u64) =
            self.run(READ.key(session_key(key)).arg(known.unwrap_or(0))).await?;
        Ok(match stamp {
            0 => ReadResult::Missing,
            _ if known == Some(stamp) => ReadResult::Unchanged,
            _ => ReadResult::Changed(Stamped { stamp, json, ttl: Duration::from_millis(ttl_left) }),
        })
    }

    async fn swap(&self, key: &SessionKey, seen: Option<u64>, new: Stamped) -> Result<bool> {
        let mut swap = SWAP.key(session_key(key));
        swap.key(scope_key(&key.0)).arg(seen.unwrap_or(0)).arg(new.stamp).arg(new.json);
        self.run(swap.arg(new.ttl.as_millis() as u64).arg(&key.1)).await
    }

    async fn remove(&self, key: &SessionKey) -> Result<()> {
        self.run(REMOVE.key(session_key(key)).key(scope_key(&key.0)).arg(&key.1)).await
    }

    async fn names(&self, scope: &Scope) -> Result<Vec<String>> {
        self.run(&NAMES.key(scope_key(scope))).await
    }

    /// Makes one call for each ancestor, because a cluster keeps them on different nodes.
    async fn register_scope(&self, scope: &Scope, ttl: Duration) -> Result<()> {
        for ancestor in scope.with_ancestors().filter(|ancestor| ancestor != scope) {
            let mut list = LIST_UNDER.key(under_key(&ancestor));
            self.run::<()>(list.arg(scope.as_str()).arg(ttl.as_millis() as u64)).await?;
        }
        Ok(())
    }

    async fn scopes_under(&self, scope: &Scope) -> Result<Vec<Scope>> {
        let listed: Vec<String> = self.run(&NAMES.key(under_key(scope))).await?;
        let mut under = Vec::new();
        for name in listed.into_iter().rev().take(MAX_PAGE_SIZE) {
            if let Ok(other) = name.parse::<Scope>()
                && !self.names(&other).await?.is_empty()
            {
                under.push(other);
            }
        }
        Ok(under)
    }
}

/// The scope is hashed so that its name cannot collide with another's keys. The braces keep it on one cluster node.
fn scope_key(scope: &Scope) -> String {
    format!("{PREFIX}:{{{}}}", Item::derive_id("scope", &[scope.as_str()]))
}

fn under_key(scope: &Scope) -> String {
    format!("{}-under", scope_key(scope))
}

fn session_key((scope, name): &SessionKey) -> String {
    format!("{}:{name}", scope_key(scope))
}
