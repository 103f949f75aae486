//! A route: the models that it matches, the targets that answer them, and its policies.

mod memory;
mod rollout;
mod rollout_settings;

use std::sync::Arc;

use wildmatch::WildMatch;

pub use memory::{MemorySettings, Orchestrator};
pub use rollout::{Canary, RolloutId, Shadow};
pub use rollout_settings::{CanarySettings, ShadowSettings};

use crate::context;
use crate::failover::{BreakerSettings, RetrySettings, Timeouts};
use crate::provider::Target;

#[derive(Debug)]
pub struct Route {
    /// The name or glob as it was written.
    pub name: String,
    /// This is never empty. Each deployment of a provider is a target of its own.
    pub targets: Vec<Target>,
    /// These are the defaults if the route has no `context`. They then apply only to a call that asks for a budget.
    pub context: context::ContextSettings,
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
    pub pattern: WildMatch,
}

impl Route {
    pub fn matches(&self, model: &str) -> bool {
        self.pattern.matches(model)
    }

    pub fn is_glob(&self) -> bool {
        self.name.contains(['*', '?'])
    }
}

/// A route's `context.holdout`.
#[derive(Debug)]
pub struct Holdout {
    /// Identifies the route, its targets and its settings, so a change to any starts a new comparison.
    pub id: RolloutId,
    pub share: f64,
    /// What a held-out conversation gets: compression only at the hard cap or the model's window.
    pub context: context::ContextSettings,
}

impl Holdout {
    pub fn of(route: &str, targets: &[String], context: &context::ContextSettings) -> Option<Self> {
        let share = context.holdout;
        (share > 0.0).then(|| Self {
            id: RolloutId::of(&format!("holdout {share}"), route, targets, Some(context)),
            share,
            context: context::ContextSettings {
                budget: None,
                result_cap: None,
                compact_interval: 1,
                ..context.clone()
            },
        })
    }
}
