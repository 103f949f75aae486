//! Limits what clients can make the gateway hold, so that no key takes it all. A request over a limit is shed with a 503.

mod activity;
mod memory;
mod metrics;
mod pool;
mod scope;
mod upload;

use std::time::Duration;

pub use activity::{Activity, RequestGuard, TrackedBody};
pub use memory::BodyMemory;
pub use metrics::METRICS;
pub use pool::{Pool, PoolShare, Tenant};
pub use scope::{BodySize, admit, current_request, on_body, record_body, serve, serve_detached};
pub use upload::Upload;

use orkas_gateway_core::error::{ErrorKind, GatewayError};

/// The bytes of bodies that are held.
static MEMORY: Pool = Pool::new();
/// The requests in flight whose key is known.
static REQUESTS: Pool = Pool::new();

/// Each pool's reserve is a quarter of its limit.
pub fn set_limits(max_buffered_bytes: usize, max_connections: usize, max_reserved_requests: usize) {
    MEMORY.set_limit(max_buffered_bytes, max_buffered_bytes / 4);
    REQUESTS.set_limit(max_connections, max_connections.div_ceil(4).min(max_reserved_requests));
}

pub fn max_buffered_bytes() -> usize {
    MEMORY.limit()
}

pub fn max_connections() -> usize {
    REQUESTS.limit()
}

pub fn is_memory_half_full() -> bool {
    MEMORY.used() > MEMORY.limit() / 2
}

#[derive(Clone, Copy, Debug)]
pub enum Shed {
    Memory,
    Connections,
    Requests,
    Stopping,
}

impl Shed {
    /// Counts one more request as shed.
    pub fn refuse(self) -> GatewayError {
        let (label, message) = match self {
            Self::Memory => ("memory", "the gateway's memory for bodies is full"),
            Self::Connections => ("connections", "the gateway has as many connections as it allows"),
            Self::Requests => ("requests", "the gateway has as many requests in flight as it allows"),
            Self::Stopping => ("stopping", "this gateway is stopping"),
        };
        METRICS.shed.with_label_values(&[label]).inc();
        // The wait is random, so that clients that are shed together do not return together.
        let wait = Duration::from_secs(fastrand::u64(1..=3));
        ErrorKind::Overloaded.error(format!("{message}; try again")).retry_after(wait)
    }
}
