//! Wakes runs that are not in memory, from an index. One task serves them all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use orkas_core::run::Millis;

use super::{Shared, read};
use crate::clock::now;
use crate::engine::EngineError;

/// The wall clock can jump, as when a laptop wakes, and a sleep would not notice.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub fn until(time: Millis) -> Duration {
    Duration::from_millis(time.saturating_sub(now())).min(LONGEST_SLEEP)
}

pub async fn keep(shared: Arc<Shared>) {
    let mut last_retry = Instant::now();
    loop {
        if last_retry.elapsed() >= LONGEST_SLEEP {
            last_retry = Instant::now();
            let set_aside = std::mem::take(&mut *shared.set_aside.lock());
            set_aside.iter().for_each(|run| shared.wake(run));
        }
        let next = wake_due(&shared).await.unwrap_or_else(|error| {
            tracing::error!(%error, "timers cannot be read");
            None
        });
        tokio::select! {
            () = shared.stop.cancelled() => return,
            () = shared.timers_changed.notified() => {}
            () = tokio::time::sleep(next.map_or(LONGEST_SLEEP, until)) => {}
        }
    }
}

/// Goes a page at a time, so that a crowd of timers does not load all its runs at once. Gives the next time.
async fn wake_due(shared: &Arc<Shared>) -> Result<Option<Millis>, EngineError> {
    let (now, mut place) = (now(), (0, 0));
    loop {
        let due = shared.storage.readers.read(move |database| read::due(database, place, now)).await?;
        let Some((last, _)) = due.last() else {
            return shared.storage.readers.read(move |database| read::next_timer(database, now)).await;
        };
        place = *last;
        let runs = due.iter().map(|(_, run)| run).filter(|run| !shared.set_aside.lock().contains(*run));
        join_all(runs.map(|run| shared.post(run, None))).await;
    }
}
