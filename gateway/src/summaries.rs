//! Stores summaries. The first one stored under a key is never replaced, so every replica sends the same one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;

use crate::state::records::{Namespace, Records};
use crate::state::{OpenError, Store};

const NAMESPACE: Namespace = Namespace { name: "summaries", format: 1, disk_bytes: 256 << 20 };
const LIFETIME: Duration = Duration::from_hours(7 * 24);
const CACHED_SUMMARIES: usize = 2048;

/// A SHA-256 of what a summary covers, the same in every process.
pub type SummaryKey = [u8; 32];

/// While the store is down, summaries are still written, and are kept in this process alone.
pub struct Summaries {
    stored: Records,
    /// Also makes requests that need the same summary wait for one writer.
    recent: Cache<SummaryKey, Arc<str>>,
}

impl Summaries {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Ok(Self { stored: Records::open(store, NAMESPACE)?, recent: Cache::new(CACHED_SUMMARIES) })
    }

    pub async fn get(&self, key: &SummaryKey) -> Option<Arc<str>> {
        match self.recent.get(key) {
            Some(summary) => Some(summary),
            None => Some(text(&self.stored.get(key).await.ok()??.value)),
        }
    }

    /// Runs `write` only if no summary is stored and no other request here is writing it.
    pub async fn get_or_write(&self, key: &SummaryKey, write: impl Future<Output = String>) -> Arc<str> {
        let load_or_write = async {
            if let Ok(Some(record)) = self.stored.get(key).await {
                return Ok::<_, Infallible>(text(&record.value));
            }
            let written = write.await;
            let stored = self.stored.put_if_absent(key, written.as_bytes(), LIFETIME).await;
            Ok(stored.map_or_else(|_| written.into(), |stored| text(&stored)))
        };
        let Ok(summary) = self.recent.get_or_insert_async(key, load_or_write).await;
        summary
    }
}

fn text(stored: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(stored).into()
}
