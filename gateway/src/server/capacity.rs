//! Limits the number of client connections, so that file descriptors remain for health checks and state.

use std::num::NonZeroUsize;

use crate::overload::METRICS;
use orkas_gateway_core::config::ServerSettings;

const RESERVED_FILES: usize = 512;
const DEFAULT_MAX_CONNECTIONS: usize = 10_000;
const MIN_CONNECTIONS_WITHOUT_WARNING: usize = 1000;

pub struct Capacity {
    /// Each call needs one file for its client and one for its provider.
    allowed_by_files: usize,
    /// How many connections over the limit are accepted, so that they get a 503 and not a reset.
    spare: usize,
}

/// Counts a connection as open until dropped.
pub struct ConnectionPermit {
    pub is_spare: bool,
}

impl Capacity {
    /// Raises the limit on open files as far as the system allows, since it often starts at 1,024.
    pub fn new(settings: &ServerSettings) -> Result<Self, String> {
        let files = rlimit::increase_nofile_limit(1 << 20)
            .map_err(|error| format!("cannot raise the limit on open files: {error}"))?
            as usize;
        let reserved = RESERVED_FILES.min(files / 2);
        let capacity = Self { allowed_by_files: (files - reserved) / 2, spare: reserved / 2 };
        if capacity.allowed_by_files
            < settings.max_connections.map_or(MIN_CONNECTIONS_WITHOUT_WARNING, NonZeroUsize::get)
        {
            let connections = capacity.allowed_by_files;
            tracing::warn!(files, connections, "the limit on open files lowers `server.max_connections`");
        }
        Ok(capacity)
    }

    pub fn max_connections(&self, settings: &ServerSettings) -> usize {
        settings.max_connections.map_or(DEFAULT_MAX_CONNECTIONS, NonZeroUsize::get).min(self.allowed_by_files)
    }

    pub fn is_full(&self, settings: &ServerSettings) -> bool {
        open() >= self.max_connections(settings)
    }

    pub fn try_acquire(&self, settings: &ServerSettings) -> Option<ConnectionPermit> {
        (open() < self.max_connections(settings) + self.spare).then(|| {
            METRICS.connections.inc();
            ConnectionPermit { is_spare: open() > self.max_connections(settings) }
        })
    }
}

fn open() -> usize {
    METRICS.connections.get() as usize
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        METRICS.connections.dec();
    }
}
