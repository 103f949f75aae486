//! How many connections are taken. Some open files are always left for health checks and state.

use std::num::NonZeroUsize;

use crate::overload::METRICS;
use orkas_gateway_core::config::ServerSettings;

const RESERVED_FILES: usize = 512;
const USUAL_CONNECTIONS: usize = 10_000;
/// Room for fewer is worth a warning even if no number was asked for.
const FEW_CONNECTIONS: usize = 1000;

pub struct Capacity {
    /// Each call needs one file for its client and one for its provider.
    allowed_by_files: usize,
    /// Connections past the bound that are kept long enough to be told so.
    spare: usize,
}

/// Counts a connection as open until dropped.
pub struct Seat {
    pub is_spare: bool,
}

impl Capacity {
    /// Raises the limit on open files as far as the system allows, since it often starts at 1,024.
    pub fn claim(settings: &ServerSettings) -> Result<Self, String> {
        let files = rlimit::increase_nofile_limit(1 << 20)
            .map_err(|error| format!("cannot raise the limit on open files: {error}"))?
            as usize;
        let reserved = RESERVED_FILES.min(files / 2);
        let capacity = Self { allowed_by_files: (files - reserved) / 2, spare: reserved / 2 };
        if capacity.allowed_by_files < settings.max_connections.map_or(FEW_CONNECTIONS, NonZeroUsize::get) {
            let connections = capacity.allowed_by_files;
            tracing::warn!(files, connections, "the limit on open files lowers `server.max_connections`");
        }
        Ok(capacity)
    }

    pub fn most(&self, settings: &ServerSettings) -> usize {
        settings.max_connections.map_or(USUAL_CONNECTIONS, NonZeroUsize::get).min(self.allowed_by_files)
    }

    pub fn is_full(&self, settings: &ServerSettings) -> bool {
        open() >= self.most(settings)
    }

    pub fn seat(&self, settings: &ServerSettings) -> Option<Seat> {
        (open() < self.most(settings) + self.spare).then(|| {
            METRICS.connections.inc();
            Seat { is_spare: open() > self.most(settings) }
        })
    }
}

fn open() -> usize {
    METRICS.connections.get() as usize
}

impl Drop for Seat {
    fn drop(&mut self) {
        METRICS.connections.dec();
    }
}
