//! The background responses that are being polled until they end.

use std::sync::Arc;
use std::time::Duration;

use orkas_gateway_core::error::{ErrorKind, GatewayError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const MAX_WATCHED: usize = 10_000;
pub const MAX_POLL_INTERVAL: Duration = Duration::from_secs(15);

pub struct Watches {
    permits: Arc<Semaphore>,
    pub running: TaskTracker,
    pub stopping: CancellationToken,
}

impl Default for Watches {
    fn default() -> Self {
        let permits = Arc::new(Semaphore::new(MAX_WATCHED));
        Self { permits, running: TaskTracker::new(), stopping: CancellationToken::new() }
    }
}

impl Watches {
    pub fn permit(&self) -> Result<OwnedSemaphorePermit, GatewayError> {
        self.permits.clone().try_acquire_owned().map_err(|_| {
            let message = format!("{MAX_WATCHED} background responses are already running");
            ErrorKind::RateLimited.error(message).retry_after(MAX_POLL_INTERVAL)
        })
    }

    /// Bills those that are still running. Call it before usage is flushed.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.running.close();
        self.running.wait().await;
    }
}
