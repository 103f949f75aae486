//! Turns a file and flags into a checked, immutable snapshot.

mod file;
mod flags;
mod preset;
mod profile;
mod provider;
mod rollout;
mod route;
mod schema;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orkas_gateway_core::budget::Teams;
use orkas_gateway_core::catalogue::Catalogue;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::key::{Digest, Key, Keys, Terms};
use orkas_gateway_core::provider::{Credential, KeyMask, Provider};
use orkas_gateway_core::route::Route;
use orkas_gateway_core::settings::{FieldError, check_name};
use orkas_shared::config::{ConfigError, FileReader, Source, did_you_mean};

pub use flags::ServerFlags;
pub use profile::Profile;
pub use schema::schema;

use crate::state::redis_topology;
use file::{KeyEntry, RawConfig, RouteEntry};

const UPSTREAM: &str = "upstream";

/// Where a configuration comes from.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ConfigSource {
    /// A YAML configuration file
    #[arg(long, env = "ORKAS_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Send every route to this base URL, with the client's own key. It needs no file
    #[arg(long, env = "ORKAS_UPSTREAM", value_name = "URL")]
    pub upstream: Option<String>,
    /// With --upstream, compress with this built-in profile
    #[arg(long, env = "ORKAS_PROFILE", value_name = "NAME", ignore_case = true)]
    #[arg(requires = "upstream", conflicts_with = "config")]
    pub profile: Option<Profile>,
}

impl ConfigSource {
    pub fn load(&self) -> Result<Config, ConfigError> {
        self.load_with(&mut FileReader::default())
    }

    pub fn load_with(&self, files: &mut FileReader) -> Result<Config, ConfigError> {
        from_source(&self.source(files)?, self.upstream.as_deref(), files)
    }

    /// Reads the file or the profile. The source is empty if there is neither.
    fn source(&self, files: &mut FileReader) -> Result<Source, ConfigError> {
        let text = match &self.config {
            Some(path) => files.document(path)?,
            None => self.profile.map_or("", Profile::text).to_owned(),
        };
        let name = self.config.as_deref().unwrap_or(Path::new("orkas-gateway")).display().to_string();
        Source::parse(&name, &text)?.expand(|name| std::env::var(name).ok(), files)
    }
}

/// Loads the configuration for a command that needs only the gateway's state, and so no route.
pub fn without_serving(path: Option<&Path>) -> Result<Config, ConfigError> {
    let origin = ConfigSource { config: path.map(Path::to_owned), ..ConfigSource::default() };
    let source = origin.source(&mut FileReader::default())?;
    check(source.deserialize()?, Catalogue::built_in())
        .map_err(|FieldError { field, cause }| source.error_at(&field, cause))
}

pub fn from_source(
    source: &Source,
    upstream: Option<&str>,
    files: &mut FileReader,
) -> Result<Config, ConfigError> {
    let mut file: RawConfig = source.deserialize()?;
    if let Some(url) = upstream {
        send_everything_to(url, &mut file);
    }
    if file.routes.is_empty() {
        let cause = "there is no route; give --upstream URL, or --config FILE with `providers` and `routes`";
        return Err(source.error_at("", cause));
    }
    let catalogue = catalogue(source, file.prices.as_deref(), files)?;
    check(file, catalogue).map_err(|FieldError { field, cause }| match upstream {
        Some(_) if field.starts_with("providers.upstream.") => source.error_at("--upstream", cause),
        _ => source.error_at(&field, cause),
    })
}

/// Returns the built-in catalogue, with the price file over it. A relative path starts beside `source`.
fn catalogue(
    source: &Source,
    prices: Option<&Path>,
    files: &mut FileReader,
) -> Result<Catalogue, ConfigError> {
    let Some(path) = prices else { return Ok(Catalogue::built_in()) };
    let path = Path::new(source.file()).with_file_name("").join(path);
    let list = Source::parse(&path.display().to_string(), &files.document(&path)?)?;
    if list.tree().get("format").is_none() {
        return Err(
            list.error_at("", "it is not a price file, since it has no `format`; make one with refresh.py")
        );
    }
    Catalogue::built_in().with_list(list.deserialize()?).map_err(|cause| list.error_at("format", cause))
}

