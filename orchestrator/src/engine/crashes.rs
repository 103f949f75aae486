//! Finds the run that keeps crashing the process, among the many that merely were open when it died.
//!
//! Before the process works on a run that it has loaded, it increments the run's stored crash count, and it restores
//! the count afterwards. Waiting for a person, a timer or the network is not work. A run with a count is delayed until
//! the process has lived longer than it did last time, so a crash with another cause does not count against it. Its
//! last attempt runs alone, so that it is not blamed for another run.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use orkas_core::run::{Entry, Event, RunErrorKind, RunId};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The path includes the format's version.
const ROOT: &str = "crashes/v1";
const MAX_CRASHES: u32 = 3;
const MIN_DELAY: Duration = Duration::from_secs(3);
const MAX_DELAY: Duration = Duration::from_secs(120);
const RECORD_TTL: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct CrashRecord {
    crashes: u32,
    /// The work had lasted at least this long at the last crash, and less than twice as long.
    seconds: u64,
}

/// Errors from the store are ignored. That may hide a crash, but it never blocks a run.
#[derive(Clone)]
pub struct CrashTracker {
    store: Arc<dyn ObjectStore>,
    started: Instant,
    last_attempts: Arc<Mutex<()>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

/// Tracks one run or call until it makes progress. Dropping the guard clears its crash record.
pub struct CrashGuard {
    crashes: CrashTracker,
    path: Path,
    before: CrashRecord,
    is_stored: bool,
    work: Option<WorkPeriod>,
}

struct WorkPeriod {
    began: Instant,
    seconds: u64,
    _exclusive: Option<OwnedMutexGuard<()>>,
}

impl CrashTracker {
    pub fn new(store: Arc<dyn ObjectStore>, tasks: &TaskTracker, stop: &CancellationToken) -> Self {
        tasks.spawn(stop.clone().run_until_cancelled_owned(remove_old_records(store.clone())));
        let (tasks, stop) = (tasks.clone(), stop.clone());
        Self { store, started: Instant::now(), last_attempts: Arc::default(), tasks, stop }
    }

    /// Tracks a run, or one `call` of it. Returns once it may be attempted, or is known to be in a crash loop.
    pub async fn guard(&self, run: &RunId, call: Option<&str>) -> CrashGuard {
        let path = Path::from(ROOT).join(call.unwrap_or(&run.0));
        let stored = async { self.store.get(&path).await?.bytes().await }.await.ok();
        let before: CrashRecord =
            stored.as_ref().and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default();
        if before.crashes >= MAX_CRASHES {
            tracing::error!(%run, "a run keeps killing the daemon, and is set aside");
        } else if before.crashes > 0 {
            tracing::warn!(%run, crashes = before.crashes, "a run is delayed, because the daemon crashed while working on it");
            let delay = MIN_DELAY + Duration::from_secs(before.seconds).min(MAX_DELAY / 2) * 2;
            self.stop.run_until_cancelled(sleep_until(self.started + delay)).await;
        }
        CrashGuard { crashes: self.clone(), path, before, is_stored: stored.is_some(), work: None }
    }
}

impl CrashGuard {
    pub fn is_crash_loop(&self) -> bool {
        self.before.crashes >= MAX_CRASHES
    }

    /// From now on, a crash counts against this run or call.
    pub async fn begin_work(&mut self) {
        if self.work.is_some() || self.is_crash_loop() {
            return;
        }
        let mut exclusive = None;
        if self.before.crashes + 1 == MAX_CRASHES {
            exclusive =
                self.crashes.stop.run_until_cancelled(self.crashes.last_attempts.clone().lock_owned()).await;
        }
        self.work = Some(WorkPeriod { began: Instant::now(), seconds: 0, _exclusive: exclusive });
        self.store(CrashRecord { crashes: self.before.crashes + 1, seconds: 0 }).await;
    }

    /// Keeps the stored duration of the work up to date. It never returns.
    pub async fn track_duration(&mut self) -> Infallible {
        while let Some(work) = &mut self.work {
            let seconds = (work.seconds * 2).max(1);
            sleep_until(work.began + Duration::from_secs(seconds)).await;
            work.seconds = seconds;
            self.store(CrashRecord { crashes: self.before.crashes + 1, seconds }).await;
        }
        std::future::pending().await
    }

