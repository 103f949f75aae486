//! The cost of a call whose token counts alone do not give it.

use std::collections::BTreeMap;
use std::sync::Arc;

use orkas_shared::tokens::Tokens;

use super::{Features, InnerRole, Offer};
use crate::catalogue::{Catalogue, Model, NanoUsd, ServiceTier};
use crate::usage::{Usage, UsageKinds};

/// What a reply says of its usage beyond [`Usage`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UsageDetails {
    /// Whether the provider has reported its usage.
    pub is_reported: bool,
    pub kinds: UsageKinds,
    /// How many times each hosted tool was used.
    pub tool_uses: BTreeMap<String, u64>,
    /// Each run of a model within the call. The name is empty for the request's own model.
    pub runs: Vec<(String, Usage)>,
    /// The model that answered.
    pub model: String,
}

/// Prices one attempt. A call with only text, on a model that bills only text, needs none.
#[derive(Clone)]
pub struct Tariff {
    catalogue: Arc<Catalogue>,
    prefix: Option<&'static str>,
    features: Option<Arc<Features>>,
    pub details: UsageDetails,
}

impl Tariff {
    pub fn is_needed(model: &Model, features: Option<&Arc<Features>>) -> bool {
        features.is_some()
            || model.request_fee.is_some()
            || model.price.as_ref().is_some_and(|it| it.depends_on_kind())
    }

    pub fn new(
        catalogue: Arc<Catalogue>,
        prefix: Option<&'static str>,
        features: Option<Arc<Features>>,
    ) -> Self {
        Self { catalogue, prefix, features, details: UsageDetails::default() }
    }

    pub fn offer<'a>(&'a self, label: &'a str, model: &'a Model) -> Offer<'a> {
        let features = self.features.as_deref().unwrap_or(Features::NONE);
        Offer { catalogue: &self.catalogue, label, prefix: self.prefix, model, features }
    }

    /// Returns `None` if `model` has no price.
    pub fn cost(&self, label: &str, model: &Model, tier: ServiceTier, usage: Usage) -> Option<NanoUsd> {
        let (offer, details) = (self.offer(label, model), &self.details);
        let own = model.price_at(tier).or(model.price.as_ref())?;
        if usage.total() == Tokens::ZERO {
            return Some(NanoUsd(0));
        }
        let role = |name: &str| offer.features.models.iter().find(|it| it.name == name).map(|it| it.role);
        let price_of = |name: &str| {
            let is_advisor = matches!(role(name), Some(InnerRole::Advisor { .. }));
            // The request's own model may have another name and price in the configuration than in the reply.
            let is_own = name.is_empty() || (role(name).is_none() && !self.has_any_fallback());
            let other = (!is_own).then(|| offer.sibling(name).1);
            let tier = if is_advisor { ServiceTier::Standard } else { tier };
            other.and_then(|other| other.price_at(tier).or(other.price.as_ref())).unwrap_or(own)
        };
        let in_runs: Tokens = details.runs.iter().map(|(_, run)| run.total()).sum();
        let tokens = if in_runs >= usage.total() {
            sum(details.runs.iter().map(|(name, run)| price_of(name).cost(*run)))
        } else {
            price_of(&details.model).cost_by_kind(usage, self.kinds(offer.features, usage))
        };
        let fees = details.tool_uses.iter().filter_map(|(name, uses)| tool_fee(offer, name, *uses));
        Some(sum(fees.chain(model.request_fee).chain([tokens])))
    }

    fn has_any_fallback(&self) -> bool {
        let is_fallback = |role| matches!(role, InnerRole::Fallback | InnerRole::AnyFallback);
        self.features.iter().flat_map(|it| &it.models).any(|it| is_fallback(it.role))
    }

    /// With no report, all tokens are taken for audio if the request had any.
    fn kinds(&self, features: &Features, usage: Usage) -> UsageKinds {
        let mut kinds = self.details.kinds;
        if !self.details.is_reported {
            kinds.audio_input = usage.input * features.surcharges.audio_input.into();
            kinds.audio_output = usage.output * features.surcharges.audio_output.into();
        }
        kinds
    }
}

/// A reply calls a tool by a shorter name than a request may, such as `web_search` for `web_search_preview`.
fn tool_fee(offer: Offer<'_>, name: &str, uses: u64) -> Option<NanoUsd> {
    let (name, units) = match offer.features.tools.iter().find(|tool| tool.name.contains(name)) {
        Some(tool) => (tool.name.as_str(), tool.units),
        // The client ran that shell itself.
        None if name == "shell" => return None,
        None => (name, 1),
    };
    Some(NanoUsd(offer.model.tool_price(name)?.0.saturating_mul(uses).saturating_mul(units)))
}

fn sum(amounts: impl Iterator<Item = NanoUsd>) -> NanoUsd {
    NanoUsd(amounts.fold(0, |sum, amount| sum.saturating_add(amount.0)))
}