fn check(file: RawConfig, catalogue: Catalogue) -> Result<Config, FieldError> {
    file.server.check()?;
    file.state.check()?;
    redis_topology(&file.state)?;
    let teams = Teams::check(file.teams)?;
    let keys = check_keys(file.keys, &teams)?;
    let mut providers = Vec::new();
    for (name, entry) in &file.providers {
        providers.extend(provider::check(name, entry, &keys)?.into_iter().map(Arc::new));
    }
    let routes = file.routes.into_iter().enumerate().map(|(at, entry)| route::check(at, entry, &providers));
    let routes = routes.map(|route| route.map(Arc::new)).collect::<Result<Vec<_>, _>>()?;
    let mut key_mask = KeyMask::default();
    providers.iter().flat_map(|provider| provider.secrets()).for_each(|secret| key_mask.add(secret));
    Ok(Config {
        key_mask,
        default_providers: default_providers(file.default_provider.as_deref(), &providers, &routes)?,
        routes,
        keys,
        holds_provider_keys: providers
            .iter()
            .any(|it| matches!(it.credential, Credential::Configured { .. } | Credential::InHeaders)),
        shared_objects: file.shared_objects,
        teams,
        budgets: Arc::new(file.budgets),
        catalogue: catalogue.with(&file.models).into(),
        server: file.server,
        state: file.state,
    })
}

/// Returns the named provider, then those of the `*` route, then those of every route.
fn default_providers(
    named: Option<&str>,
    providers: &[Arc<Provider>],
    routes: &[Arc<Route>],
) -> Result<Vec<Arc<Provider>>, FieldError> {
    let find = |name: &str| {
        providers.iter().find(|it| it.name == name || it.id == name).ok_or_else(|| {
            let hint = did_you_mean(name, providers.iter().map(|provider| provider.id.as_str()));
            FieldError::new("default_provider", format!("{name:?} is not under `providers`{hint}"))
        })
    };
    let routes = routes.iter().filter(|route| route.name == "*").chain(routes);
    let routed = routes.flat_map(|route| &route.targets).map(|target| &target.provider);
    Ok(named.map(find).transpose()?.into_iter().chain(routed).cloned().collect())
}

fn send_everything_to(url: &str, file: &mut RawConfig) {
    file.default_provider = None;
    let provider = file.providers.entry(UPSTREAM.to_owned()).or_default();
    provider.base_url = Some(url.to_owned());
    provider.deployments.clear();
    provider.speaks_any_api = true;
    if file.routes.is_empty() {
        file.routes.push(RouteEntry { model: "*".to_owned(), ..RouteEntry::default() });
    }
    for route in &mut file.routes {
        route.targets = vec![UPSTREAM.to_owned()];
        route.shadow.take_if(|shadow| shadow.targets.is_some());
        route.canary.take_if(|canary| canary.targets.is_some());
    }
}

fn check_keys(entries: Vec<KeyEntry>, teams: &Teams) -> Result<Keys, FieldError> {
    let (mut keys, mut names) = (Keys::default(), HashSet::new());
    for (index, entry) in entries.into_iter().enumerate() {
        let KeyEntry { name, key, limits, budget, task_budget, team, models, expires, unmetered } = entry;
        let at = |field: &str| format!("keys[{index}].{field}");
        if let Some(team) = &team {
            teams.find(team).map_err(|cause| FieldError::new(at("team"), cause))?;
        }
        check_name(&at("name"), &name)?;
        if !names.insert(name.clone()) {
            return Err(FieldError::new(at("name"), format!("two keys are named {name:?}")));
        }
        if key.expose().is_empty() {
            return Err(FieldError::new(at("key"), "is empty"));
        }
        let terms = Terms { limits, budget, task_budget, team, models, expires, unmetered };
        if let Some(other) = keys.insert(Digest::of(key.expose()), Key::new(name, terms)) {
            return Err(FieldError::new(at("key"), format!("is the same as the key of {:?}", other.name)));
        }
    }
    Ok(keys)
}

#[cfg(test)]
mod tests;
