//! A thread for the work that no request waits on, such as flushing usage and renewing leases.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::OpenError;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// Redis's connection is driven here too, so a task must leave disk work to `spawn_blocking`.
#[derive(Clone)]
pub struct Background {
    runtime: Handle,
    tasks: TaskTracker,
    stopping: CancellationToken,
    _thread: Arc<DropGuard>,
}

impl Background {
    pub fn start() -> Result<Self, OpenError> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(OpenError::Thread)?;
        let (handle, unused) = (runtime.handle().clone(), CancellationToken::new());
        let until_unused = unused.clone().cancelled_owned();
        let thread = std::thread::Builder::new().name("background".to_owned());
        thread.spawn(move || runtime.block_on(until_unused)).map_err(OpenError::Thread)?;
        Ok(Self {
            runtime: handle,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            _thread: Arc::new(unused.drop_guard()),
        })
    }

    /// Runs a task that the exit waits for. One that loops must watch [`Self::stopping`].
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(task, &self.runtime);
    }

    /// Runs a task that has nothing to flush, until the process ends.
    pub fn spawn_detached(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    /// Returns a token that is cancelled once the last call has ended. Tasks should then flush and return.
    pub fn stopping(&self) -> CancellationToken {
        self.stopping.child_token()
    }

    /// Runs a future for start-up or a command, which are outside any runtime.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        if self.block_on(async { tokio::time::timeout(FLUSH_TIMEOUT, self.tasks.wait()).await }).is_err() {
            tracing::error!("stopping with state that could not be written in {FLUSH_TIMEOUT:?}");
        }
    }
}
