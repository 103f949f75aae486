//! One task that wakes the runs which are not in memory when their timers are due.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use orkas_core::run::Millis;
use tokio::time::Instant;

use super::{EngineState, read};
use crate::clock::now;
use crate::engine::Result;

/// The wall clock can jump, as when a laptop wakes, and a sleep would not notice.
const MAX_SLEEP: Duration = Duration::from_secs(30);

pub fn until(time: Millis) -> Duration {
    Duration::from_millis(time.saturating_sub(now())).min(MAX_SLEEP)
}

pub async fn run(engine: Arc<EngineState>) {
    let mut last_retry = Instant::now();
    loop {
        if last_retry.elapsed() >= MAX_SLEEP {
            last_retry = Instant::now();
            let unreadable = std::mem::take(&mut *engine.unreadable.lock());
            unreadable.iter().for_each(|run| engine.wake(run));
        }
        let next = wake_due(&engine).await.unwrap_or_else(|error| {
            tracing::error!(%error, "timers cannot be read");
            None
        });
        tokio::select! {
            biased;
            () = engine.stop.cancelled() => return,
            () = engine.timers_changed.notified() => {}
            () = tokio::time::sleep(next.map_or(MAX_SLEEP, until)) => {}
        }
    }
}

/// Wakes due runs one page at a time, so that they are not all loaded at once. Returns the time of the next timer.
async fn wake_due(engine: &Arc<EngineState>) -> Result<Option<Millis>> {
    let (now, mut cursor) = (now(), (0, 0));
    loop {
        let due = engine.storage.readers.read(move |database| read::due(database, cursor, now)).await?;
        let Some((last, _)) = due.last() else {
            return engine.storage.readers.read(move |database| read::next_timer(database, now)).await;
        };
        cursor = *last;
        let runs = due.iter().map(|(_, run)| run).filter(|run| !engine.unreadable.lock().contains(*run));
        join_all(runs.map(|run| engine.send(run, None))).await;
    }
}
