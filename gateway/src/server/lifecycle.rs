//! Graceful shutdown: fail readiness, keep serving while load balancers notice, let open calls finish, and exit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use pingora_core::server::{ShutdownSignal, ShutdownSignalWatch};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::gateway::Gateway;

/// A call can outlive its connection by a moment, to learn what it cost.
const BILLING_TIMEOUT: Duration = Duration::from_secs(3);
const SIGXFSZ: i32 = 25;

#[derive(Default)]
pub struct Lifecycle {
    is_stopping: AtomicBool,
    closing: CancellationToken,
    aborted: CancellationToken,
    connections: TaskTracker,
}

impl Lifecycle {
    pub fn is_ready(&self) -> bool {
        !self.is_stopping.load(Ordering::Relaxed)
    }

    /// Returns a guard that delays the exit until it is dropped.
    pub fn track_connection(&self) -> TaskTrackerToken {
        self.connections.token()
    }

    /// Returns a token that is cancelled when connections must take no more requests.
    pub fn closing(&self) -> CancellationToken {
        self.closing.child_token()
    }

    pub async fn aborted(&self) {
        self.aborted.cancelled().await;
    }

    async fn drain(&self, delay: Duration, shutdown_timeout: Duration) {
        self.is_stopping.store(true, Ordering::Relaxed);
        sleep(delay).await;
        self.closing.cancel();
        self.connections.close();
        if timeout(shutdown_timeout, self.connections.wait()).await.is_err() {
            let connections = self.connections.len();
            tracing::warn!(connections, "`server.shutdown_timeout` has passed; cutting off open calls");
        }
    }
}

pub struct Signals {
    lifecycle: Arc<Lifecycle>,
    gateway: Arc<Gateway>,
    signals: Mutex<[Signal; 3]>,
}

impl Signals {
    /// Installs the handlers now, so that they exist before the gateway reports that it is ready.
    pub fn listen(lifecycle: Arc<Lifecycle>, gateway: Arc<Gateway>) -> Result<Self, String> {
        let listen = |kind| listen_for(kind, &gateway);
        // With a handler, a limit on file size makes writes fail as a full disk does, and does not kill the process.
        drop(listen(SignalKind::from_raw(SIGXFSZ))?);
        let signals =
            [listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?, listen(SignalKind::quit())?];
        Ok(Self { lifecycle, gateway, signals: Mutex::new(signals) })
    }

    /// Waits for a signal, and returns whether it was SIGTERM. The others come from a keyboard, with no load balancer to wait for.
    async fn next(&self) -> bool {
        let [terminate, interrupt, quit] = &mut *self.signals.lock().await;
        tokio::select! {
            _ = terminate.recv() => true,
            _ = interrupt.recv() => false,
            _ = quit.recv() => false,
        }
    }
}

pub fn listen_for(kind: SignalKind, gateway: &Gateway) -> Result<Signal, String> {
    let listening = gateway.state.background.block_on(async { signal(kind) });
    listening.map_err(|error| format!("cannot listen for signals: {error}"))
}

#[async_trait]
impl ShutdownSignalWatch for Signals {
    /// Pingora's own graceful shutdown is a fixed sleep, so the draining is done here.
    async fn recv(&self) -> ShutdownSignal {
        let is_terminate = self.next().await;
        let config = self.gateway.config.load_full();
        let delay = if is_terminate { config.server.shutdown_delay } else { Duration::ZERO };
        tracing::info!("draining; a second signal stops at once");
        tokio::select! {
            () = self.lifecycle.drain(delay, config.server.shutdown_timeout) => {}
            _ = self.next() => {}
        }
        self.lifecycle.closing.cancel();
        self.lifecycle.aborted.cancel();
        // Background responses count as in flight until they are billed.
        self.gateway.ownership.watches.stop().await;
        let settled = async {
            while self.gateway.metrics.requests_in_flight() > 0 {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = timeout(BILLING_TIMEOUT, settled).await;
        // A fast shutdown does not end the accept loop, which spins for ever if its socket's thread signals first.
        ShutdownSignal::GracefulTerminate
    }
}
