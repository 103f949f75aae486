//! Where issued keys are stored: a map from name to text, in `keys.db` or one Redis hash.

use std::collections::BTreeMap;

use redis::Script;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use crate::state::{self, Database, OpenError, Redis, Schema, StateError, Store};

/// Every replica reads all keys after a change.
pub const MAX_KEYS: u32 = 20_000;
const SCAN_PAGE_SIZE: u32 = 500;
/// No key can have this name. Its value changes with every write, and stays when the last key is revoked.
pub const REVISION: &str = ":revision";

/// Not even a power cut may bring a revoked key back.
const SCHEMA: Schema = Schema {
    file: "keys.db",
    survives_power_loss: true,
    migrations: &["CREATE TABLE keys (name TEXT PRIMARY KEY, entry TEXT NOT NULL)"],
};

/// An absent entry is the empty string. If the script runs twice, the second run returns the same result.
const SWAP: &str = "
    local name, before, after, revision, stamp, max_keys = unpack(ARGV)
    local now = redis.call('HGET', KEYS[1], name) or ''
    if now == after then return 0 end
    if now ~= before then return 1 end
    if now == '' and redis.call('HLEN', KEYS[1]) > tonumber(max_keys) then return 2 end
    if after == '' then redis.call('HDEL', KEYS[1], name) else redis.call('HSET', KEYS[1], name, after) end
    redis.call('HSET', KEYS[1], revision, stamp)
    local time, last = redis.call('TIME'), redis.call('HGET', KEYS[2], name) or 0
    redis.call('HSET', KEYS[2], name, string.format('%d', math.max(time[1] * 1e6 + time[2], last + 1)))
    return 0";

pub enum WriteOutcome {
    Done,
    Conflict,
    Full,
}

pub enum KeyStore {
    Disk(Database),
    Redis(Redis),
}

impl KeyStore {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        match store {
            Store::Redis(redis) => Ok(Self::Redis(redis.clone())),
            Store::Folder(folder) => Ok(Self::Disk(Database::new(folder.database(&SCHEMA)?))),
        }
    }

    pub async fn get(&self, name: &str) -> Result<Option<String>, StateError> {
        let name = name.to_owned();
        match self {
            Self::Redis(redis) => redis.command(redis::cmd("HGET").arg(keys_hash(redis)).arg(name)).await,
            Self::Disk(database) => database.run(move |database| read(database, &name)).await,
        }
    }

    /// Returns every entry, and the [`REVISION`].
    pub async fn all(&self) -> Result<BTreeMap<String, String>, StateError> {
        match self {
            Self::Redis(redis) => scan(redis, &keys_hash(redis)).await,
            Self::Disk(database) => database.run(|database| read_all(database)).await,
        }
    }

    /// Writes `after` only if the entry is still `before`.
    pub async fn swap(
        &self,
        name: &str,
        [before, after]: [Option<String>; 2],
    ) -> Result<WriteOutcome, StateError> {
        let (name, stamp) = (name.to_owned(), u64::from_le_bytes(state::random()?).to_string());
        match self {
            Self::Disk(database) => {
                database.run(move |database| swap(database, &name, [before, after], stamp)).await
            }
            Self::Redis(redis) => {
                let script = Script::new(SWAP);
                let mut call = script.key(keys_hash(redis));
                call.key(times_hash(redis));
                call.arg(&[name, before.unwrap_or_default(), after.unwrap_or_default()]);
                Ok(match redis.script(call.arg(REVISION).arg(stamp).arg(MAX_KEYS)).await? {
                    0_u8 => WriteOutcome::Done,
                    1 => WriteOutcome::Conflict,
                    _ => WriteOutcome::Full,
                })
            }
        }
    }
}

pub fn keys_hash(redis: &Redis) -> String {
    redis.key("keys")
}

/// Maps each name to the time of its last change. The hash tag puts it in the cluster slot of the keys.
pub fn times_hash(redis: &Redis) -> String {
    redis.key(format_args!("{{{}}}:times", keys_hash(redis)))
}

/// Reads in pages, so that no command times out or blocks Redis for long.
pub async fn scan(redis: &Redis, hash: &str) -> Result<BTreeMap<String, String>, StateError> {
    let (mut all, mut cursor) = (BTreeMap::new(), 0);
    loop {
        let mut scan = redis::cmd("HSCAN");
        scan.arg(hash).arg(cursor).arg("COUNT").arg(SCAN_PAGE_SIZE);
        let (next, page): (u64, BTreeMap<String, String>) = redis.command(&scan).await?;
        all.extend(page);
        cursor = next;
        if cursor == 0 {
            return Ok(all);
        }
    }
}

fn read(database: &Connection, name: &str) -> rusqlite::Result<Option<String>> {
    let mut select = database.prepare_cached("SELECT entry FROM keys WHERE name = ?")?;
    select.query_row([name], |row| row.get(0)).optional()
}

fn read_all(database: &Connection) -> rusqlite::Result<BTreeMap<String, String>> {
    database.prepare("SELECT name, entry FROM keys")?.query_map([], |row| row.try_into())?.collect()
}

fn swap(
    database: &mut Connection,
    name: &str,
    [before, after]: [Option<String>; 2],
    stamp: String,
) -> rusqlite::Result<WriteOutcome> {
    let change = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if read(&change, name)? != before {
        return Ok(WriteOutcome::Conflict);
    }
    if before.is_none() && change.query_row("SELECT count(*) > ? FROM keys", [MAX_KEYS], |row| row.get(0))? {
        return Ok(WriteOutcome::Full);
    }
    match after {
        Some(entry) => change.execute("REPLACE INTO keys VALUES (?, ?)", [name, &entry])?,
        None => change.execute("DELETE FROM keys WHERE name = ?", [name])?,
    };
    change.execute("REPLACE INTO keys VALUES (?, ?)", [REVISION, &stamp])?;
    change.commit().map(|()| WriteOutcome::Done)
}
