//! Keeps long computations off the threads that serve connections.

use tokio::sync::Semaphore;

use orkas_gateway_core::error::{ErrorKind, GatewayError};

/// Scanning a body of this size takes about a millisecond.
pub const LARGE_BODY_BYTES: usize = 1 << 20;

/// Enough that a few huge jobs never make a middling one queue; the kernel shares out the cores.
static JOBS: Semaphore = Semaphore::const_new(32);

/// Runs `work` here, or on a thread of its own if it `is_long`.
pub async fn offload_if<T: Send + 'static>(
    is_long: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, GatewayError> {
    if !is_long {
        return Ok(work());
    }
    let job = JOBS.acquire().await;
    let done = tokio::task::spawn_blocking(move || (work(), job).0).await;
    done.map_err(|_| ErrorKind::Internal.error("the gateway failed while working on this request"))
}
