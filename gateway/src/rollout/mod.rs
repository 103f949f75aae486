//! Shadows and canaries. Requests only read a share and add to a sum in memory; the store is met in the background.

mod judge;
mod live;
mod metrics;
pub mod overview;
mod progress;
mod store;
mod tally;
mod trial;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use orkas_shared::config::did_you_mean;
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use live::Live;
pub use progress::Order;
pub use store::Archive;
pub use trial::{Assignment, CallEnd, Trial};

use crate::state::{Background, Store};
use metrics::Metrics;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::route::Route;
use orkas_gateway_core::route::{Canary, Id};
use progress::Progress;
use tally::Side;

const SYNC_EVERY: Duration = Duration::from_millis(500);
/// The most that mirrored calls keep of requests, all routes together.
const MIRRORED_BYTES: usize = 64 << 20;

/// It is kept apart from the configuration, and so outlives a reload.
pub struct Rollouts {
    pub archive: Archive,
    pub metrics: Metrics,
    live: RwLock<foldhash::HashMap<Id, Arc<Live>>>,
    mirrored_bytes: Arc<Semaphore>,
    /// Started by the first mirrored call. No client is served on it.
    mirror_thread: OnceLock<Option<Background>>,
}

impl Rollouts {
    pub fn open(store: &Store) -> Result<Self, String> {
        let (archive, mirrored_bytes) = (Archive::open(store)?, Arc::new(Semaphore::new(MIRRORED_BYTES)));
        let (metrics, live, mirror_thread) = Default::default();
        Ok(Self { archive, metrics, live, mirrored_bytes, mirror_thread })
    }

    /// Reads the stored stages, and follows them until the background work is stopped.
    pub fn start(self: Arc<Self>, config: Arc<ArcSwap<Config>>, background: &Background) {
        let stopping = background.stopping();
        background.block_on(self.sync(&config.load_full()));
        background.spawn(async move {
            let mut is_last = false;
            while !is_last {
                is_last = tokio::time::timeout(SYNC_EVERY, stopping.cancelled()).await.is_ok();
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
        let live = self.live(canary.id, route);
        let side = if canary.id.takes(conversation, live.share()) { Side::Candidate } else { Side::Baseline };
        Assignment { live, side }
    }

    pub fn live(&self, id: Id, route: &Route) -> Arc<Live> {
        if let Some(live) = self.live.read().get(&id) {
            return live.clone();
        }
        let new = || Arc::new(Live::new(&route.name, self.metrics.clone()));
        self.live.write().entry(id).or_insert_with(new).clone()
    }

    /// Leave to keep a request of so many bytes, and the thread to mirror it on.
    pub fn room_to_mirror(&self, bytes: usize) -> Option<(OwnedSemaphorePermit, &Background)> {
        let room = self.mirrored_bytes.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()?;
        Some((room, self.mirror_thread.get_or_init(|| Background::start().ok()).as_ref()?))
    }

    pub async fn sync(&self, config: &Config) {
        let mut planned = Vec::new();
        for route in &config.routes {
            planned.extend(route.canary.iter().map(|it| (it.id, route, Some(&it.settings))));
            planned.extend(route.shadow.iter().map(|it| (it.id, route, None)));
        }
        let is_planned = |id: &Id| planned.iter().any(|(planned, ..)| planned == id);
        if self.live.write().extract_if(|id, _| !is_planned(id)).count() > 0 {
            self.metrics.forget_canaries();
        }
        for (id, route, canary) in planned {
            self.live(id, route).sync(&self.archive, id, canary).await;
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unheeded {
    #[error("{0}")]
    NoSuchRollout(String),
    #[error("{0}")]
    Impossible(String),
    #[error(transparent)]
    Unsaved(#[from] store::Unsaved),
}

/// Carries out an operator's order in the store, where every replica finds it.
pub async fn command(archive: &Archive, config: &Config, route: &str, order: Order) -> Result<(), Unheeded> {
    let kind = if order == Order::Reset { "shadow" } else { "canary" };
    let rollouts = config.routes.iter().filter_map(|route| match order {
        Order::Reset => route.shadow.as_ref().map(|it| (route.name.as_str(), it.id, None)),
        _ => route.canary.as_ref().map(|it| (route.name.as_str(), it.id, Some(&it.settings))),
    });
    let Some((_, id, settings)) = rollouts.clone().find(|(name, ..)| *name == route) else {
        let hint = did_you_mean(route, rollouts.map(|(name, ..)| name));
        return Err(Unheeded::NoSuchRollout(format!("no route {route:?} has a {kind}{hint}")));
    };
    let (now, mut heeded) = (Timestamp::now(), Ok(()));
    let obey = |stored: Option<Progress>| {
        let mut progress = stored.unwrap_or_else(|| Progress::begin(now));
        heeded = progress.obey(order, settings, now);
        progress
    };
    archive.update(id, obey).await?;
    heeded.map_err(Unheeded::Impossible)
}

#[cfg(test)]
mod tests;
