//! A route's `shadow:` and `canary:` sections.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::budget::{Budgets, Share};
use crate::context;
use crate::settings::FieldError;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShadowSettings {
    /// The candidate's targets. Unless set, the route's.
    pub targets: Option<Vec<String>>,
    /// The candidate's whole compression policy. Unless set, the route's.
    pub context: Option<context::ContextSettings>,
    /// The share of tasks that is mirrored.
    pub share: Share,
    /// What the mirrored calls may spend.
    pub budget: Budgets,
    /// The most mirrored calls at once on each replica.
    #[serde(default = "default_concurrency")]
    pub concurrent: NonZeroU32,
}

fn default_concurrency() -> NonZeroU32 {
    const { NonZeroU32::new(32).unwrap() }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CanarySettings {
    /// The candidate's targets. Unless set, the route's.
    pub targets: Option<Vec<String>>,
    /// The candidate's whole compression policy. Unless set, the route's.
    pub context: Option<context::ContextSettings>,
    /// The share of tasks that the candidate serves at each stage.
    pub stages: Vec<Share>,
    /// The least time at each stage.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "crate::settings::DurationSchema")]
    pub min_duration: Duration,
    /// The fewest calls that each side serves at each stage.
    pub min_calls: NonZeroU64,
    /// How much higher the candidate's error rate may be: 0.02 is two points.
    pub max_error_increase: Share,
    /// How many times as long the candidate may take.
    pub max_latency_ratio: f64,
}

impl Default for CanarySettings {
    fn default() -> Self {
        Self {
            targets: None,
            context: None,
            stages: [5, 20, 50, 100].map(Share::percent).into(),
            min_duration: Duration::from_mins(10),
            min_calls: const { NonZeroU64::new(100).unwrap() },
            max_error_increase: Share::percent(2),
            max_latency_ratio: 1.5,
        }
    }
}

impl ShadowSettings {
    pub fn check(&self) -> Result<(), FieldError> {
        if self.budget.is_empty() {
            return Err(FieldError::new(
                "budget",
                "a shadow needs a budget of its own, such as { usd: 5, per: day }",
            ));
        }
        Ok(())
    }
}

impl CanarySettings {
    pub fn check(&self) -> Result<(), FieldError> {
        if !self.stages.first().is_some_and(|&first| Share::NONE < first && first < Share::ALL) {
            return Err(FieldError::new(
                "stages",
                "must start above 0 and below 1, so that both sides serve calls",
            ));
        }
        if !self.stages.is_sorted_by(|earlier, later| earlier < later) {
            return Err(FieldError::new("stages", "each stage must be larger than the one before"));
        }
        if !(1.0..=1000.0).contains(&self.max_latency_ratio) {
            return Err(FieldError::new(
                "max_latency_ratio",
                "must be from 1 to 1000; half as long again is written 1.5",
            ));
        }
        Ok(())
    }
}
