//! Limits the number of client connections, so that file descriptors remain for health checks and state.
//!
//! When there are too many, the one that has been idle longest is closed to make room.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use orkas_gateway_core::config::ServerSettings;
use parking_lot::Mutex;

use crate::overload::{self, Activity, METRICS};

const RESERVED_FILES: usize = 512;
const DEFAULT_MAX_CONNECTIONS: usize = 10_000;
const MIN_CONNECTIONS_WITHOUT_WARNING: usize = 1000;
/// A connection that was busy more recently is about to send a request, and is closed only as a last resort.
const MIN_IDLE_TIME: Duration = Duration::from_secs(1);

pub struct Capacity {
    /// Each call needs one file for its client and one for its provider.
    allowed_by_files: usize,
    /// How many connections over the limit are accepted, since only a request tells whose a connection is.
    spare: usize,
    /// The connections that have not been told to close, by their address in memory.
    open: Mutex<foldhash::HashMap<usize, Arc<Activity>>>,
}

/// Counts a connection as open until dropped.
pub struct ConnectionPermit<'a> {
    capacity: &'a Capacity,
    pub activity: Arc<Activity>,
}

impl Capacity {
    /// Raises the limit on open files as far as the system allows, since it often starts at 1,024.
    pub fn new(settings: &ServerSettings) -> Result<Self, String> {
        let files = rlimit::increase_nofile_limit(1 << 20)
            .map_err(|error| format!("cannot raise the limit on open files: {error}"))?
            as usize;
        let reserved = RESERVED_FILES.min(files / 2);
        let capacity =
            Self { allowed_by_files: (files - reserved) / 2, spare: reserved / 2, open: Mutex::default() };
        let wanted = settings.max_connections.map_or(MIN_CONNECTIONS_WITHOUT_WARNING, NonZeroUsize::get);
        if capacity.allowed_by_files < wanted {
            let connections = capacity.allowed_by_files;
            tracing::warn!(files, connections, "the limit on open files lowers `server.max_connections`");
        }
        capacity.apply(settings);
        Ok(capacity)
    }

    /// Puts the limits in `settings` into force.
    pub fn apply(&self, settings: &ServerSettings) {
        let wanted = settings.max_connections.map_or(DEFAULT_MAX_CONNECTIONS, NonZeroUsize::get);
        // Requests never occupy more than half of the spare connections, so a new one always finds an idle one to replace.
        overload::set_limits(settings.max_buffered_bytes, wanted.min(self.allowed_by_files), self.spare / 2);
    }

    pub fn is_exceeded(&self) -> bool {
        METRICS.connections.get() as usize > overload::max_connections()
    }

    /// Returns `None` if there is no room and none can be made.
    pub fn try_acquire(&self) -> Option<ConnectionPermit<'_>> {
        let (mut open, limit) = (self.open.lock(), overload::max_connections());
        while open.len() >= limit {
            let must_close = open.len() >= limit + self.spare;
            // A reply that is being read is paid for, so it goes only if unread replies take most of the room.
            let is_unused =
                |activity: &&Arc<Activity>| activity.idle_since().is_some() && !activity.is_writing();
            let may_cut_reply = must_close && open.values().filter(is_unused).nth(self.spare / 4).is_none();
            let candidates = open.iter().filter(|(_, activity)| may_cut_reply || !activity.is_writing());
            let idle = candidates.filter_map(|(id, activity)| Some((activity.idle_since()?, *id)));
            match idle.min() {
                Some((since, id)) if must_close || since.elapsed() >= MIN_IDLE_TIME => {
                    open.remove(&id)?.evict()
                }
                None if must_close => return None,
                _ => break,
            }
        }
        let activity = Activity::new();
        open.insert(Arc::as_ptr(&activity).addr(), activity.clone());
        METRICS.connections.inc();
        Some(ConnectionPermit { capacity: self, activity })
    }
}

impl Drop for ConnectionPermit<'_> {
    fn drop(&mut self) {
        self.capacity.open.lock().remove(&Arc::as_ptr(&self.activity).addr());
        METRICS.connections.dec();
    }
}
