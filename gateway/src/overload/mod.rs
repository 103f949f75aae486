//! Bounds on what clients can make the gateway hold. Past one, a request is shed and its client comes back.

mod metrics;
mod room;
mod upload;

use std::time::Duration;

pub use metrics::METRICS;
pub use room::Charge;
pub use upload::Upload;

use orkas_gateway_core::error::{ErrorKind, GatewayError};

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
        // Spread out, so that clients shed together do not return together.
        let wait = Duration::from_secs(fastrand::u64(1..=3));
        ErrorKind::Overloaded.error(format!("{message}; try again")).retry_after(wait)
    }
}
