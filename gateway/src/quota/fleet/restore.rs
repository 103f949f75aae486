//! Keeps a copy of the spend in Redis, and writes it back when Redis returns empty or older.
//!
//! Every script is given this replica's checkpoint, and does nothing if Redis no longer has it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::Script;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Fleet;
use super::sync::BATCH_SIZE;
use crate::quota::claim::TASK_LIFETIME;
use crate::state::{Backup, OpenError, StateError};

static RESTORE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(include_str!("common.lua"), include_str!("spend.lua"), include_str!("restore.lua")))
});

const BACKUP_KIND: &str = "spend";
/// No account or usage line has this name.
const CHECKPOINT: &str = ":checkpoint";
const BACKUP_INTERVAL: Duration = Duration::from_millis(100);
/// Past this many snapshots, those of the longest idle tasks and usage lines are dropped.
const MAX_SNAPSHOTS: usize = 100_000;

/// The names and values of accounts and usage lines, as the scripts return them.
pub type Snapshots = Vec<(String, Vec<i64>)>;

/// The last batch that Redis confirmed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub epoch: u64,
    /// After a restart, this is the earlier process until the first batch is confirmed.
    pub replica: String,
    pub batch: u64,
}

/// An account or a usage line, in the form that `spend.lua` gives it.
#[derive(Clone, Serialize, Deserialize)]
struct Snapshot {
    values: Vec<i64>,
    /// When it last changed, in Unix seconds.
    changed_at: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum BackupEntry {
    Checkpoint(Checkpoint),
    Snapshot(Snapshot),
}

#[derive(Default)]
pub struct SpendCopy {
    snapshots: foldhash::HashMap<String, Snapshot>,
    /// The names that changed since the backup was last written.
    unsaved: foldhash::HashSet<String>,
}

impl SpendCopy {
    pub fn load(backup: &Backup) -> Result<(Self, Option<Checkpoint>), OpenError> {
        let (mut copy, mut checkpoint) = (Self::default(), None);
        for (name, entry) in backup.load(BACKUP_KIND)? {
            match entry {
                BackupEntry::Checkpoint(saved) => checkpoint = Some(saved),
                BackupEntry::Snapshot(snapshot) => _ = copy.snapshots.insert(name, snapshot),
            }
        }
        Ok((copy, checkpoint))
    }

    pub fn update(&mut self, snapshots: Snapshots, now: i64) {
        for (name, values) in snapshots {
            if self.snapshots.get(&name).is_none_or(|known| known.values != values) {
                self.unsaved.insert(name.clone());
                self.snapshots.insert(name, Snapshot { values, changed_at: now });
            }
        }
        if self.snapshots.len() > MAX_SNAPSHOTS {
            self.drop_oldest();
        }
    }

    /// Drops a quarter of the tasks and usage lines. Tasks that have a budget go last.
    fn drop_oldest(&mut self) {
        let droppable = self.snapshots.iter().filter(|(name, _)| is_task(name) || name.starts_with("usage:"));
        let has_budget = |name, snapshot: &Snapshot| is_task(name) && !snapshot.values.ends_with(&[-1, -1]);
        let mut ranked: Vec<_> = droppable
            .map(|(name, snapshot)| (has_budget(name, snapshot), snapshot.changed_at, name.clone()))
            .collect();
        ranked.sort_unstable();
        for (_, _, name) in ranked.drain(..ranked.len() / 4) {
            self.snapshots.remove(&name);
            self.unsaved.insert(name);
        }
    }
}

fn is_task(name: &str) -> bool {
    name.starts_with("task:")
}

pub fn restoring() -> StateError {
    StateError::Down("it lost data, which the replicas are writing back".to_owned())
}

impl Fleet {
    /// The checkpoint moves only at the end, so a restore that is interrupted starts again.
    pub(super) async fn restore(&self) -> Result<(), StateError> {
        let (epoch, mut merged): (u64, Snapshots) = self.run(&RESTORE, r#"{"snapshots":[]}"#).await?;
        let oldest_task = self.clock.now().wall.as_second() - TASK_LIFETIME.as_secs().cast_signed();
        let snapshots: Vec<_> = (self.copy.lock().snapshots.iter())
            .filter(|(name, snapshot)| !is_task(name) || snapshot.changed_at >= oldest_task)
            .map(|(name, snapshot)| (name.clone(), snapshot.values.clone()))
            .collect();
        for snapshots in snapshots.chunks(BATCH_SIZE) {
            let request = json!({ "epoch": epoch, "snapshots": snapshots }).to_string();
            let reply: Option<(u64, Snapshots)> = self.run(&RESTORE, &request).await?;
            merged.extend(reply.ok_or_else(restoring)?.1);
        }
        self.checkpoint.store(Some(Arc::new(Checkpoint { epoch, replica: self.replica.clone(), batch: 0 })));
        // The merged values may be in no other copy, and would otherwise not survive a second loss.
        self.copy.lock().update(merged, self.clock.now().wall.as_second());
        self.metrics.redis_restores.inc();
        tracing::warn!(
            entries = snapshots.len(),
            "Redis had lost data; this replica has written back the spend it knew"
        );
        Ok(())
    }

    pub async fn back_up_forever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(BACKUP_INTERVAL).await;
            self.back_up().await;
        }
    }

    pub async fn back_up(&self) {
        // Backups are written one at a time, so that an older one never overwrites a newer one.
        let _turn = self.backup_turn.lock().await;
        let (names, entries) = {
            let mut copy = self.copy.lock();
            if copy.unsaved.is_empty() {
                return;
            }
            let names = std::mem::take(&mut copy.unsaved);
            let entry =
                |name: &String| (name.clone(), copy.snapshots.get(name).cloned().map(BackupEntry::Snapshot));
            let checkpoint = self.checkpoint.load().as_deref().cloned().map(BackupEntry::Checkpoint);
            let entries = names.iter().map(entry).chain([(CHECKPOINT.to_owned(), checkpoint)]).collect();
            (names, entries)
        };
        let saved = self.backup.save(BACKUP_KIND, entries).await;
        let was_failing = self.is_backup_failing.swap(saved.is_err(), Ordering::Relaxed);
        if let Err(error) = saved {
            if !was_failing {
                tracing::warn!(cause = %error, "this replica's copy of the spend cannot be saved");
            }
            let copy = &mut *self.copy.lock();
            copy.unsaved.extend(names.into_iter().filter(|name| copy.snapshots.contains_key(name)));
        }
    }
}
