//! How goals are planned. The configuration gives defaults, and a request may replace any of them.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::FieldError;
use crate::run::GoalMode;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Planner {
    /// Plans, and answers a plan's prompts. The default is `planner`.
    pub model: Option<String>,
    /// The only tools and skills that a plan may use. The default is all that the grant allows.
    pub tools: Option<Vec<String>>,
    pub mode: Option<GoalMode>,
    /// The budget of planning and work together.
    #[schema(value_type = Option<u64>)]
    pub tokens: Option<NonZeroU64>,
    /// How often a plan that fails the check goes back to the model. The default is 2.
    pub max_repairs: Option<u32>,
    /// How often a new plan follows one that failed. The default is 2.
    pub max_replans: Option<u32>,
}

impl Planner {
    const MAX_TRIES: u32 = 10;

    /// Fills each key that is not set from `defaults`.
    pub fn over(self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        Self {
            model: self.model.or(defaults.model),
            tools: self.tools.or(defaults.tools),
            mode: self.mode.or(defaults.mode),
            tokens: self.tokens.or(defaults.tokens),
            max_repairs: self.max_repairs.or(defaults.max_repairs),
            max_replans: self.max_replans.or(defaults.max_replans),
        }
    }

    pub fn check(&self) -> Result<(), FieldError> {
        let tries = [("planner.max_repairs", self.max_repairs), ("planner.max_replans", self.max_replans)];
        match tries.iter().find(|(_, tries)| *tries > Some(Self::MAX_TRIES)) {
            Some((key, _)) => Err(FieldError::new(*key, format!("this is at most {}", Self::MAX_TRIES))),
            None => Ok(()),
        }
    }
}
