//! Everything that outlives a request. Only `config` is ever replaced.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::calibration::Calibration;
use crate::govern::Watches;
use crate::holdout::Holdouts;
use crate::keys::Keyring;
use crate::memory::Memories;
use crate::objects::Objects;
use crate::origins::Origins;
use crate::quota::Quota;
use crate::report::Metrics;
use crate::rollout::Rollouts;
use crate::state::State;
use crate::summaries::Summaries;
use crate::upstream::Clients;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::context::Compressor;
use orkas_gateway_core::failover::Breakers;
use orkas_gateway_core::json::ItemHints;
use orkas_gateway_core::protocol::counts::Counts;

const REMEMBERED_MESSAGES: usize = 100_000;
const COMPRESSED_HISTORY_BYTES: usize = 16 << 20;

pub struct Gateway {
    pub config: Arc<ArcSwap<Config>>,
    pub keyring: Arc<Keyring>,
    pub hints: ItemHints,
    pub counts: Counts,
    pub calibration: Calibration,
    pub compressor: Compressor,
    pub summaries: Summaries,
    pub memories: Memories,
    pub objects: Objects,
    pub origins: Origins,
    pub watches: Watches,
    pub quota: Arc<Quota>,
    pub rollouts: Arc<Rollouts>,
    pub holdouts: Arc<Holdouts>,
    pub breakers: Breakers,
    pub clients: Clients,
    pub metrics: Metrics,
    pub state: State,
}

impl Gateway {
    pub fn new(config: Config, state: State, keyring: Arc<Keyring>) -> Result<Arc<Self>, String> {
        let (quota, metrics) = (Quota::open(&state)?, Metrics::default());
        metrics.include(quota.metrics.collectors());
        let rollouts = Arc::new(Rollouts::open(&state.store)?);
        metrics.include(rollouts.metrics.collectors());
        let memories = Memories::open(&state.store)?;
        metrics.include(memories.collectors());
        Ok(Arc::new(Self {
            config: Arc::new(ArcSwap::from_pointee(config)),
            keyring,
            hints: ItemHints::new(REMEMBERED_MESSAGES),
            counts: Counts::new(REMEMBERED_MESSAGES),
            calibration: Calibration::default(),
            compressor: Compressor::new(COMPRESSED_HISTORY_BYTES),
            summaries: Summaries::open(&state.store)?,
            memories,
            objects: Objects::open(&state.store)?,
            origins: Origins::open(&state.store)?,
            watches: Watches::default(),
            quota,
            rollouts,
            holdouts: Arc::new(Holdouts::open(&state.store)?),
            breakers: Breakers::default(),
            clients: Clients::from_environment(),
            metrics,
            state,
        }))
    }
}
