//! Small values that expire, kept in the data folder or shared through Redis. Each change is atomic.

mod disk;
mod json;
mod redis;

use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use self::redis::RedisRecords;
use super::{OpenError, StateError, Store};
use disk::Disk;
pub use json::SaveError;

pub const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_LIFETIME: Duration = Duration::from_hours(10 * 365 * 24);

/// One kind of record.
#[derive(Clone, Copy, Debug)]
pub struct Namespace {
    pub name: &'static str,
    /// The version of the values' format. Records of another version are never read.
    pub format: u32,
    /// Past this, the data folder drops the records that would expire first.
    pub disk_bytes: u64,
}

/// Names one write. It is random, so a record that was changed back still has a new revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision([u8; 8]);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub value: Vec<u8>,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swap {
    Done(Revision),
    /// Another writer came first, and this is what it left.
    Lost(Option<Record>),
}

/// A record's name, hashed, so that it may be a client's text of any length.
type RecordId = [u8; 32];

#[derive(Clone, Copy)]
enum Expect {
    Anything,
    Exactly(Option<Revision>),
}

struct Write {
    id: RecordId,
    expect: Expect,
    record: Record,
    lifetime_ms: i64,
}

#[derive(Clone)]
enum Backend {
    Disk(Disk),
    Redis(Arc<RedisRecords>),
}

/// Every call is I/O, so a caller on the request path keeps a cache in front of it.
#[derive(Clone)]
pub struct Records(Backend);

impl Records {
    pub fn open(store: &Store, namespace: Namespace) -> Result<Self, OpenError> {
        Ok(Self(match store {
            Store::Folder(folder) => Backend::Disk(Disk::open(folder, namespace)?),
            Store::Redis(redis) => Backend::Redis(Arc::new(RedisRecords::new(redis.clone(), namespace))),
        }))
    }

    pub async fn get(&self, name: &[u8]) -> Result<Option<Record>, StateError> {
        match &self.0 {
            Backend::Disk(disk) => disk.get(id(name)).await,
            Backend::Redis(redis) => redis.get(id(name)).await,
        }
    }

    pub async fn put(&self, name: &[u8], value: &[u8], lifetime: Duration) -> Result<(), StateError> {
        self.write(name, Expect::Anything, value, lifetime).await.map(drop)
    }

    /// The first writer wins. Returns the stored value, whoever wrote it.
    pub async fn put_if_absent(
        &self,
        name: &[u8],
        value: &[u8],
        lifetime: Duration,
    ) -> Result<Vec<u8>, StateError> {
        Ok(match self.compare_and_swap(name, None, value, lifetime).await? {
            Swap::Lost(Some(first)) => first.value,
            _ => value.to_vec(),
        })
    }

    /// Writes only if the record is still at `seen`, or still absent for `None`.
    pub async fn compare_and_swap(
        &self,
        name: &[u8],
        seen: Option<Revision>,
        value: &[u8],
        lifetime: Duration,
    ) -> Result<Swap, StateError> {
        self.write(name, Expect::Exactly(seen), value, lifetime).await
    }

    pub async fn delete(&self, name: &[u8]) -> Result<(), StateError> {
        match &self.0 {
            Backend::Disk(disk) => disk.delete(id(name)).await,
            Backend::Redis(redis) => redis.delete(id(name)).await,
        }
    }

    async fn write(
        &self,
        name: &[u8],
        expect: Expect,
        value: &[u8],
        lifetime: Duration,
    ) -> Result<Swap, StateError> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(StateError::Failed(format!("a record can hold at most {MAX_VALUE_BYTES} bytes")));
        }
        let record = Record { value: value.to_vec(), revision: Revision(super::random()?) };
        let lifetime_ms = lifetime.min(MAX_LIFETIME).as_millis().max(1) as i64;
        let write = Write { id: id(name), expect, record, lifetime_ms };
        match &self.0 {
            Backend::Disk(disk) => disk.write(write).await,
            Backend::Redis(redis) => redis.write(write).await,
        }
    }
}

fn id(name: &[u8]) -> RecordId {
    Sha256::digest(name).into()
}

#[cfg(test)]
mod tests;
