//! Sends batches to Redis in order. One is sent again until Redis confirms it, and Redis applies it once.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::Script;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Fleet;
use super::batch::Batch;
use super::restore::{Checkpoint, Snapshots, restoring};
use crate::quota::alert::BudgetLevel;
use crate::quota::charges::requests_in;
use crate::state::StateError;

/// Each entry holds the index of a charge, the index of one of its caps, and the amount spent.
type BudgetLevels = Vec<(usize, usize, u64)>;
/// The budgets whose alert a batch triggered, all that it charged, the epoch, the cursor, and snapshots.
type SyncReply = (BudgetLevels, BudgetLevels, u64, u64, Snapshots);

pub static SYNC: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(include_str!("common.lua"), include_str!("spend.lua"), include_str!("sync.lua")))
});

/// How often to send charges that release no lease, to read other replicas' changes, and to retry after an error.
pub const SYNC_INTERVAL: Duration = Duration::from_millis(250);
/// This is well within `SILENCE` and `GRACE` in `sync.lua`.
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// How long a stopping replica waits for Redis. The exit waits longer, which leaves time for the disk.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// Redis serves nobody else while a script runs.
pub const BATCH_SIZE: usize = 200;

#[derive(Default)]
pub struct BatchQueue {
    unconfirmed: VecDeque<Batch>,
    batches_made: u64,
    renewed_at: Option<Duration>,
    /// The last change of an account that this replica has copied, and when it last asked for more.
    cursor: u64,
    copied_at: Option<Duration>,
}

impl BatchQueue {
    fn push(&mut self, batch: Batch) {
        self.batches_made += 1;
        self.unconfirmed.push_back(Batch { number: self.batches_made, ..batch });
    }

    fn is_copy_due(&self, now: Duration) -> bool {
        self.copied_at.is_none_or(|then| now >= then + SYNC_INTERVAL)
    }
}

impl Fleet {
    pub async fn sync_until_stopped(self: Arc<Self>, stopping: CancellationToken, data: PathBuf) {
        stopping.run_until_cancelled(self.sync_forever()).await;
        let last_tries = async {
            while self.sync().await.is_err() && self.waiting_requests().await > 0 {
                sleep(SYNC_INTERVAL).await;
            }
        };
        if timeout(SHUTDOWN_TIMEOUT, last_tries).await.is_ok() {
            self.back_up_unsent(None).await;
        } else {
            self.write_unsent_file(data, self.waiting_requests().await, self.waiting_batches().await).await;
        }
        self.back_up().await;
    }

