//! The speeds that providers sell one model at, each at a price of its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Price;

/// The tiers are in order of price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServiceTier {
    Flex,
    #[default]
    Standard,
    Priority,
    Ultrafast,
}

impl ServiceTier {
    /// `None` for a word that leaves the choice to the provider, such as `auto`.
    pub fn named(word: &str) -> Option<Self> {
        match word {
            "default" | "standard" => Some(Self::Standard),
            "flex" => Some(Self::Flex),
            "priority" | "fast" => Some(Self::Priority),
            "ultrafast" => Some(Self::Ultrafast),
            _ => None,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Flex => "flex",
            Self::Priority => "priority",
            Self::Ultrafast => "ultrafast",
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TierPrices {
    flex: Option<Price>,
    priority: Option<Price>,
    ultrafast: Option<Price>,
}

impl TierPrices {
    pub fn at(&self, tier: ServiceTier) -> Option<&Price> {
        match tier {
            ServiceTier::Standard => None,
            ServiceTier::Flex => self.flex.as_ref(),
            ServiceTier::Priority => self.priority.as_ref(),
            ServiceTier::Ultrafast => self.ultrafast.as_ref(),
        }
    }

    pub fn over(&self, known: Option<&Self>) -> Self {
        let price = |tier| self.at(tier).or_else(|| known?.at(tier)).cloned();
        Self {
            flex: price(ServiceTier::Flex),
            priority: price(ServiceTier::Priority),
            ultrafast: price(ServiceTier::Ultrafast),
        }
    }
}
