//! Everything that outlives a request. Only `config` is ever replaced.

use std::sync::Arc;

use arc_swap::ArcSwap;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::context::Compressor;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::Breakers;
use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_gateway_core::json::{Document, ItemHints};
use orkas_gateway_core::protocol::counts::CountCache;
use orkas_gateway_core::protocol::references::ScannedItems;

use crate::calibration::Calibration;
use crate::holdout::Holdouts;
use crate::keys::Keyring;
use crate::memory::Memories;
use crate::ownership::Ownership;
use crate::quota::Quota;
use crate::rollout::Rollouts;
use crate::state::{OpenError, State};
use crate::summaries::Summaries;
use crate::telemetry::Metrics;
use crate::upstream::Clients;
use bytes::Bytes;

const REMEMBERED_MESSAGES: usize = 100_000;
const COMPRESSED_HISTORY_BYTES: usize = 16 << 20;

/// What makes a turn cost only what is new in it. These change speed, and never a result.
pub struct Caches {
    hints: ItemHints,
    pub counts: CountCache,
    pub scanned_items: ScannedItems,
    pub compressor: Compressor,
}

impl Caches {
    /// `lists` are the top-level lists whose items may have been seen before in the cache `scope`.
    pub fn parse(&self, body: Bytes, lists: &[&str], scope: Fingerprint) -> Result<Document, GatewayError> {
        let invalid =
            |error| ErrorKind::InvalidRequest.error(format!("the body is not a valid request: {error}"));
        Document::parse(body, lists, scope, &self.hints).map_err(invalid)
    }
}

pub struct Gateway {
    pub config: Arc<ArcSwap<Config>>,
    pub keyring: Arc<Keyring>,
    pub caches: Arc<Caches>,
    pub calibration: Arc<Calibration>,
    pub summaries: Summaries,
    pub memories: Arc<Memories>,
    pub ownership: Ownership,
    pub quota: Arc<Quota>,
    pub rollouts: Arc<Rollouts>,
    pub holdouts: Arc<Holdouts>,
    pub breakers: Arc<Breakers>,
    pub clients: Arc<Clients>,
    pub metrics: Arc<Metrics>,
    pub state: State,
}

impl Gateway {
    pub fn new(config: Config, state: State, keyring: Arc<Keyring>) -> Result<Arc<Self>, OpenError> {
        let (quota, metrics) = (Quota::open(&state)?, Arc::new(Metrics::default()));
        metrics.include(quota.metrics.collectors());
        let rollouts = Arc::new(Rollouts::open(&state.store)?);
        metrics.include(rollouts.metrics.collectors());
        let clients = Arc::new(Clients::from_environment());
        let memories = Arc::new(Memories::open(&state, clients.clone())?);
        metrics.include(memories.collectors());
        Ok(Arc::new(Self {
            config: Arc::new(ArcSwap::from_pointee(config)),
            keyring,
            caches: Arc::new(Caches {
                hints: ItemHints::new(REMEMBERED_MESSAGES),
                counts: CountCache::new(REMEMBERED_MESSAGES),
                scanned_items: ScannedItems::new(REMEMBERED_MESSAGES),
                compressor: Compressor::new(COMPRESSED_HISTORY_BYTES),
            }),
            calibration: Arc::default(),
            summaries: Summaries::open(&state.store)?,
            memories,
            ownership: Ownership::open(&state.store)?,
            quota,
            rollouts,
            holdouts: Arc::new(Holdouts::open(&state.store)?),
            breakers: Arc::default(),
            clients,
            metrics,
            state,
        }))
    }
}
