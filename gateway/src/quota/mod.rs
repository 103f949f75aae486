//! Limits and budgets: reserve a call's worst case before it, settle what it used after it.

mod account_tiers;
mod alert;
mod allowance;
mod charges;
mod claim;
mod clock;
mod fleet;
mod gauge;
mod local;
mod metrics;
mod rate;
mod receipt;
mod reservation;
mod shards;
mod stored;

use std::sync::Arc;

use orkas_gateway_core::budget::{Limits, Settings, Team};
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::usage::Usage;

pub use claim::{Claim, Output, Task};
pub use metrics::QuotaMetrics;
pub use receipt::Receipt;
pub use reservation::Reservation;
pub use stored::stored_report;

use crate::state::{self, OpenError, State, StateError};
use crate::usage::{Dimension, Filter, ReportBuilder, Row, Totals};
use account_tiers::AccountTiers;
use alert::Alerter;
use clock::Clock;
use fleet::Fleet;
use local::Local;

enum QuotaStore {
    Local(Arc<Local>),
    Fleet(Arc<Fleet>),
}

pub struct Quota {
    store: QuotaStore,
    pub metrics: QuotaMetrics,
    pub account_tiers: AccountTiers,
    /// The settings of claims that are made here, which no setting affects.
    settings: Arc<Settings>,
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
                fleet.send_inherited_usage(state)?;
                background.spawn_detached(fleet.clone().back_up_forever());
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
            state::Store::Redis(redis) => QuotaStore::Fleet(
                Fleet::new(redis.clone(), state.backup.clone(), clock, alerter, metrics.clone())?.into(),
            ),
        };
        Ok(Arc::new(Self {
            store,
            metrics,
            account_tiers: AccountTiers::default(),
            settings: Arc::default(),
        }))
    }

    /// Refuses a caller that is over its request rate or concurrency, or has no token left in a budget.
    /// It takes nothing, and is cheap enough to run before a request's body is read.
    ///
    /// Budgets in usd are left to [`Self::reserve`], because a spent one still admits a model that is free.
    pub async fn admit(&self, caller: &Caller, team: Option<&Arc<Team>>) -> Result<(), GatewayError> {
        if caller.key.limits == Limits::default() && caller.key.budget.is_empty() && team.is_none() {
            return Ok(());
        }
        let claim = Claim::one_token(caller.clone(), team.cloned(), self.settings.clone());
        match &self.store {
            QuotaStore::Local(local) => local.check(&claim),
            QuotaStore::Fleet(fleet) if fleet.may_refuse(&caller.key) => Box::pin(fleet.check(&claim)).await,
            QuotaStore::Fleet(_) => Ok(()),
        }
    }

    pub async fn reserve(self: &Arc<Self>, claim: Claim) -> Result<Reservation, GatewayError> {
        let grant = self.grant(&claim).await?;
        Ok(Reservation::new(self.clone(), claim, grant))
    }

    async fn grant(&self, claim: &Claim) -> Result<Option<allowance::Grant>, GatewayError> {
        Ok(match &self.store {
            _ if claim.is_unbounded() => None,
            QuotaStore::Local(local) => Some(local.reserve(claim)?),
            // The future is boxed so that it adds nothing to the size of a call that needs no Redis.
            QuotaStore::Fleet(fleet) => Some(Box::pin(fleet.reserve(claim)).await?),
        })
    }

    /// Settles a call whose reservation was suspended or lost to a kill, in place of its unconfirmed charge.
    /// Call it at most once for a receipt.
    pub fn confirm(&self, receipt: &Receipt, usage: Usage, cost: Option<NanoUsd>) {
        let totals = Totals::of_call(usage, cost);
        match &self.store {
            QuotaStore::Local(local) => local.confirm(receipt, totals),
            QuotaStore::Fleet(fleet) => fleet.confirm(receipt, totals),
        }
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

#[cfg(test)]
mod tests;
