//! Finds the run that keeps killing the process, among the many that were only open when it died.
//!
//! Before the process works for a run that it has loaded, it writes the record that a crash would leave, and it takes
//! that back afterwards. Waiting for a person, a timer or the network is not work. A run with a record is held back
//! until the process has outlived the last crash without it, so a process that dies anyway adds to no record. Its
//! last try is made alone, so it is not blamed for another run.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use orkas_core::run::{Entry, Event, RunError, RunErrorKind, RunId};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Holds the format's version.
const ROOT: &str = "crashes/v1";
const MAX_CRASHES: u32 = 3;
const SHORTEST_HOLD: Duration = Duration::from_secs(3);
const LONGEST_HOLD: Duration = Duration::from_secs(120);
const KEPT_FOR: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Record {
    crashes: u32,
    /// The work had lasted at least this long at the last crash, and less than twice as long.
    seconds: u64,
}

/// Failures of its store are ignored: they may hide a crash, and must not hold a run up.
#[derive(Clone)]
pub struct Crashes {
    store: Arc<dyn ObjectStore>,
    started: Instant,
    last_tries: Arc<Mutex<()>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

/// One run, or one call, until it gets further. Dropping it clears the record too.
pub struct Watch {
    crashes: Crashes,
    path: Path,
    before: Record,
    is_stored: bool,
    work: Option<Work>,
}

struct Work {
    began: Instant,
    seconds: u64,
    _alone: Option<OwnedMutexGuard<()>>,
}

impl Crashes {
    pub fn new(store: Arc<dyn ObjectStore>, tasks: &TaskTracker, stop: &CancellationToken) -> Self {
        tasks.spawn(stop.clone().run_until_cancelled_owned(remove_old_records(store.clone())));
        Self {
            store,
            started: Instant::now(),
            last_tries: Arc::default(),
            tasks: tasks.clone(),
            stop: stop.clone(),
        }
    }

    /// Watches a run, or one `call` of it. It returns once that may be tried, or is known to be deadly.
    pub async fn watch(&self, run: &RunId, call: Option<&str>) -> Watch {
        let path = Path::from(ROOT).join(call.unwrap_or(&run.0));
        let stored = async { self.store.get(&path).await?.bytes().await }.await.ok();
        let before: Record =
            stored.as_ref().and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default();
        if before.crashes >= MAX_CRASHES {
            tracing::error!(%run, "a run keeps killing the daemon, and is set aside");
        } else if before.crashes > 0 {
            tracing::warn!(%run, crashes = before.crashes, "a run is held back, since the daemon died while it worked for it");
            let hold = SHORTEST_HOLD + Duration::from_secs(before.seconds).min(LONGEST_HOLD / 2) * 2;
            self.stop.run_until_cancelled(sleep_until(self.started + hold)).await;
        }
        Watch { crashes: self.clone(), path, before, is_stored: stored.is_some(), work: None }
    }
}

impl Watch {
    pub fn is_deadly(&self) -> bool {
        self.before.crashes >= MAX_CRASHES
    }

    /// From now on, a crash counts against it.
    pub async fn begin_work(&mut self) {
        if self.work.is_some() || self.is_deadly() {
            return;
        }
        let mut alone = None;
        if self.before.crashes + 1 == MAX_CRASHES {
            alone = self.crashes.stop.run_until_cancelled(self.crashes.last_tries.clone().lock_owned()).await;
        }
        self.work = Some(Work { began: Instant::now(), seconds: 0, _alone: alone });
        self.store(Record { crashes: self.before.crashes + 1, seconds: 0 }).await;
    }

    /// Notes how long the work has lasted.
    pub async fn keep_time(&mut self) -> Infallible {
        while let Some(work) = &mut self.work {
            let seconds = (work.seconds * 2).max(1);
            sleep_until(work.began + Duration::from_secs(seconds)).await;
            work.seconds = seconds;
            self.store(Record { crashes: self.before.crashes + 1, seconds }).await;
        }
        std::future::pending().await
    }

    /// It has got no further, so its earlier crashes still count.
    pub async fn pause_work(&mut self) {
        if self.work.is_some() {
            self.store(self.before).await;
            self.work = None;
        }
    }

    /// It has got further, or has been set aside.
    pub async fn clear(mut self) {
        self.store(Record::default()).await;
    }

    async fn store(&mut self, record: Record) {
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
    let oldest = crate::clock::now().saturating_sub(KEPT_FOR.as_millis() as u64);
    let mut records = store.list(Some(&ROOT.into()));
    while let Some(Ok(record)) = records.next().await {
        if record.last_modified.timestamp_millis().unsigned_abs() < oldest {
            store.delete(&record.location).await.ok();
        }
    }
}

/// Whether a packed entry ends its run as set aside. Such a run is not loaded in full until it is retried.
pub fn sets_aside(packed: &str) -> bool {
    let entry = packed.contains("set_aside").then(|| serde_json::from_str(packed).ok()).flatten();
    matches!(
        entry,
        Some(Entry {
            event: Event::RunEnded { error: Some(RunError { kind: RunErrorKind::SetAside, .. }), .. },
            ..
        })
    )
}

impl Drop for Watch {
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

    /// Starts the process again and again. Each run works for its time, and then kills the process if it is deadly.
    /// The process is also killed from outside after `life`. Gives the runs that were set aside.
    async fn set_aside(runs: &[(&'static str, Duration, bool)], life: Duration) -> Vec<&'static str> {
        let (store, open) = (Arc::new(InMemory::new()), parking_lot::Mutex::new(runs.to_vec()));
        let found = parking_lot::Mutex::new(Vec::new());
        for _ in 0..20 {
            let crashes = Crashes::new(store.clone(), &TaskTracker::new(), &CancellationToken::new());
            let (death, resumed) = (CancellationToken::new(), open.lock().clone());
            let resume = async |(name, time, is_deadly): (&'static str, _, _)| {
                let mut watch = crashes.watch(&RunId(name.into()), None).await;
                if watch.is_deadly() {
                    found.lock().push(name);
                } else {
                    watch.begin_work().await;
                    timeout(time, watch.keep_time()).await.ok();
                    if is_deadly {
                        death.cancel();
                        sleep(FOR_EVER).await;
                    }
                }
                open.lock().retain(|(other, ..)| *other != name);
                watch.clear().await;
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
    async fn deadly_runs_are_found_among_others_that_were_at_work() {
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
