//! The checked, immutable snapshot of the configuration. A reload replaces it whole.

mod server;
mod shared_objects;
mod state;

use std::sync::Arc;

pub use server::{ServerSettings, TlsFiles};
pub use shared_objects::SharedObjects;
pub use state::{Sentinel, StateSettings};

use crate::budget::{self, Teams};
use crate::catalogue::Catalogue;
use crate::key::Keys;
use crate::protocol::references::is_fine_tuned;
use crate::provider::{Api, KeyMask, Provider};
use crate::route::Route;

pub struct Config {
    pub routes: Vec<Arc<Route>>,
    /// The providers that may take a call which names no model, in order of preference.
    pub default_providers: Vec<Arc<Provider>>,
    pub keys: Keys,
    pub holds_provider_keys: bool,
    pub key_mask: KeyMask,
    pub shared_objects: SharedObjects,
    pub teams: Teams,
    pub budgets: Arc<budget::Settings>,
    pub catalogue: Arc<Catalogue>,
    pub server: ServerSettings,
    pub state: StateSettings,
}

impl Config {
    pub fn default_provider(&self, api: Api) -> Option<&Arc<Provider>> {
        self.default_providers.iter().find(|provider| provider.api_for(api) == api)
    }

    /// Whether every key may use this object, whoever owns it. A route with a model's own name shares that model.
    pub fn shares_by_name(&self, id: &str) -> bool {
        self.shared_objects.lists(id)
            || (is_fine_tuned(id) && self.routes.iter().any(|route| route.name == id))
    }

    pub fn route(&self, model: &str) -> Option<&Arc<Route>> {
        self.routes.iter().find(|route| route.matches(model))
    }
}
