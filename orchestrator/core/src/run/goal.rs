//! A goal as a run holds it: what is wanted, what a plan may use, and how often planning may be tried.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FrozenLibrary, Slot, ToolInfo};

/// No flow's node has a `.` in its name, so these never clash with a plan's.
const PLAN: &str = "plan.";
const REVIEW: &str = "review.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub text: String,
    /// Plans, and answers a plan's prompts.
    pub model: String,
    /// All that a plan may call. A skill is in the highest domain that it reaches.
    pub tools: Vec<ToolInfo>,
    /// What those reach, as a flow's run has it.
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
    /// The planner's call with this number. If it succeeds, its output is a flow.
    pub fn plan(number: u32) -> Self {
        Self::node(format!("{PLAN}{number}"))
    }

    /// The approval of that call's plan.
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
