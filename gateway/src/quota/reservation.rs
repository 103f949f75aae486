//! The guard that an admitted call holds.

use std::sync::Arc;

use orkas_gateway_core::budget::{Amount, MAX_UNCONFIRMED_OUTPUT, Unit};
use orkas_gateway_core::catalogue::{Model, NanoUsd, ServiceTier};
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::pricing::Tariff;
use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;

use super::allowance::Grant;
use super::charges::CallUsage;
use super::receipt::{OpenCall, Payer, Receipt};
use super::{Claim, Quota, QuotaStore};
use crate::usage::Totals;

/// A reservation. Dropping it settles with the usage last set, so every ending takes one path.
pub struct Reservation {
    quota: Arc<Quota>,
    claim: Claim,
    /// `None` for a call that nothing limits.
    grant: Option<Grant>,
    target: String,
    model: Model,
    tier: ServiceTier,
    /// Prices the attempt, unless its token counts alone give its cost.
    pub tariff: Option<Box<Tariff>>,
    /// What the provider reported or, failing that, what the gateway counted.
    pub usage: Usage,
    /// What the provider may bill beyond `usage`, for an attempt whose outcome is unknown.
    pub unconfirmed: Usage,
    is_suspended: bool,
}

impl Reservation {
    pub(super) fn new(quota: Arc<Quota>, claim: Claim, grant: Option<Grant>) -> Self {
        let (target, model, tier, tariff, usage, unconfirmed) = Default::default();
        Self { quota, claim, grant, target, model, tier, tariff, usage, unconfirmed, is_suspended: false }
    }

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
        let Some(tier) = tier.filter(|tier| self.model.price_at(*tier).is_some()) else { return };
        if tier > self.tier {
            self.quota.account_tiers.learn(&self.target, tier);
        }
        self.tier = tier;
    }

    /// Returns `None` if the target has no price.
    pub fn cost(&self) -> Option<NanoUsd> {
        self.cost_of(self.usage)
    }

    /// Returns `None` if the target has no price.
    pub fn unconfirmed_cost(&self) -> Option<NanoUsd> {
        if self.unconfirmed.total() == Tokens::ZERO {
            return self.model.price.as_ref().map(|_| NanoUsd(0));
        }
        // The two are priced as one call, because the size of the input can change the output's rate.
        let mut whole = self.usage;
        whole += self.unconfirmed;
        let whole_cost = match &self.tariff {
            // Where the provider has reported all of the input, its rates are known, the cache's among them.
            Some(tariff) if !tariff.details.is_reported || self.unconfirmed.input > Tokens::ZERO => {
                let quote = tariff.offer(&self.target, &self.model).quote(self.tier, whole.input);
                // The held tokens include those of inner models, which the quote adds once more.
                quote.cost(whole.output).min(NanoUsd(self.held()[Unit::Usd]))
            }
            _ => self.cost_of(whole)?,
        };
        Some(NanoUsd(whole_cost.0.saturating_sub(self.cost()?.0)))
    }

    /// Returns what a later process needs in order to settle this call with [`Quota::confirm`].
    pub fn receipt(&self) -> Receipt {
        let (payer, model) = (Payer::of(&self.claim), self.target.clone());
        let mut receipt = Receipt { payer, model, open_call: None, lease: None };
        let Some(Grant { allowance, at, lease: Some(lease), .. }) = self.grant else { return receipt };
        match &self.quota.store {
            QuotaStore::Local(_) => {
                let amount = self.claim.unconfirmed_amount(allowance);
                receipt.open_call = Some(OpenCall { payer: receipt.payer.clone(), at, amount });
            }
            QuotaStore::Fleet(fleet) => receipt.lease = Some(fleet.lease_name(lease)),
        }
        receipt
    }

    /// Leaves the call unsettled, as `kill -9` would. The next start, or the end of its lease, charges it as
    /// unconfirmed. On one machine its hold stays until then, so call this only when the gateway stops.
    pub fn suspend(mut self) {
        self.is_suspended = true;
        if let (QuotaStore::Fleet(fleet), Some(grant)) = (&self.quota.store, self.grant) {
            fleet.stop_tracking(&self.claim, grant, Tokens::ZERO);
        }
    }

    fn cost_of(&self, usage: Usage) -> Option<NanoUsd> {
        match &self.tariff {
            Some(tariff) => tariff.cost(&self.target, &self.model, self.tier, usage),
            None => Some(self.model.price_at(self.tier).or(self.model.price.as_ref())?.cost(usage)),
        }
    }

    fn held(&self) -> Amount {
        self.grant
            .map_or_else(|| self.claim.worst_case(self.claim.max_output()), |grant| grant.allowance.held)
    }

    /// The most that one attempt is charged when its outcome is unknown.
    pub fn worst_case(&self) -> Usage {
        let each_answer = self.output_cap().unwrap_or(self.claim.max_output());
        let answers = self.claim.step[Unit::Tokens];
        let input = Tokens(self.held()[Unit::Tokens]) - each_answer * answers;
        Usage { output: each_answer.min(MAX_UNCONFIRMED_OUTPUT) * answers, ..Usage::of_input(input) }
    }

    /// The part of the held input that was foreseen from the request.
    pub fn foreseen_input(&self) -> Tokens {
        Tokens(self.claim.base[Unit::Tokens])
    }

    /// Charges the last attempt, and reserves room for another. If there is none, nothing is held any more.
    pub async fn renew(&mut self) -> Result<(), GatewayError> {
        self.settle(0);
        (self.usage, self.unconfirmed) = Default::default();
        self.claim.is_retry = true;
        self.grant = self.quota.grant(&self.claim).await?;
        Ok(())
    }

    fn settle(&mut self, requests: u64) {
        let totals = Totals {
            requests,
            unconfirmed_tokens: self.unconfirmed.total(),
            unconfirmed_cost: self.unconfirmed_cost().unwrap_or_default(),
            ..Totals::of_call(self.usage, self.cost())
        };
        self.quota.metrics.count_unconfirmed(&self.claim.caller.key.name, totals);
        // A name that a client made up must not get a line in the usage, which is kept for good.
        let is_real = self.model.price.is_some() || self.usage.total() > Tokens::ZERO;
        let usage = CallUsage { model: if is_real { &self.target } else { "" }, totals };
        match &self.quota.store {
            QuotaStore::Local(local) => local.settle(&self.claim, self.grant.take(), usage),
            QuotaStore::Fleet(fleet) => fleet.settle(&self.claim, self.grant.take(), usage),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !self.is_suspended {
            self.settle(1);
        }
    }
}
