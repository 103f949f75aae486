//! Turns sessions into facts, events and summaries, in the background. The store's queue is the only state,
//! so any process that shares the store goes on where another stopped.

mod chunk;
mod digest;
mod merge;
mod metrics;
mod model;
mod prompt;
mod reconcile;
mod remember;
pub mod revise;
mod roll_up;
mod rules;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::{Memory, MemoryError, Result};
use crate::gateway::GatewayClient;
use metrics::{ConsolidationMetrics, ConsolidationOutcome};
use model::ConsolidationModel;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A lease lasts this much longer than the model's timeout.
const LEASE_MARGIN: Duration = Duration::from_secs(30);
const MAX_MODEL_TIMEOUT: Duration = Duration::from_secs(3600);
/// Model calls are slow, so several scopes are consolidated at once.
const MODEL_WORKERS: usize = 4;
/// After this many attempts the cause is not the model, so rules are used rather than paying for it again.
const MAX_MODEL_ATTEMPTS: u32 = 3;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsolidationConfig {
    /// The model's name, as the gateway's routes know it. Without one, rules are used.
    model: Option<String>,
    /// The total time for all model calls on one chunk of a session.
    #[serde(with = "humantime_serde")]
    timeout: Duration,
}

impl Default for ConsolidationConfig {
    fn default() -> Self {
        Self { model: None, timeout: Duration::from_secs(60) }
    }
}

pub struct Consolidator {
    config: ConsolidationConfig,
    gateway: GatewayClient,
    metrics: ConsolidationMetrics,
}

impl Consolidator {
    pub fn new(config: ConsolidationConfig, gateway: GatewayClient) -> Result<Self> {
        let metrics = ConsolidationMetrics::new().map_err(crate::memory::storage)?;
        Ok(Self { config, gateway, metrics })
    }
}

impl Memory {
    /// Starts the workers, which run until memory stops.
    pub fn start_consolidating(self: &Arc<Self>) {
        let workers = if self.consolidator.config.model.is_some() { MODEL_WORKERS } else { 1 };
        for memory in std::iter::repeat_n(self.clone(), workers) {
            self.tasks.spawn(async move {
                while !memory.stopping.is_cancelled() {
                    let worked = memory.consolidate_next().await;
                    if !worked
                        .inspect_err(|error| tracing::warn!(%error, "cannot consolidate"))
                        .unwrap_or(false)
                    {
                        memory.stopping.run_until_cancelled(tokio::time::sleep(POLL_INTERVAL)).await;
                    }
                }
            });
        }
    }

    /// Consolidates one chunk of a session that is due. Returns false if none was due.
    pub async fn consolidate_next(&self) -> Result<bool> {
        let Consolidator { config, gateway, metrics } = &self.consolidator;
        let timeout = config.model.as_ref().map_or(Duration::ZERO, |_| config.timeout.min(MAX_MODEL_TIMEOUT));
        let now = Timestamp::now();
        let Some(lease) = self.store.claim(now, now + timeout + LEASE_MARGIN).await? else {
            return Ok(false);
        };
        let model = config.model.as_ref().filter(|_| lease.attempts <= MAX_MODEL_ATTEMPTS);
        let work = chunk::consolidate(
            self,
            &lease,
            model.map(|name| ConsolidationModel::new(gateway, name, timeout)),
        );
        match self.stopping.run_until_cancelled(work).await {
            Some(Ok(outcome)) => {
                metrics.count(outcome);
                Ok(true)
            }
            Some(Err(MemoryError::LeaseLost)) => Ok(true),
            Some(Err(error)) => {
                metrics.count(ConsolidationOutcome::Error);
                let pause = POLL_INTERVAL * 2_u32.pow(lease.attempts.min(12));
                self.store.release(&lease, Timestamp::now() + pause).await.and(Err(error))
            }
            // Releasing the lease lets the next start take the session at once.
            None => self.store.release(&lease, now).await.map(|()| false),
        }
    }
}
