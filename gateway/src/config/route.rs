//! A route: which models it takes, and the targets that answer them.

use std::sync::Arc;

use orkas_shared::config::did_you_mean;
use wildmatch::WildMatch;

use super::Fault;
use super::file::RouteEntry;
use super::rollout::Baseline;
use crate::holdout::Holdout;
use crate::memory::Orchestrator;
use crate::rollout::{Canary, Shadow};
use orkas_gateway_core::context;
use orkas_gateway_core::failover::{BreakerSettings, RetrySettings, Timeouts};
use orkas_gateway_core::provider::{Provider, Target, TargetRole};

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
            parse_target(text, at, providers)
                .map_err(|cause| fault(&format!("targets[{at}]"), format!("route {:?} {cause}", entry.model)))
        };
        let summarizer = |text: &String| {
            let targets = parse_target(text, 0, providers)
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

fn parse_target(text: &str, position: usize, providers: &[Arc<Provider>]) -> Result<Vec<Target>, String> {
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
        |provider| Target { provider, model: model.map(str::to_owned), position, role: TargetRole::Serving };
    Ok(deployments.into_iter().cloned().map(target).collect())
}