    async fn sync_forever(&self) {
        let (mut was_failing, mut backed_up, mut next_backup) = (false, 0, Instant::now());
        loop {
            let failure = self.sync().await.err();
            let waiting = if failure.is_some() { self.waiting_requests().await } else { 0 };
            if waiting != backed_up && Instant::now() >= next_backup {
                let started = Instant::now();
                let unsent = if waiting > 0 { Some((waiting, self.waiting_batches().await)) } else { None };
                self.back_up_unsent(unsent).await;
                // The usage is written whole, so in a long outage this keeps it to a tenth of the time.
                (backed_up, next_backup) = (waiting, started + started.elapsed() * 10);
            }
            self.metrics
                .unsaved
                .set((waiting + self.inherited_requests.load(Ordering::Relaxed)).cast_signed());
            if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                tracing::warn!(cause = %error, "usage is kept until Redis takes it");
            }
            was_failing = failure.is_some();
            if was_failing {
                sleep(SYNC_INTERVAL).await;
            } else {
                let _ = timeout(SYNC_INTERVAL, self.sync_needed.notified()).await;
            }
        }
    }

    /// Returns the batches with usage that Redis has not confirmed, numbered as they will be when they are sent.
    async fn waiting_batches(&self) -> Vec<String> {
        let queue = self.queue.lock().await;
        let queued = queue.unconfirmed.iter().filter(|batch| !batch.charges.is_empty()).map(Batch::json);
        let numbered = chunks(self.charges.copy()).zip(queue.batches_made + 1..);
        queued
            .chain(numbered.map(|(charges, number)| Batch { number, charges, ..Batch::default() }.json()))
            .collect()
    }

    async fn waiting_requests(&self) -> u64 {
        let queue = self.queue.lock().await;
        requests_in(queue.unconfirmed.iter().flat_map(|batch| &batch.charges)) + self.charges.requests()
    }

    /// Tells Redis of every call that has ended here. Safe to cancel.
    pub async fn sync(&self) -> Result<(), StateError> {
        let mut queue = self.queue.lock().await;
        // While earlier batches are unconfirmed, new usage goes on being summed, which bounds its memory.
        self.send(&mut queue).await?;
        let ended = self.leases_ended.load(Ordering::Acquire);
        self.gather(&mut queue);
        self.send(&mut queue).await?;
        // After a restore, the leases of running calls must be held again before calls are admitted.
        if queue.renewed_at.is_none() {
            self.gather(&mut queue);
            self.send(&mut queue).await?;
        }
        self.leases_released.store(ended, Ordering::Release);
        Ok(())
    }

    fn gather(&self, queue: &mut BatchQueue) {
        for charges in chunks(self.charges.take()) {
            queue.push(Batch { charges, ..Batch::default() });
        }
        let voids = std::mem::take(&mut *self.voids.lock());
        for voids in chunks(voids) {
            queue.push(Batch { voids, ..Batch::default() });
        }

        let now = self.clock.now().monotonic;
        if queue.renewed_at.is_some_and(|then| now < then + RENEW_INTERVAL) {
            if queue.unconfirmed.is_empty() && queue.is_copy_due(now) {
                queue.push(Batch::default());
            }
            return;
        }
        queue.renewed_at = Some(now);
        let running: Vec<_> = self.running.lock().values().cloned().collect();
        let idle = running.is_empty().then(Vec::new);
        for renewals in chunks(running).chain(idle) {
            queue.push(Batch { renewals: Some(renewals), ..Batch::default() });
        }
    }

    async fn send(&self, queue: &mut BatchQueue) -> Result<(), StateError> {
        let mut has_restored = false;
        while let Some(batch) = queue.unconfirmed.front() {
            let now = self.clock.now();
            let cursor = queue.is_copy_due(now.monotonic).then_some(queue.cursor);
            let reply = self.redis.script(self.invocation(&SYNC, &batch.json()).arg(cursor)).await?;
            let Some((alerts, billed, epoch, next_cursor, snapshots)): Option<SyncReply> = reply else {
                if std::mem::replace(&mut has_restored, true) {
                    return Err(restoring());
                }
                (queue.renewed_at, queue.cursor, queue.copied_at) = (None, 0, None);
                self.restore().await?;
                continue;
            };
            let checkpoint = Checkpoint { epoch, replica: self.replica.clone(), batch: batch.number };
            self.checkpoint.store(Some(Arc::new(checkpoint)));
            self.copy.lock().update(snapshots, now.wall.as_second());
            if cursor.is_some() {
                (queue.cursor, queue.copied_at) = (next_cursor, Some(now.monotonic));
            }
            let read = |(charge, cap, spent): (usize, usize, u64)| {
                let claim = &batch.charges.get(charge)?.claim;
                claim.caps().nth(cap).map(|(scope, cap)| (claim, BudgetLevel { scope, cap, spent }))
            };
            for (claim, level) in alerts.into_iter().filter_map(read) {
                self.alerter.alert(claim, level);
            }
            for (claim, level) in billed.into_iter().filter_map(read) {
                self.metrics.used.show(claim, level);
                if level.spent >= level.cap.limit {
                    self.is_at_limit.with(&claim.caller.key.name, |is_at_limit| *is_at_limit = true);
                }
            }
            queue.unconfirmed.pop_front();
        }
        Ok(())
    }
}

fn chunks<T>(all: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    let mut all = all.into_iter();
    std::iter::from_fn(move || (all.len() > 0).then(|| all.by_ref().take(BATCH_SIZE).collect()))
}
