//! Limits and budgets: reserve a call's worst case before it, settle what it used after it.

mod alert;
mod charges;
mod claim;
mod clock;
mod fleet;
mod gauge;
mod local;
mod metrics;
mod rate;
mod room;
mod shards;
mod stored;

use std::sync::Arc;

use orkas_gateway_core::catalogue::{Model, NanoUsd, ServiceTier};
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;

pub use claim::{Claim, Output, Task};
pub use metrics::QuotaMetrics;
pub use stored::stored_report;

use crate::state::{self, OpenError, State, StateError};
use crate::usage::{Dimension, Filter, ReportBuilder, Row, Totals};
use alert::Alerter;
use charges::CallUsage;
use clock::Clock;
use fleet::Fleet;
use local::Local;
use room::Grant;

enum QuotaStore {
    Local(Arc<Local>),
    Fleet(Arc<Fleet>),
}

pub struct Quota {
    store: QuotaStore,
    pub metrics: QuotaMetrics,
}

impl Quota {
    /// Loads the stored spend, and keeps it up to date until the background work is stopped.
    pub fn open(state: &State) -> Result<Arc<Self>, OpenError> {
        let quota = Self::with_clock(state, Clock::system())?;
        let background = &state.background;
        match &quota.store {
            QuotaStore::Local(local) => {
                background.spawn(local.clone().save_until_stopped(background.stopping()))
            }
            QuotaStore::Fleet(fleet) => {
                fleet.send_unsent_files(state)?;
                background.spawn(fleet.clone().sync_until_stopped(background.stopping(), state.data.clone()));
            }
        }
        Ok(quota)
    }

    fn with_clock(state: &State, clock: Clock) -> Result<Arc<Self>, OpenError> {
        let metrics = QuotaMetrics::default();
        let alerter = Alerter::new(state.background.clone(), metrics.clone());
        let store = match &state.store {
            state::Store::Folder(folder) => {
                QuotaStore::Local(Local::open(folder, clock, alerter, metrics.clone())?.into())
            }
            state::Store::Redis(redis) => {
                QuotaStore::Fleet(Fleet::new(redis.clone(), clock, alerter, metrics.clone())?.into())
            }
        };
        Ok(Arc::new(Self { store, metrics }))
    }

    pub async fn reserve(self: &Arc<Self>, claim: Claim) -> Result<Reservation, GatewayError> {
        let grant = match &self.store {
            _ if claim.is_unbounded() => None,
            QuotaStore::Local(local) => Some(local.reserve(&claim)?),
            // The future is boxed so that it adds nothing to the size of a call that needs no Redis.
            QuotaStore::Fleet(fleet) => Some(Box::pin(fleet.reserve(&claim)).await?),
        };
        let (target, model, tier, usage) = Default::default();
        Ok(Reservation { quota: self.clone(), claim, grant, target, model, tier, usage })
    }

    /// Returns one row for each group, or one row if there is no grouping. It includes every call
    /// that this replica has settled. Grouped by task, it leaves out calls that had none.
    pub async fn report(&self, filter: Filter, group_by: &[Dimension]) -> Result<Vec<Row>, StateError> {
        let report = ReportBuilder::new(filter, group_by);
        let report = match &self.store {
            QuotaStore::Local(local) => local.clone().report(report).await,
            QuotaStore::Fleet(fleet) => fleet.report(report).await,
        };
        Ok(report?.rows())
    }
}

/// A reservation. Dropping it settles with the usage last set, so every ending takes one path.
pub struct Reservation {
    quota: Arc<Quota>,
    claim: Claim,
    /// `None` for a call that nothing limits.
    grant: Option<Grant>,
    target: String,
    model: Model,
    tier: ServiceTier,
    pub usage: Usage,
}

impl Reservation {
    /// The output limit of each answer, or `None` if no budget covers the call.
    pub fn output_cap(&self) -> Option<Tokens> {
        self.grant?.allowance.output_cap
    }

    /// Names the `provider/model` that `usage` is billed to.
    pub fn set_target(&mut self, target: &str, model: &Model, tier: ServiceTier) {
        target.clone_into(&mut self.target);
        (self.model, self.tier) = (model.clone(), tier);
    }

    /// Bills the call at the tier that the provider reported, if that tier has a price.
    pub fn set_service_tier(&mut self, tier: Option<ServiceTier>) {
        self.tier = tier.filter(|tier| self.model.price_at(*tier).is_some()).unwrap_or(self.tier);
    }

    /// `None` if the target has no price.
    pub fn cost(&self) -> Option<NanoUsd> {
        Some(self.model.price_at(self.tier).or(self.model.price.as_ref())?.cost(self.usage))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // A name that a client made up must not get a line in the usage, which is kept for good.
        let is_real = self.model.price.is_some() || self.usage.total() > Tokens::ZERO;
        let model = if is_real { &self.target } else { "" };
        let usage = CallUsage { model, totals: Totals::of_call(self.usage, self.cost()) };
        match &self.quota.store {
            QuotaStore::Local(local) => local.settle(&self.claim, self.grant, usage),
            QuotaStore::Fleet(fleet) => fleet.settle(&self.claim, self.grant, usage),
        }
    }
}

#[cfg(test)]
mod tests;
