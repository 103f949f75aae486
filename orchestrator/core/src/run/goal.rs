//! A goal as a run's spec holds it: its text, the tools that a plan may use, and the limits on planning.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FrozenLibrary, Slot, ToolInfo};

/// The name of a flow's node cannot have a `.`, so these prefixes never clash with a plan's nodes.
const PLAN: &str = "plan.";
const REVIEW: &str = "review.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub text: String,
    /// The model that writes the plans and answers their prompts.
    pub model: String,
    /// The tools and skills that a plan may call. A skill has the highest domain of anything that it calls.
    pub tools: Vec<ToolInfo>,
    /// The flows, agents and tools that those skills use.
    pub library: Arc<FrozenLibrary>,
    pub mode: GoalMode,
    pub max_repairs: u32,
    pub max_replans: u32,
}

/// What becomes of a plan that has passed the check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GoalMode {
    #[default]
    Run,
    /// It runs once a person has approved it.
    Review,
    /// It is the run's output.
    PlanOnly,
}

impl Slot {
    /// Returns the slot of a call to the planner. If the call succeeds, its output is a flow.
    pub fn plan(number: u32) -> Self {
        Self::node(format!("{PLAN}{number}"))
    }

    /// Returns the slot in which a person approves the plan of the call with this number.
    pub fn review(number: u32) -> Self {
        Self::node(format!("{REVIEW}{number}"))
    }

    pub fn is_plan(&self) -> bool {
        self.node.starts_with(PLAN)
    }

    pub fn is_review(&self) -> bool {
        self.node.starts_with(REVIEW)
    }
}
