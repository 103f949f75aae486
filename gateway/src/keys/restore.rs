//! Puts issued keys and revocations back into a Redis that returned empty or older.
//!
//! Redis keeps the time of each name's last change, also after a revocation. Of two versions, the later one wins.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use redis::Script;
use serde::{Deserialize, Serialize};

use super::store::{self, REVISION};
use crate::state::{self, Backup, OpenError, Redis, StateError};

const BACKUP_KIND: &str = "keys";
/// A Redis that is restored from an older backup than this can bring a revoked key back.
const REVOCATION_LIFETIME: Duration = Duration::from_hours(90 * 24);
/// The time of a key that was stored before times were kept. Any real change is later.
const LONG_AGO: u64 = 1;
const REPAIRS_PER_SCRIPT: usize = 200;

/// Each repair is applied only if its name has not changed since it was read. An empty string stands for none.
const REPAIR: &str = "
    for at = 3, #ARGV, 5 do
        local name, seen_time, seen_entry, time, entry = unpack(ARGV, at, at + 4)
        local function current(hash) return redis.call('HGET', hash, name) or '' end
        local function set(hash, value)
            if value == '' then redis.call('HDEL', hash, name) else redis.call('HSET', hash, name, value) end
        end
        if current(KEYS[1]) == seen_entry and current(KEYS[2]) == seen_time then
            set(KEYS[1], entry)
            set(KEYS[2], time)
        end
    end
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct KeyVersion {
    /// In microseconds by Redis's clock.
    changed_at: Option<u64>,
    /// `None` for a key that was revoked.
    entry: Option<String>,
}

struct Repair {
    name: String,
    seen: KeyVersion,
    wanted: KeyVersion,
}

/// The latest version of each name that this replica has seen.
pub struct KeyCopy {
    redis: Redis,
    backup: Backup,
    /// It has [`REVISION`] too once any key was issued.
    versions: BTreeMap<String, KeyVersion>,
    /// Whether `versions` come from an earlier process, which has missed every change since it ended.
    is_from_backup: bool,
    unsaved: BTreeSet<String>,
}

impl KeyCopy {
    pub fn load(redis: Redis, backup: Backup) -> Result<Self, OpenError> {
        let versions = backup.load(BACKUP_KIND)?.into_iter().collect();
        Ok(Self { redis, backup, versions, is_from_backup: true, unsaved: BTreeSet::new() })
    }

    /// Returns the entries as they should be, and writes to Redis those that it has lost.
    /// `revision` must have been read first.
    pub async fn read(
        &mut self,
        mut revision: Option<String>,
    ) -> Result<BTreeMap<String, String>, StateError> {
        let times = store::scan(&self.redis, &store::times_hash(&self.redis)).await?;
        let mut entries = store::scan(&self.redis, &store::keys_hash(&self.redis)).await?;
        if entries.remove(REVISION).is_none() && revision.is_some() {
            return Err(StateError::Failed("Redis lost its keys while they were being read".to_owned()));
        }
        let has_issued = revision.is_some() || !entries.is_empty() || !self.versions.is_empty();
        let repairs = self.merge(times, entries);
        if has_issued && self.versions.insert(REVISION.to_owned(), KeyVersion::default()).is_none() {
            self.unsaved.insert(REVISION.to_owned());
        }
        self.back_up().await;
        if !repairs.is_empty() || (has_issued && revision.is_none()) {
            if let Err(error) = self.repair(&repairs).await {
                tracing::debug!(cause = %error, "the issued keys cannot be written back yet");
            }
            // Redis never has this revision, so the next poll reads the keys again.
            revision = Some(String::new());
        }
        let live =
            self.versions.iter().filter_map(|(name, version)| Some((name.clone(), version.entry.clone()?)));
        Ok(live.chain(revision.map(|revision| (REVISION.to_owned(), revision))).collect())
    }

    fn merge(
        &mut self,
        times: BTreeMap<String, String>,
        mut entries: BTreeMap<String, String>,
    ) -> Vec<Repair> {
        let names = times.keys().chain(entries.keys()).chain(self.versions.keys());
        let names: BTreeSet<_> = names.filter(|name| *name != REVISION).cloned().collect();
        let oldest = (Timestamp::now().as_microsecond().cast_unsigned())
            .saturating_sub(REVOCATION_LIFETIME.as_micros() as u64);
        let mut repairs = Vec::new();
        for name in names {
            let changed_at = times.get(&name).and_then(|time| time.parse().ok());
            let seen = KeyVersion { changed_at, entry: entries.remove(&name) };
            let known = self.versions.remove(&name).unwrap_or_default();
            // A key that only the backup has may have been revoked since the backup was written.
            let may_be_revoked = self.is_from_backup && known.entry.is_some() && seen.entry.is_none();
            let is_known_later = known.changed_at > seen.changed_at && !may_be_revoked;
            let mut wanted = if is_known_later { known.clone() } else { seen.clone() };
            match wanted.entry {
                Some(_) => wanted.changed_at = wanted.changed_at.or(Some(LONG_AGO)),
                None => _ = wanted.changed_at.take_if(|time| LONG_AGO < *time && *time < oldest),
            }
            if wanted != known {
                self.unsaved.insert(name.clone());
            }
            if wanted != seen {
                repairs.push(Repair { name: name.clone(), seen, wanted: wanted.clone() });
            }
            if wanted.changed_at.is_some() {
                self.versions.insert(name, wanted);
            }
        }
        self.is_from_backup = false;
        repairs
    }

    async fn repair(&self, repairs: &[Repair]) -> Result<(), StateError> {
        let script = Script::new(REPAIR);
        // Even with no repair the revision is written, which tells new replicas that keys were issued.
        for repairs in repairs.chunks(REPAIRS_PER_SCRIPT).chain(repairs.is_empty().then_some(repairs)) {
            let mut call = script.key(store::keys_hash(&self.redis));
            call.key(store::times_hash(&self.redis)).arg(REVISION).arg(u64::from_le_bytes(state::random()?));
            for Repair { name, seen, wanted } in repairs {
                call.arg(name);
                for KeyVersion { changed_at, entry } in [seen, wanted] {
                    call.arg(changed_at.map(|time| time.to_string()).unwrap_or_default());
                    call.arg(entry.as_deref().unwrap_or_default());
                }
            }
            self.redis.script::<()>(&call).await?;
        }
        let restored = repairs.iter().filter(|repair| repair.seen.entry != repair.wanted.entry).count();
        if restored > 0 {
            tracing::warn!(
                keys = restored,
                "Redis had lost changes to keys; this replica has written them back"
            );
        }
        Ok(())
    }

    /// What cannot be written now is written by a later call.
    pub async fn back_up(&mut self) {
        let entries = self.unsaved.iter().map(|name| (name.clone(), self.versions.get(name).cloned()));
        if self.backup.save(BACKUP_KIND, entries.collect()).await.is_ok() {
            self.unsaved.clear();
        }
    }
}
