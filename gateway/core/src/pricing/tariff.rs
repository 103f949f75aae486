//! The cost of a call whose token counts alone do not give it.

use std::collections::BTreeMap;
use std::sync::Arc;

use orkas_shared::tokens::Tokens;

use super::{Features, InnerModel, Offer};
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
    pub runs: Vec<ModelRun>,
    /// The model that answered.
    pub model: String,
}

/// One of several runs of a model within a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelRun {
    /// It may be empty for the request's own model.
    pub model: String,
    pub is_advisor: bool,
    pub usage: Usage,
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

    pub fn features(&self) -> &Features {
        self.features.as_deref().unwrap_or(Features::NONE)
    }

    pub fn offer<'a>(&'a self, label: &'a str, model: &'a Model) -> Offer<'a> {
        Offer { catalogue: &self.catalogue, label, prefix: self.prefix, model, features: self.features() }
    }

    /// Returns `None` if `model` has no price.
    pub fn cost(&self, label: &str, model: &Model, tier: ServiceTier, usage: Usage) -> Option<NanoUsd> {
        let (offer, details) = (self.offer(label, model), &self.details);
        let own = model.price_at(tier).or(model.price.as_ref())?;
        if usage.total() == Tokens::ZERO {
            return Some(NanoUsd(0));
        }
        let has_fallbacks = offer.features.models.iter().any(InnerModel::is_fallback);
        // Unless another model can have answered, the name in the reply is not trusted over the configuration's.
        let price_of = |name: &str, is_advisor: bool| {
            let other = (!name.is_empty() && (is_advisor || has_fallbacks)).then(|| offer.sibling(name).1);
            let tier = if is_advisor { ServiceTier::Standard } else { tier };
            other.and_then(|other| other.price_at(tier).or(other.price.as_ref())).unwrap_or(own)
        };
        let runs = details.runs.iter().map(|run| price_of(&run.model, run.is_advisor).cost(run.usage));
        let rest = details.runs.iter().fold(usage, |rest, run| rest - run.usage);
        let rest = price_of(&details.model, false).cost_by_kind(rest, self.kinds(offer.features, rest));
        let fees = details.tool_uses.iter().filter_map(|(name, uses)| tool_fee(offer, name, *uses));
        Some(sum(runs.chain([rest]).chain(fees).chain(model.request_fee)))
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
