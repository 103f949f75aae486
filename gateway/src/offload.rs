//! Keeps long computations off the threads that serve connections, and limits the memory that they use together.
//!
//! A job takes permits for the memory that its request's body may need. A tenant may hold only some of them, and its
//! further jobs wait in a queue of its own, so they never stand before another tenant's.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use orkas_gateway_core::error::{ErrorKind, GatewayError};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::overload::{self, Tenant};
pub use crate::workers::LARGE_BODY_BYTES;

/// Together, the permits stand for `server.max_buffered_bytes` of working memory.
const PERMITS: usize = 32;
const MAX_TENANT_PERMITS: usize = 24;
/// Translating or compressing a body takes up to about this much memory for each of its bytes and JSON objects.
const WORKING_BYTES_PER_BYTE: usize = 4;
const WORKING_BYTES_PER_OBJECT: usize = 1000;

static JOBS: LazyLock<JobQueue> =
    LazyLock::new(|| JobQueue::new(std::thread::available_parallelism().map_or(1, usize::from)));

/// Runs `work` here, or on a thread of its own if it `is_long`.
pub async fn offload_if<T: Send + 'static>(
    is_long: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, GatewayError> {
    if !is_long {
        return Ok(work());
    }
    // The gateway's own jobs, such as reading its keys, never wait for a client's.
    let mut permits = None;
    if let Some((tenant, body)) = overload::current_request() {
        let working_bytes = body.bytes * WORKING_BYTES_PER_BYTE + body.objects * WORKING_BYTES_PER_OBJECT;
        let weight = working_bytes.div_ceil((overload::max_buffered_bytes() / PERMITS).max(1));
        permits = Some(Box::pin(JOBS.acquire(tenant, weight)).await);
    }
    let done = tokio::task::spawn_blocking(move || (work(), permits).0).await;
    done.map_err(|_| ErrorKind::Internal.error("the gateway failed while working on this request"))
}

struct JobQueue {
    permits: Semaphore,
    tenants: Mutex<HashMap<Tenant, Weak<Semaphore>>>,
    cores: usize,
}

impl JobQueue {
    fn new(cores: usize) -> Self {
        Self { permits: Semaphore::new(PERMITS), tenants: Mutex::default(), cores }
    }

    /// Waits for the job's turn, which lasts until the result is dropped.
    async fn acquire(&self, tenant: Tenant, weight: usize) -> impl Send + use<'_> {
        let weight = weight.clamp(1, MAX_TENANT_PERMITS);
        // More jobs than cores would not end sooner, and would slow the serving threads.
        let tenant_weight = weight.max(MAX_TENANT_PERMITS / self.cores);
        let tenant_permits = self.permits_of(tenant).acquire_many_owned(tenant_weight as u32).await;
        (tenant_permits, self.permits.acquire_many(weight as u32).await)
    }

    fn permits_of(&self, tenant: Tenant) -> Arc<Semaphore> {
        let mut tenants = self.tenants.lock();
        tenants.get(&tenant).and_then(Weak::upgrade).unwrap_or_else(|| {
            let permits = Arc::new(Semaphore::new(MAX_TENANT_PERMITS));
            tenants.retain(|_, permits| permits.strong_count() > 0);
            tenants.insert(tenant, Arc::downgrade(&permits));
            permits
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenants_queue_of_large_jobs_delays_no_other_tenant() {
    let queue = JobQueue::new(2);
    let (ann, bob) = (Tenant(1), Tenant(2));
    let second = std::time::Duration::from_secs(1);
    let running = queue.acquire(ann, 1000).await;
    let mut queued = Box::pin(queue.acquire(ann, 1000));
    assert!(tokio::time::timeout(second, &mut queued).await.is_err());

    assert!(tokio::time::timeout(second, queue.acquire(bob, 8)).await.is_ok());

    // A job that is too large to run beside ann's goes before her next one.
    let mut large = Box::pin(queue.acquire(bob, 1000));
    assert!(tokio::time::timeout(second, &mut large).await.is_err());
    drop(running);
    assert!(tokio::time::timeout(second, &mut queued).await.is_err());
    drop(large.await);
    queued.await;
}
