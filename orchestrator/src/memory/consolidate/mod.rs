//! Turns sessions into facts, events and summaries, in the background. The store's queue is the only state,
//! so any process that shares the store goes on where another stopped.

mod digest;
mod merge;
mod metrics;
mod model;
mod prompt;
mod remember;
pub mod revise;
mod roll_up;
mod rules;
mod stretch;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod weigh;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::{Memory, MemoryError, Result};
use crate::gateway::GatewayClient;
use metrics::{Metrics, Outcome};
use model::Model;

const POLL: Duration = Duration::from_secs(1);
/// How long a lease outlasts the model's time.
const SLACK: Duration = Duration::from_secs(30);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
/// A model is slow, so several scopes wait for it at once.
const WORKERS_WITH_A_MODEL: usize = 4;
/// Past this, something else fails each time, and the model is not paid for it again.
const ATTEMPTS_WITH_A_MODEL: u32 = 3;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsolidationConfig {
    /// As the gateway's routes know it. With none, rules do the work.
    model: Option<String>,
    /// For all the calls on one stretch of a session.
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
    metrics: Metrics,
}

impl Consolidator {
    pub fn new(config: ConsolidationConfig, gateway: GatewayClient) -> Result<Self> {
        let metrics = Metrics::new().map_err(|error| MemoryError::Storage(error.to_string()))?;
        Ok(Self { config, gateway, metrics })
    }
}

impl Memory {
    /// Until memory stops.
    pub fn keep_consolidating(self: &Arc<Self>) {
        let workers = if self.consolidator.config.model.is_some() { WORKERS_WITH_A_MODEL } else { 1 };
        for memory in std::iter::repeat_n(self.clone(), workers) {
            self.tasks.spawn(async move {
                while !memory.stopping.is_cancelled() {
                    let worked = memory.consolidate_next().await;
                    if !worked
                        .inspect_err(|error| tracing::warn!(%error, "cannot consolidate"))
                        .unwrap_or(false)
                    {
                        memory.stopping.run_until_cancelled(tokio::time::sleep(POLL)).await;
                    }
                }
            });
        }
    }

    /// Does one stretch of a session that is due, and says whether there was one.
    pub async fn consolidate_next(&self) -> Result<bool> {
        let Consolidator { config, gateway, metrics } = &self.consolidator;
        let patience = config.model.as_ref().map_or(Duration::ZERO, |_| config.timeout.min(LONGEST_TIMEOUT));
        let now = Timestamp::now();
        let Some(lease) = self.store.claim(now, now + patience + SLACK).await? else { return Ok(false) };
        let model = config.model.as_ref().filter(|_| lease.attempts <= ATTEMPTS_WITH_A_MODEL);
        let work = stretch::consolidate(self, &lease, model.map(|name| Model::new(gateway, name, patience)));
        match self.stopping.run_until_cancelled(work).await {
            Some(Ok(outcome)) => {
                metrics.count(outcome);
                Ok(true)
            }
            Some(Err(MemoryError::LeaseLost)) => Ok(true),
            Some(Err(error)) => {
                metrics.count(Outcome::Error);
                let pause = POLL * 2_u32.pow(lease.attempts.min(12));
                self.store.release(&lease, Timestamp::now() + pause).await.and(Err(error))
            }
            // So the next start need not wait for the lease to run out.
            None => self.store.release(&lease, now).await.map(|()| false),
        }
    }
}
