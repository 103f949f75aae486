//! Checks an entry of `routes`.

use std::sync::Arc;

use orkas_gateway_core::context;
use orkas_gateway_core::failover::RetrySettings;
use orkas_gateway_core::provider::{Provider, Target, TargetRole};
use orkas_gateway_core::route::{Holdout, Orchestrator, Route};
use orkas_gateway_core::settings::FieldError;
use orkas_shared::config::did_you_mean;
use wildmatch::WildMatch;

use super::file::RouteEntry;
use super::rollout::Baseline;

pub(super) fn check(
    index: usize,
    entry: RouteEntry,
    providers: &[Arc<Provider>],
) -> Result<Route, FieldError> {
    let invalid = |field: &str, cause: String| FieldError::new(format!("routes[{index}].{field}"), cause);
    if entry.targets.is_empty() {
        return Err(invalid("targets", format!("route {:?} has no target", entry.model)));
    }
    let context = entry.context.clone().unwrap_or_default();
    context.check().map_err(|cause| invalid("context", cause))?;
    entry.timeouts.check().map_err(|cause| invalid("timeouts", cause))?;
    let target = |(at, text): (usize, &String)| {
        parse_target(text, at, providers)
            .map_err(|cause| invalid(&format!("targets[{at}]"), format!("route {:?} {cause}", entry.model)))
    };
    let summarizer = |text: &String| {
        let targets = parse_target(text, 0, providers)
            .map_err(|cause| invalid("context.summarizer", format!("route {:?} {cause}", entry.model)))?;
        Ok::<_, FieldError>(Arc::new(Route {
            name: entry.model.clone(),
            targets,
            context: context::ContextSettings::default(),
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
    let memory = memory.map_err(|error| error.within(&format!("routes[{index}].memory")))?;
    let baseline = Baseline { index, entry: &entry, providers };
    Ok(Route {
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
