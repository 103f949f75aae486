//! Turns a file and flags into a checked, immutable snapshot.

mod file;
mod keys;
mod preset;
mod profile;
mod provider;
mod rollout;
mod route;
mod schema;
mod server;
mod terms;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use orkas_shared::config::{ConfigError, FileReader, Source, did_you_mean};

pub use keys::{ANONYMOUS, Caller, Key, Keys};
pub use profile::Profile;
pub use route::Route;
pub use schema::schema;
pub use server::{ServerFlags, ServerSettings, TlsFiles};
pub use terms::{Models, Moment, Terms};

use crate::quota::{self, Teams};
use file::{File, RouteEntry};
use orkas_gateway_core::catalogue::Catalogue;
use orkas_gateway_core::provider::{Api, Credential, Provider};

const UPSTREAM: &str = "upstream";

/// Where a configuration comes from.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Origin {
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

impl Origin {
    /// The file or the profile. It is empty if there is neither.
    fn source(&self, files: &mut FileReader) -> Result<Source, ConfigError> {
        let text = match &self.config {
            Some(path) => files.document(path)?,
            None => self.profile.map_or("", Profile::text).to_owned(),
        };
        let name = self.config.as_deref().unwrap_or(Path::new("orkas-gateway")).display().to_string();
        Source::parse(&name, &text)?.expand(|name| std::env::var(name).ok(), files)
    }
}

pub struct Config {
    pub routes: Vec<Arc<Route>>,
    /// Those that may take a call which names no model, the first choice first.
    default_providers: Vec<Arc<Provider>>,
    pub keys: Keys,
    pub holds_provider_keys: bool,
    pub teams: Teams,
    pub budgets: Arc<quota::Settings>,
    pub catalogue: Catalogue,
    pub server: ServerSettings,
    pub state: crate::state::Settings,
}

/// A key of the file, and what is wrong with it.
type Fault = (String, String);

impl Config {
    pub fn load(origin: &Origin) -> Result<Self, ConfigError> {
        Self::load_with(origin, &mut FileReader::default())
    }

    pub fn load_with(origin: &Origin, files: &mut FileReader) -> Result<Self, ConfigError> {
        Self::from_source(&origin.source(files)?, origin.upstream.as_deref())
    }

    /// For a command that needs only the gateway's state, which it can find without a file.
    pub fn without_serving(path: Option<&Path>) -> Result<Self, ConfigError> {
        let origin = Origin { config: path.map(Path::to_owned), ..Origin::default() };
        let source = origin.source(&mut FileReader::default())?;
        Self::check(source.deserialize()?).map_err(|(key, cause)| source.error_at(&key, cause))
    }

    pub fn from_source(source: &Source, upstream: Option<&str>) -> Result<Self, ConfigError> {
        let mut file: File = source.deserialize()?;
        if let Some(url) = upstream {
            send_everything_to(url, &mut file);
        }
        if file.routes.is_empty() {
            let cause =
                "there is no route; give --upstream URL, or --config FILE with `providers` and `routes`";
            return Err(source.error_at("", cause));
        }
        Self::check(file).map_err(|(key, cause)| match upstream {
            Some(_) if key.starts_with("providers.upstream.") => source.error_at("--upstream", cause),
            _ => source.error_at(&key, cause),
        })
    }

    fn check(file: File) -> Result<Self, Fault> {
        file.server.check()?;
        file.state.check()?;
        let teams = Teams::check(file.teams)?;
        for (at, team) in file.keys.iter().enumerate().filter_map(|(at, key)| Some((at, key.team.as_ref()?)))
        {
            teams.find(team).map_err(|cause| (format!("keys[{at}].team"), cause))?;
        }
        let keys = Keys::check(file.keys)?;
        let mut providers = Vec::new();
        for (name, entry) in &file.providers {
            providers.extend(provider::check(name, entry, &keys)?.into_iter().map(Arc::new));
        }
        let routes =
            file.routes.into_iter().enumerate().map(|(at, entry)| Route::check(at, entry, &providers));
        let routes = routes.map(|route| route.map(Arc::new)).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            default_providers: default_providers(file.default_provider.as_deref(), &providers, &routes)?,
            routes,
            keys,
            holds_provider_keys: providers
                .iter()
                .any(|it| matches!(it.credential, Credential::Configured { .. } | Credential::InHeaders)),
            teams,
            budgets: Arc::new(file.budgets),
            catalogue: Catalogue::built_in().with(&file.models),
            server: file.server,
            state: file.state,
        })
    }

    pub fn default_provider(&self, api: Api) -> Option<&Arc<Provider>> {
        self.default_providers.iter().find(|provider| provider.api_for(api) == api)
    }

    pub fn route(&self, model: &str) -> Option<&Arc<Route>> {
        self.routes.iter().find(|route| route.matches(model))
    }
}

/// The one that is named, then those of the `*` route, then those of every route.
fn default_providers(
    named: Option<&str>,
    providers: &[Arc<Provider>],
    routes: &[Arc<Route>],
) -> Result<Vec<Arc<Provider>>, Fault> {
    let find = |name: &str| {
        providers.iter().find(|it| it.name == name || it.id == name).ok_or_else(|| {
            let hint = did_you_mean(name, providers.iter().map(|provider| provider.id.as_str()));
            ("default_provider".to_owned(), format!("{name:?} is not under `providers`{hint}"))
        })
    };
    let routes = routes.iter().filter(|route| route.name == "*").chain(routes);
    let routed = routes.flat_map(|route| &route.targets).map(|target| &target.provider);
    Ok(named.map(find).transpose()?.into_iter().chain(routed).cloned().collect())
}

fn send_everything_to(url: &str, file: &mut File) {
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

/// Names appear in headers, logs and metric labels.
pub(crate) fn check_name(key: String, name: &str) -> Result<(), Fault> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.@".contains(letter);
    if (1..=64).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err((key, format!("the name {name:?} must be 1 to 64 letters, digits or any of - _ . @")))
}

#[cfg(test)]
mod tests;
