//! A route: which models it takes, and the targets that answer them.

use std::sync::Arc;

use http::Uri;
use orkas_shared::config::did_you_mean;
use wildmatch::WildMatch;

use super::file::RouteEntry;
use super::rollout::Baseline;
use super::{Fault, Provider};
use crate::context;
use crate::holdout::Holdout;
use crate::memory::Orchestrator;
use crate::refusal::Refusal;
use crate::rollout::{Canary, Shadow};
use crate::upstream::{BreakerSettings, RetrySettings, Timeouts};

#[derive(Debug)]
pub struct Route {
    /// The name or glob as it was written.
    pub name: String,
    /// Never empty. A provider's deployments stand side by side, as a target each.
    pub targets: Vec<Target>,
    /// The defaults if the route has no `context`. They then apply only to a call that asks for a budget.
    pub context: context::Settings,
    pub has_context: bool,
    /// The route that `context.summarizer` is called on.
    pub summarizer: Option<Arc<Route>>,
    pub holdout: Option<Holdout>,
    pub retry: RetrySettings,
    pub breaker: BreakerSettings,
    pub timeouts: Timeouts,
    pub shadow: Option<Box<Shadow>>,
    pub canary: Option<Box<Canary>>,
    pub memory: Option<Arc<Orchestrator>>,
    pattern: WildMatch,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub provider: Arc<Provider>,
    /// `None` keeps the client's model name.
    pub model: Option<String>,
    /// Its position in the route as written, which a provider's deployments share.
    pub place: usize,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Serving,
    Shadow,
    Canary,
    /// One of the route's own targets, behind a canary's.
    Standby,
}

impl Route {
    pub(super) fn check(index: usize, entry: RouteEntry, providers: &[Arc<Provider>]) -> Result<Self, Fault> {
        let fault = |field: &str, cause: String| (format!("routes[{index}].{field}"), cause);
        if entry.targets.is_empty() {
            return Err(fault("targets", format!("route {:?} has no target", entry.model)));
        }
        let context = entry.context.clone().unwrap_or_default();
        context.check().map_err(|cause| fault("context", cause))?;
        entry.timeouts.check().map_err(|cause| fault("timeouts", cause))?;
        let target = |(at, text): (usize, &String)| {
            Target::parse(text, at, providers)
                .map_err(|cause| fault(&format!("targets[{at}]"), format!("route {:?} {cause}", entry.model)))
        };
        let summarizer = |text: &String| {
            let targets = Target::parse(text, 0, providers)
                .map_err(|cause| fault("context.summarizer", format!("route {:?} {cause}", entry.model)))?;
            Ok::<_, Fault>(Arc::new(Self {
                name: entry.model.clone(),
                targets,
                context: context::Settings::default(),
                has_context: false,
                summarizer: None,
                holdout: None,
                // A request is waiting, and the extractive summary is ready at once.
                retry: RetrySettings { max: 0, ..entry.retry },
                breaker: entry.breaker,
                timeouts: entry.timeouts,
                shadow: None,
                canary: None,
                memory: None,
                pattern: WildMatch::default(),
            }))
        };
        let targets = entry.targets.iter().enumerate().map(target).collect::<Result<Vec<_>, _>>()?.concat();
        let memory = entry.memory.as_ref().map(Orchestrator::new).transpose();
        let memory = memory.map_err(|(field, cause)| fault(&format!("memory.{field}"), cause.to_owned()))?;
        let baseline = Baseline { index, entry: &entry, providers };
        Ok(Self {
            summarizer: context.summarizer.as_ref().map(summarizer).transpose()?,
            holdout: Holdout::of(&entry.model, &entry.targets, &context),
            shadow: entry.shadow.as_ref().map(|settings| baseline.shadow(settings)).transpose()?,
            canary: entry.canary.as_ref().map(|settings| baseline.canary(settings, &targets)).transpose()?,
            targets,
            memory: memory.map(Arc::new),
            pattern: WildMatch::new(&entry.model),
            name: entry.model,
            has_context: entry.context.is_some(),
            context,
            retry: entry.retry,
            breaker: entry.breaker,
            timeouts: entry.timeouts,
        })
    }

    pub fn matches(&self, model: &str) -> bool {
        self.pattern.matches(model)
    }

    pub fn is_glob(&self) -> bool {
        self.name.contains(['*', '?'])
    }
}

impl Target {
    fn parse(text: &str, place: usize, providers: &[Arc<Provider>]) -> Result<Vec<Self>, String> {
        let (name, model) = text.split_once('/').map_or((text, None), |(name, model)| (name, Some(model)));
        let deployments: Vec<_> = providers.iter().filter(|it| it.name == name || it.id == name).collect();
        if deployments.is_empty() {
            let hint = did_you_mean(name, providers.iter().map(|provider| provider.name.as_str()));
            return Err(format!("names provider {name:?}, which is not under `providers`{hint}"));
        }
        if model.is_some_and(|model| model.is_empty() || model.contains(char::is_control)) {
            return Err(format!("names no model after \"{name}/\""));
        }
        let target =
            |provider| Self { provider, model: model.map(str::to_owned), place, role: Role::Serving };
        Ok(deployments.into_iter().cloned().map(target).collect())
    }

    /// Where a client's call to `path` for the model `asked` goes.
    pub fn url(&self, asked: &str, path: &str, query: Option<&str>) -> Result<Uri, Refusal> {
        self.provider.address.url(Some(self.model(asked)), path, query)
    }

    /// The model that a client who asked for `asked` gets here.
    pub fn model<'a>(&'a self, asked: &'a str) -> &'a str {
        self.model.as_deref().unwrap_or(asked)
    }

    /// `provider/model`.
    pub fn label(&self, asked: &str) -> String {
        [&self.provider.name, "/", self.model(asked)].concat()
    }
}
