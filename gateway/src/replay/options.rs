//! Chooses the settings and the model's facts that a call is replayed with.

use std::error::Error;

use orkas_gateway_core::catalogue::{Catalogue, Model};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::context::{Bounds, ContextSettings};
use orkas_shared::tokens::Tokens;

use super::logs::LoggedConversation;
use crate::loader::{ConfigSource, Profile};

/// The budget of a route that sets none.
const DEFAULT_BUDGET: Tokens = Tokens(12_000);

pub struct ReplayOptions {
    config: Option<Config>,
    budget: Option<Tokens>,
    /// The name and settings of the profile for request bodies, and of the one for coding agents' logs.
    profiles: Option<[(&'static str, ContextSettings); 2]>,
    catalogue: Catalogue,
}

pub struct CallSettings<'p> {
    pub settings: ContextSettings,
    pub bounds: Bounds,
    pub model: &'p Model,
    /// Where the settings came from, for the report.
    pub source: String,
}

impl ReplayOptions {
    pub fn new(
        config: Option<Config>,
        profile: Option<Profile>,
        budget: Option<Tokens>,
    ) -> Result<Self, Box<dyn Error>> {
        let load = |profile: Profile| {
            let config = ConfigSource { profile: Some(profile), ..ConfigSource::default() }.load()?;
            Ok::<_, Box<dyn Error>>((profile.name(), config.routes[0].context.clone()))
        };
        let profiles = match profile {
            Some(named) => Some([load(named)?, load(named)?]),
            None if config.is_none() && budget.is_none() => {
                Some([load(Profile::Default)?, load(Profile::Coding)?])
            }
            None => None,
        };
        Ok(Self { config, budget, profiles, catalogue: Catalogue::built_in() })
    }

    /// A model takes the route that it matches, or else the first.
    pub fn applied(&self, log: &LoggedConversation, model: Option<&str>) -> CallSettings<'_> {
        let name = model.unwrap_or_default();
        let route = self.config.as_ref().and_then(|config| config.route(name).or(config.routes.first()));
        let (source, settings) = match (&self.profiles, route) {
            (Some(profiles), _) => {
                let (name, settings) = &profiles[usize::from(log.is_client_log)];
                (format!("the {name} profile"), settings.clone())
            }
            (None, Some(route)) => (format!("the route {:?}", route.name), route.context.clone()),
            (None, None) => ("the default settings".to_owned(), ContextSettings::default()),
        };
        let model = match self.config.as_ref().zip(route.map(|route| &route.targets[0])) {
            Some((config, target)) => {
                config.catalogue.find_hosted(&target.label(name), target.provider.catalogue_prefix)
            }
            None => self.catalogue.find(name),
        };
        let budget = self.budget.or(settings.budget).unwrap_or(DEFAULT_BUDGET);
        let source = format!("{source}, at a budget of {budget} tokens");
        CallSettings { bounds: settings.bounds(Some(budget), model.window), settings, model, source }
    }
}
