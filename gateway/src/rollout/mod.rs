//! Shadows and canaries. Requests only read a share and add to a sum in memory; the store is updated in the background.

mod active;
mod judge;
mod metrics;
pub mod overview;
mod progress;
mod stats;
mod store;
mod trial;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::route::Route;
use orkas_gateway_core::route::{Canary, RolloutId};
use orkas_shared::config::did_you_mean;
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use active::ActiveRollout;
pub use progress::RolloutAction;
pub use store::RolloutStore;
pub use trial::{Assignment, CallEnd, Trial};

use crate::state::{Background, OpenError, Store};
use metrics::RolloutMetrics;
use progress::Progress;
use stats::Side;

const SYNC_INTERVAL: Duration = Duration::from_millis(500);
/// Limits the request bodies that the mirrored calls of all routes hold together.
const MAX_MIRRORED_BYTES: usize = 64 << 20;

/// The state of all rollouts. It is separate from the configuration, so it outlives a reload.
pub struct Rollouts {
    pub store: RolloutStore,
    pub metrics: RolloutMetrics,
    active: RwLock<foldhash::HashMap<RolloutId, Arc<ActiveRollout>>>,
    mirrored_bytes: Arc<Semaphore>,
    /// Started by the first mirrored call. No client is served on it.
    mirror_thread: OnceLock<Option<Background>>,
}

impl Rollouts {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        let (store, mirrored_bytes) =
            (RolloutStore::open(store)?, Arc::new(Semaphore::new(MAX_MIRRORED_BYTES)));
        let (metrics, active, mirror_thread) = Default::default();
        Ok(Self { store, metrics, active, mirrored_bytes, mirror_thread })
    }

    /// Reads the stored stages, and follows them until the background work is stopped.
    pub fn start(self: Arc<Self>, config: Arc<ArcSwap<Config>>, background: &Background) {
        let stopping = background.stopping();
        background.block_on(self.sync(&config.load_full()));
        background.spawn(async move {
            let mut is_last = false;
            while !is_last {
                is_last = tokio::time::timeout(SYNC_INTERVAL, stopping.cancelled()).await.is_ok();
                self.sync(&config.load_full()).await;
            }
        });
    }

    /// Ends the mirrored calls in flight, so that they are billed before usage is flushed.
    pub fn stop(&self) {
        if let Some(Some(thread)) = self.mirror_thread.get() {
            thread.stop();
        }
    }

    pub fn assign(&self, route: &Route, canary: &Canary, conversation: u64) -> Assignment {
        let rollout = self.active(canary.id, route);
        let side =
            if canary.id.includes(conversation, rollout.share()) { Side::Candidate } else { Side::Baseline };
        Assignment { rollout, side }
    }

    pub fn active(&self, id: RolloutId, route: &Route) -> Arc<ActiveRollout> {
        if let Some(rollout) = self.active.read().get(&id) {
            return rollout.clone();
        }
        let new = || Arc::new(ActiveRollout::new(&route.name, self.metrics.clone()));
        self.active.write().entry(id).or_insert_with(new).clone()
    }

    /// Returns a permit to hold a body of `bytes`, and the thread to mirror the call on.
    pub fn try_reserve_copy(&self, bytes: usize) -> Option<(OwnedSemaphorePermit, &Background)> {
        let permit = self.mirrored_bytes.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()?;
        Some((permit, self.mirror_thread.get_or_init(|| Background::start().ok()).as_ref()?))
    }

    pub async fn sync(&self, config: &Config) {
        let mut configured = Vec::new();
        for route in &config.routes {
            configured.extend(route.canary.iter().map(|it| (it.id, route, Some(&it.settings))));
            configured.extend(route.shadow.iter().map(|it| (it.id, route, None)));
        }
        let is_configured = |id: &RolloutId| configured.iter().any(|(configured, ..)| configured == id);
        if self.active.write().extract_if(|id, _| !is_configured(id)).count() > 0 {
            self.metrics.reset_canaries();
        }
        for (id, route, canary) in configured {
            self.active(id, route).sync(&self.store, id, canary).await;
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error("{0}")]
    NotFound(String),
    #[error("the canary is {0}, so it has no next stage; restart it first")]
    NoNextStage(String),
    #[error(transparent)]
    Store(#[from] crate::state::records::SaveError),
}

/// Applies an operator's action in the store, where every replica finds it.
pub async fn apply_action(
    store: &RolloutStore,
    config: &Config,
    route: &str,
    action: RolloutAction,
) -> Result<(), ActionError> {
    let kind = if action == RolloutAction::Reset { "shadow" } else { "canary" };
    let rollouts = config.routes.iter().filter_map(|route| match action {
        RolloutAction::Reset => route.shadow.as_ref().map(|it| (route.name.as_str(), it.id, None)),
        _ => route.canary.as_ref().map(|it| (route.name.as_str(), it.id, Some(&it.settings))),
    });
    let Some((_, id, settings)) = rollouts.clone().find(|(name, ..)| *name == route) else {
        let hint = did_you_mean(route, rollouts.map(|(name, ..)| name));
        return Err(ActionError::NotFound(format!("no route {route:?} has a {kind}{hint}")));
    };
    let (now, mut result) = (Timestamp::now(), Ok(()));
    let change = |stored: Option<Progress>| {
        let mut progress = stored.unwrap_or_else(|| Progress::begin(now));
        result = progress.apply(action, settings, now);
        progress
    };
    store.update(id, change).await?;
    result
}

#[cfg(test)]
mod tests;
