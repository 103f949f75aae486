//! Makes a route's `shadow:` and `canary:` into candidate routes.

use std::sync::Arc;

use orkas_gateway_core::context;
use orkas_gateway_core::key::Key;
use orkas_gateway_core::provider::{Provider, Target, TargetRole};
use orkas_gateway_core::route::{Canary, CanarySettings, RolloutId, Route, Shadow, ShadowSettings};
use orkas_gateway_core::settings::FieldError;

use super::file::RouteEntry;

/// The route that a rollout is written under.
pub(super) struct Baseline<'a> {
    pub index: usize,
    pub entry: &'a RouteEntry,
    pub providers: &'a [Arc<Provider>],
}

impl Baseline<'_> {
    pub fn shadow(&self, settings: &ShadowSettings) -> Result<Box<Shadow>, FieldError> {
        settings.check().map_err(|error| error.within(&self.section("shadow")))?;
        let (id, mut candidate) = self.candidate("shadow", &settings.targets, &settings.context)?;
        // No client's key has a colon in its name.
        candidate.name = format!("shadow:{}", self.entry.model);
        let summarizer = candidate.summarizer.as_mut().and_then(Arc::get_mut).map(|route| {
            route.name.clone_from(&candidate.name);
            &mut route.targets
        });
        for target in candidate.targets.iter_mut().chain(summarizer.into_iter().flatten()) {
            target.role = TargetRole::Shadow;
        }
        let key = Key { name: candidate.name.clone(), budget: settings.budget.clone(), ..Key::default() };
        let (share, concurrent) = (settings.share, settings.concurrent.get() as usize);
        Ok(Box::new(Shadow { id, candidate: candidate.into(), share, concurrent, key: key.into() }))
    }

    /// A candidate with targets of its own falls back to the route's.
    pub fn canary(&self, settings: &CanarySettings, serving: &[Target]) -> Result<Box<Canary>, FieldError> {
        settings.check().map_err(|error| error.within(&self.section("canary")))?;
        let (id, mut candidate) = self.candidate("canary", &settings.targets, &settings.context)?;
        if let Some(written) = &settings.targets {
            let own = &mut candidate.targets;
            let is_own = |target: &Target| {
                own.iter().any(|own| own.provider.id == target.provider.id && own.model == target.model)
            };
            let standby = |it: &Target| Target {
                position: it.position + written.len(),
                role: TargetRole::Standby,
                ..it.clone()
            };
            let standbys: Vec<_> = serving.iter().filter(|target| !is_own(target)).map(standby).collect();
            own.iter_mut().for_each(|target| target.role = TargetRole::Canary);
            own.extend(standbys);
        }
        Ok(Box::new(Canary { id, candidate: candidate.into(), settings: settings.clone() }))
    }

    fn candidate(
        &self,
        kind: &str,
        targets: &Option<Vec<String>>,
        context: &Option<context::ContextSettings>,
    ) -> Result<(RolloutId, Route), FieldError> {
        let (Self { index, entry, providers }, section) = (self, self.section(kind));
        if targets.is_none() && context.is_none() {
            let cause = format!("a {kind} needs `targets`, `context` or both");
            return Err(FieldError::new(section, cause));
        }
        let candidate = RouteEntry {
            targets: targets.as_ref().unwrap_or(&entry.targets).clone(),
            context: context.as_ref().or(entry.context.as_ref()).cloned(),
            shadow: None,
            canary: None,
            ..RouteEntry::clone(entry)
        };
        let route = super::route::check(*index, candidate, providers).map_err(|error| FieldError {
            field: error.field.replacen(&format!("routes[{index}]"), &section, 1),
            ..error
        })?;
        Ok((
            RolloutId::of(kind, &entry.model, targets.as_deref().unwrap_or_default(), context.as_ref()),
            route,
        ))
    }

    fn section(&self, kind: &str) -> String {
        format!("routes[{}].{kind}", self.index)
    }
}