    /// Stops counting a crash against it. Earlier crashes still count, since it has made no progress.
    pub async fn pause_work(&mut self) {
        if self.work.is_some() {
            self.store(self.before).await;
            self.work = None;
        }
    }

    /// Clears the record, once the run has made progress or has been set aside.
    pub async fn clear(mut self) {
        self.store(CrashRecord::default()).await;
    }

    async fn store(&mut self, record: CrashRecord) {
        if record.crashes > 0 {
            self.is_stored = true;
            self.crashes.store.put(&self.path, serde_json::json!(record).to_string().into()).await.ok();
        } else if self.is_stored {
            self.crashes.store.delete(&self.path).await.ok();
            self.is_stored = false;
        }
    }
}

/// A process that is killed just after a run has ended leaves a record that nothing would clear.
async fn remove_old_records(store: Arc<dyn ObjectStore>) {
    let oldest = crate::clock::now().saturating_sub(RECORD_TTL.as_millis() as u64);
    let mut records = store.list(Some(&ROOT.into()));
    while let Some(Ok(record)) = records.next().await {
        if record.last_modified.timestamp_millis().unsigned_abs() < oldest {
            store.delete(&record.location).await.ok();
        }
    }
}

/// Returns whether a packed entry ends its run as set aside. Such a run is not fully loaded until it is retried.
pub fn sets_aside(packed: &str) -> bool {
    let entry: Option<Entry> =
        packed.contains("set_aside").then(|| serde_json::from_str(packed).ok()).flatten();
    let Some(Event::RunEnded { error, .. }) = entry.map(|entry| entry.event) else { return false };
    error.is_some_and(|error| error.kind == RunErrorKind::SetAside)
}

impl Drop for CrashGuard {
    fn drop(&mut self) {
        if let (true, Ok(runtime)) = (self.is_stored, tokio::runtime::Handle::try_current()) {
            let (store, path) = (self.crashes.store.clone(), self.path.clone());
            self.crashes.tasks.spawn_on(async move { store.delete(&path).await.ok() }, &runtime);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use object_store::memory::InMemory;
    use tokio::time::{sleep, timeout};

    use super::*;

    const FOR_EVER: Duration = Duration::from_secs(3600);

    /// Restarts a simulated process 20 times, and returns the runs that were set aside. Each run works for its
    /// duration, and then crashes the process if its flag is set. The process is also killed after `life`.
    async fn set_aside(runs: &[(&'static str, Duration, bool)], life: Duration) -> Vec<&'static str> {
        let (store, open) = (Arc::new(InMemory::new()), parking_lot::Mutex::new(runs.to_vec()));
        let found = parking_lot::Mutex::new(Vec::new());
        for _ in 0..20 {
            let crashes = CrashTracker::new(store.clone(), &TaskTracker::new(), &CancellationToken::new());
            let (death, resumed) = (CancellationToken::new(), open.lock().clone());
            let resume = async |(name, time, is_fatal): (&'static str, _, _)| {
                let mut guard = crashes.guard(&RunId(name.into()), None).await;
                if guard.is_crash_loop() {
                    found.lock().push(name);
                } else {
                    guard.begin_work().await;
                    timeout(time, guard.track_duration()).await.ok();
                    if is_fatal {
                        death.cancel();
                        sleep(FOR_EVER).await;
                    }
                }
                open.lock().retain(|(other, ..)| *other != name);
                guard.clear().await;
            };
            let mut process = Box::pin(join_all(resumed.into_iter().map(resume)));
            timeout(life, death.run_until_cancelled(&mut process)).await.ok();
            // A process that is killed drops nothing.
            std::mem::forget(process);
        }
        let mut found = found.into_inner();
        found.sort_unstable();
        found
    }

    #[tokio::test(start_paused = true)]
    async fn runs_that_crash_the_process_are_found_among_other_busy_runs() {
        let seconds = Duration::from_secs;
        let runs = [
            ("a", seconds(50), false),
            ("b", seconds(0), true),
            ("c", seconds(20), true),
            ("d", seconds(50), false),
        ];
        assert_eq!(set_aside(&runs, FOR_EVER).await, ["b", "c"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_is_not_blamed_for_a_process_that_is_killed_at_intervals() {
        for millis in [100, 900, 2500, 3500, 7000, 30_000, 100_000] {
            let found = set_aside(&[("slow", FOR_EVER, false)], Duration::from_millis(millis)).await;
            assert!(found.is_empty(), "killed every {millis} ms");
        }
    }
}
