//! What the gateway knows about a model from its name.

mod accepts;
mod counting;
mod family;
mod image;
mod names;
mod price;
mod service_tier;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use accepts::AcceptsOverride;
pub use accepts::{Accepts, ReasoningEffort, Thinking};
pub use counting::{Counting, ToolPrompt};
use family::Family;
pub use image::ImageTokens;
use orkas_shared::tokens::{Encoding, Tokens};
pub use price::{LongContextPrice, NanoUsd, Price, Surcharges};
use schemars::JsonSchema;
use serde::Deserialize;
pub use service_tier::ServiceTier;
use service_tier::TierPrices;

/// The format of a price file that this release reads.
const PRICE_LIST_FORMAT: u32 = 1;
/// The name in [`ToolPrices`] of a fee that every call pays, as on a model that always searches.
const REQUEST_FEE: &str = "request";

/// The dollars that one use of each hosted tool costs, by the tool's type without its date.
pub type ToolPrices = BTreeMap<String, NanoUsd>;

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The most input tokens that it accepts.
    pub window: Option<Tokens>,
    pub max_output: Option<Tokens>,
    pub counting: Counting,
    pub accepts: Accepts,
    pub price: Option<Price>,
    pub service_tiers: Option<Arc<TierPrices>>,
    pub tool_prices: Option<Arc<ToolPrices>>,
    pub request_fee: Option<NanoUsd>,
}

impl Model {
    fn set_accepts(&mut self, accepts: Accepts) {
        self.accepts = accepts;
        self.counting.binds_thinking = accepts.binds_thinking;
    }

    fn add_tool_prices(&mut self, prices: &ToolPrices) {
        if !prices.is_empty() {
            Arc::make_mut(self.tool_prices.get_or_insert_default()).extend(prices.clone());
            self.request_fee = prices.get(REQUEST_FEE).copied().or(self.request_fee);
        }
    }

    pub fn tool_price(&self, tool: &str) -> Option<NanoUsd> {
        self.tool_prices.as_ref()?.get(tool).copied()
    }

    pub fn price_at(&self, tier: ServiceTier) -> Option<&Price> {
        match tier {
            ServiceTier::Standard => self.price.as_ref(),
            _ => {
                let listed = self.service_tiers.as_ref().and_then(|tiers| tiers.at(tier));
                listed.or_else(|| self.price.as_ref().filter(|price| price.is_free()))
            }
        }
    }
}

/// The `models:` section of the configuration.
pub type Overrides = BTreeMap<String, ModelOverride>;

/// What a price list or the configuration says about one model. A field left out keeps its value.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelOverride {
    window: Option<NonZeroU64>,
    max_output: Option<NonZeroU64>,
    tokenizer: Option<Encoding>,
    #[serde(default)]
    accepts: AcceptsOverride,
    price: Option<Price>,
    service_tiers: Option<TierPrices>,
    /// Dollars for one use of each hosted tool.
    #[serde(default)]
    tool_prices: ToolPrices,
}

impl ModelOverride {
    fn over(&self, known: &Model) -> Model {
        let tokens = |limit: Option<NonZeroU64>| limit.map(|limit| Tokens(limit.get()));
        let counted_with = |encoding| Counting { encoding, exact: true, ..known.counting };
        // The built-in tiers belong to the built-in price, so another price drops them.
        let known_tiers = known.service_tiers.clone().filter(|_| self.price.is_none());
        let own_tiers = self.service_tiers.as_ref().map(|own| Arc::new(own.over(known_tiers.as_deref())));
        let mut model = Model {
            window: tokens(self.window).or(known.window),
            max_output: tokens(self.max_output).or(known.max_output),
            counting: self.tokenizer.map_or(known.counting, counted_with),
            price: self.price.as_ref().or(known.price.as_ref()).cloned(),
            service_tiers: own_tiers.or(known_tiers),
            ..known.clone()
        };
        model.add_tool_prices(&self.tool_prices);
        model.set_accepts(self.accepts.over(known.accepts));
        model
    }
}

/// A price file, as `refresh.py` writes it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PriceList {
    format: u32,
    source: String,
    read_on: String,
    models: Overrides,
}

#[derive(Clone, Default)]
pub struct Catalogue {
    /// The keys are in lower case.
    listed: foldhash::HashMap<String, Model>,
    families: Family,
    provenance: String,
}

impl Catalogue {
    pub fn built_in() -> Self {
        let list = serde_json::from_str(include_str!("models.json")).expect("a test reads it");
        Self { families: Family::root(), ..Self::default() }.with_list(list).expect("a test reads it")
    }

    /// Replaces the entries of the models that `list` has.
    pub fn with_list(mut self, list: PriceList) -> Result<Self, String> {
        if list.format != PRICE_LIST_FORMAT {
            return Err(format!("it is {}, and this release reads format {PRICE_LIST_FORMAT}", list.format));
        }
        self.provenance = format!("{}, read on {}", list.source, list.read_on);
        for (name, stated) in list.models {
            let name = name.to_ascii_lowercase();
            let model = stated.over(self.families.find(&name));
            // A fine-tuned model has its base's limits, but not its price.
            let fine_tuned = Model { price: None, service_tiers: None, ..model.clone() };
            self.listed.entry(format!("ft:{name}")).or_insert(fine_tuned);
            self.listed.insert(name, model);
        }
        Ok(self)
    }

    pub fn with(mut self, overrides: &Overrides) -> Self {
        // Shorter names first, so that `azure/gpt-5` builds on what is said of `gpt-5`.
        let mut overrides: Vec<_> = overrides.iter().collect();
        overrides.sort_by_key(|(name, _)| name.len());
        for (name, stated) in overrides {
            self.listed.insert(name.to_ascii_lowercase(), stated.over(self.find(name)));
        }
        self
    }

    /// Where the newest limits and prices come from, and when they were read.
    pub fn provenance(&self) -> &str {
        &self.provenance
    }

    /// `name` is a model or a `provider/model` target. The most specific entry wins.
    pub fn find(&self, name: &str) -> &Model {
        let has_capitals = name.bytes().any(|byte| byte.is_ascii_uppercase());
        let name = if has_capitals { Cow::Owned(name.to_ascii_lowercase()) } else { Cow::Borrowed(name) };
        let listed = names::unqualified(&name).find_map(|name| self.entry(name));
        listed.unwrap_or_else(|| self.families.find(&name))
    }

    /// Works like `find`, for a `provider/model` whose vendor's models may be listed under `prefix`.
    pub fn find_hosted(&self, target: &str, prefix: Option<&str>) -> &Model {
        let hosted = prefix.and_then(|prefix| {
            let target = target.to_ascii_lowercase();
            self.entry(&target).or_else(|| self.entry(&[prefix, "/", target.split_once('/')?.1].concat()))
        });
        hosted.unwrap_or_else(|| self.find(target))
    }

    fn entry(&self, name: &str) -> Option<&Model> {
        let base = names::without_owner(name);
        let get = |name| self.listed.get(name);
        get(name).or_else(|| get(base)).or_else(|| get(names::without_date(base)?))
    }
}

#[cfg(test)]
mod tests;
