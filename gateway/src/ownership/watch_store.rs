//! The stored list of running background responses, from which a later process picks them up.

use std::time::Duration;

use redis::{FromRedisValue, Script, ToRedisArgs};

use crate::state::{Database, OpenError, Redis, Schema, StateError, Store};

/// Another replica takes a watch over once its holder has been silent for this long.
pub const LEASE: Duration = Duration::from_secs(10);

const SCHEMA: Schema = Schema {
    file: "background.db",
    survives_power_loss: false,
    migrations: &["CREATE TABLE watches (id TEXT PRIMARY KEY, value TEXT NOT NULL)"],
};

/// The keys are the values by id, the ids by the end of their lease, and who removed the one id in question.
const SCRIPT: &str = "
    local action, lease, result = ARGV[1], tonumber(ARGV[2]), {}
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    if action == 'add' then
        redis.call('DEL', KEYS[3])
        redis.call('HSET', KEYS[1], ARGV[3], ARGV[4])
        redis.call('ZADD', KEYS[2], now + lease, ARGV[3])
    elseif action == 'remove' then
        redis.call('SET', KEYS[3], ARGV[4], 'NX', 'EX', 172800)
        redis.call('HDEL', KEYS[1], ARGV[3])
        redis.call('ZREM', KEYS[2], ARGV[3])
        result = { redis.call('GET', KEYS[3]) }
    elseif action == 'renew' then
        for at = 3, #ARGV do redis.call('ZADD', KEYS[2], 'XX', now + lease, ARGV[at]) end
    else
        for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, now, 'LIMIT', 0, 500)) do
            redis.call('ZADD', KEYS[2], now + lease, id)
            table.insert(result, redis.call('HGET', KEYS[1], id) or '')
        end
    end
    return result";

pub enum WatchStore {
    /// One process has the folder, so it needs no leases.
    Folder(Database),
    Redis(Redis, Script),
}

impl WatchStore {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Ok(match store {
            Store::Folder(folder) => Self::Folder(Database::new(folder.database(&SCHEMA)?)),
            Store::Redis(redis) => Self::Redis(redis.clone(), Script::new(SCRIPT)),
        })
    }

    pub async fn add(&self, id: &str, value: String) -> Result<(), StateError> {
        let Self::Folder(database) = self else {
            return self.run::<Vec<String>>("add", LEASE, id, (id, value)).await.map(drop);
        };
        let row = [id.to_owned(), value];
        database.run(|database| database.execute("REPLACE INTO watches VALUES (?, ?)", row).map(drop)).await
    }

    /// Returns whether `holder` is the first to remove the watch. It may be repeated after an error.
    pub async fn remove(&self, id: &str, holder: u64) -> Result<bool, StateError> {
        let Self::Folder(database) = self else {
            return Ok(self.run::<Vec<u64>>("remove", LEASE, id, (id, holder)).await? == [holder]);
        };
        let row = [id.to_owned()];
        database.run(|database| database.execute("DELETE FROM watches WHERE id = ?", row).map(|_| true)).await
    }

    pub async fn renew(&self, ids: &[String], lease: Duration) -> Result<(), StateError> {
        if matches!(self, Self::Redis(..)) && !ids.is_empty() {
            self.run::<Vec<String>>("renew", lease, "", ids).await?;
        }
        Ok(())
    }

    /// Takes over the watches that nobody holds, and returns their values. In a folder, that is all of them.
    pub async fn take_over(&self) -> Result<Vec<String>, StateError> {
        let Self::Folder(database) = self else { return self.run("take over", LEASE, "", "").await };
        let select = |database: &mut rusqlite::Connection| {
            database.prepare("SELECT value FROM watches")?.query_map([], |row| row.get(0))?.collect()
        };
        database.run(select).await
    }

    async fn run<T: FromRedisValue + Default>(
        &self,
        action: &str,
        lease: Duration,
        id: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<T, StateError> {
        let Self::Redis(redis, script) = self else { return Ok(T::default()) };
        let mut call = script.prepare_invoke();
        for name in ["values", "leases", &format!("removed:{id}")] {
            call.key(redis.key(format_args!("{{background}}:{name}")));
        }
        redis.script(call.arg(action).arg(lease.as_millis() as u64).arg(arguments)).await
    }
}
