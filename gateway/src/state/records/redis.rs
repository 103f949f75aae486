//! Records in Redis. Each is a string: eight bytes of revision, then the value.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use redis::Script;

use super::{Expect, Namespace, Record, RecordId, Revision, Swap, Write};
use crate::state::{Redis, StateError};

/// Returns the conflicting record or the new revision. Running it twice gives the same result.
const SWAP: &str = "
    if redis.call('GETRANGE', KEYS[1], 0, 7) ~= ARGV[1] then return redis.call('GET', KEYS[1]) end
    redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
    return string.sub(ARGV[2], 1, 8)";

pub struct RedisRecords {
    redis: Redis,
    namespace: Namespace,
    swap: Script,
}

impl RedisRecords {
    pub fn new(redis: Redis, namespace: Namespace) -> Self {
        Self { redis, namespace, swap: Script::new(SWAP) }
    }

    pub async fn get(&self, id: RecordId) -> Result<Option<Record>, StateError> {
        self.redis.command(redis::cmd("GET").arg(self.key(id))).await.map(record)
    }

    pub async fn delete(&self, id: RecordId) -> Result<(), StateError> {
        self.redis.command(redis::cmd("DEL").arg(self.key(id))).await
    }

    pub async fn write(&self, write: Write) -> Result<Swap, StateError> {
        let (key, ours) = (self.key(write.id), write.record.revision);
        let stored = [&ours.0[..], &write.record.value].concat();
        let Expect::Exactly(seen) = write.expect else {
            let mut set = redis::cmd("SET");
            set.arg(key).arg(stored).arg("PX").arg(write.lifetime_ms);
            return self.redis.command(&set).await.map(|()| Swap::Done(ours));
        };
        let seen = seen.map_or(Vec::new(), |seen| seen.0.to_vec());
        let current =
            self.redis.script(self.swap.key(key).arg(seen).arg(stored).arg(write.lifetime_ms)).await?;
        Ok(match record(current) {
            Some(current) if current.revision == ours => Swap::Done(ours),
            other => Swap::Lost(other),
        })
    }

    fn key(&self, id: RecordId) -> String {
        let Namespace { name, format, .. } = self.namespace;
        self.redis.key(format_args!("record:{name}:{format}:{}", BASE64_URL_SAFE_NO_PAD.encode(id)))
    }
}

fn record(stored: Option<Vec<u8>>) -> Option<Record> {
    let (revision, value) = stored.as_deref()?.split_first_chunk()?;
    Some(Record { value: value.to_vec(), revision: Revision(*revision) })
}
