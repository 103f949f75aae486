//! Decides when to reload a configuration, and reports the outcome.

mod metrics;
mod settle;

use std::time::{Duration, Instant};

pub use metrics::ReloadMetrics;
use settle::quiet_for;
pub use settle::{Debouncer, SETTLE_TIME};

use crate::config::{FileReader, FileSet};

pub const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Watches every file that the last load read, whether or not that load succeeded.
pub struct Watcher(Debouncer<FileSet>);

impl Watcher {
    pub fn new(read: FileSet) -> Self {
        Self(Debouncer::new(read))
    }

    /// Calls `load` if a file has changed and has since stayed the same, or if `at_once` is set. It blocks.
    pub fn load_if_changed<T>(
        &mut self,
        at_once: bool,
        load: impl FnOnce(&mut FileReader) -> T,
    ) -> Option<T> {
        let seen = self.0.taken().read_again();
        let quiet = self.quiet_needed(&seen);
        if !at_once && !self.0.offer(&seen, quiet, Instant::now()) {
            return None;
        }
        let mut reader = FileReader::preferring(seen);
        let loaded = load(&mut reader);
        *self = Self::new(reader.finish());
        Some(loaded)
    }

    fn quiet_needed(&self, seen: &FileSet) -> Duration {
        let old = &self.0.taken().documents;
        let changes = seen.documents.iter().filter(|(path, new)| old.get(*path) != Some(new));
        let waits = changes.filter_map(|(path, new)| {
            let old = old.get(path).and_then(|old| old.as_deref().ok());
            Some(quiet_for(old.unwrap_or_default(), new.as_ref().ok()?))
        });
        waits.fold(SETTLE_TIME, Duration::max)
    }
}
