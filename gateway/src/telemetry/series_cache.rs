//! Keeps series that a thread has looked up, since each look-up takes a lock that all threads share.

use std::cell::RefCell;
use std::hash::Hash;

use thread_local::ThreadLocal;

use orkas_gateway_core::fingerprint::Fingerprint;

/// Clients can choose some labels. Past this many sets of them, a thread starts afresh.
const MAX_LABEL_SETS: usize = 1024;

/// A `T` holds series that are never removed, each looked up when it is first used.
#[derive(Default)]
pub struct SeriesCache<T: Send>(ThreadLocal<RefCell<foldhash::HashMap<Fingerprint, T>>>);

impl<T: Default + Send> SeriesCache<T> {
    pub fn with(&self, labels: &impl Hash, count: impl FnOnce(&mut T)) {
        let mut kept = self.0.get_or_default().borrow_mut();
        if kept.len() > MAX_LABEL_SETS {
            kept.clear();
        }
        count(kept.entry(Fingerprint::default().with(labels)).or_default());
    }
}
