//! `orkas-gateway check`: finds what `serve` would refuse, without opening ports or state.

use std::error::Error;

use orkas_gateway_core::provider::{Credential, TargetRole};
use orkas_gateway_core::route::Route;
use orkas_shared::telemetry;

use super::serve::ServeFlags;
use super::state::print;
use crate::server::{self, ConfigFile};

pub fn run(flags: ServeFlags) -> Result<(), Box<dyn Error>> {
    let (_, config) = ConfigFile::open(flags.origin, flags.server)?;
    server::check(&config.server)?;
    telemetry::check_variables()?;
    let mut text = format!("The configuration is valid. Keys: {}. Routes:\n", config.keys.len());
    for (index, route) in config.routes.iter().enumerate() {
        let name = &route.name;
        let is_hidden = config.routes[..index].iter().any(|earlier| hides(earlier, route));
        let note = if is_hidden { " (never used: an earlier route takes its calls)" } else { "" };
        text += &format!("  {name} -> {}{note}\n", targets(route, name));
        if let Some(shadow) = &route.shadow {
            let mut providers = shadow.candidate.targets.iter().map(|target| &target.provider);
            let is_keyless = providers.any(|it| matches!(it.credential, Credential::Clients));
            let note = if is_keyless { " (no `api_key`, and a copy never has the client's)" } else { "" };
            text += &format!("    shadow -> {}{note}\n", targets(&shadow.candidate, name));
        }
        if let Some(canary) = &route.canary {
            text += &format!("    canary -> {}\n", targets(&canary.candidate, name));
        }
    }
    text += &format!("Prices come from {}.\n", config.catalogue.provenance());
    Ok(print(&text)?)
}

fn hides(earlier: &Route, route: &Route) -> bool {
    earlier.name == "*" || earlier.name == route.name || (!route.is_glob() && earlier.matches(&route.name))
}

fn targets(route: &Route, model: &str) -> String {
    let own = route.targets.iter().filter(|target| target.role != TargetRole::Standby);
    let mut labels: Vec<_> = own.map(|target| target.label(model)).collect();
    labels.dedup();
    labels.join(", ")
}
