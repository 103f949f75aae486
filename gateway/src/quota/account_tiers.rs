//! The service tier that each provider's account serves calls at without being asked, once a reply has shown it.

use std::collections::BTreeMap;

use arc_swap::ArcSwap;
use orkas_gateway_core::catalogue::ServiceTier;

/// The keys are providers' names, so the configuration bounds their number.
#[derive(Default)]
pub struct AccountTiers(ArcSwap<BTreeMap<String, ServiceTier>>);

impl AccountTiers {
    pub fn of(&self, provider: &str) -> ServiceTier {
        self.0.load().get(provider).copied().unwrap_or_default()
    }

    /// Notes that `target` served a call at `tier`, which is dearer than the call asked for.
    pub fn learn(&self, target: &str, tier: ServiceTier) {
        let provider = target.split('/').next().unwrap_or(target);
        if tier > self.of(provider) {
            self.0.rcu(|known| {
                let mut tiers = BTreeMap::clone(known);
                tiers.insert(provider.to_owned(), tier);
                tiers
            });
        }
    }
}
