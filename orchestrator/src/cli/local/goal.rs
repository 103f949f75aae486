//! The flags of `orkas run --goal`, and what becomes of its plan.

use std::fs;
use std::num::NonZeroU64;
use std::path::PathBuf;

use orkas_core::flow::Planner;
use orkas_core::flow::to_yaml;
use orkas_core::run::{GoalMode, RunView};

use crate::cli::CliResult;

#[derive(clap::Args)]
#[command(next_help_heading = "Goals")]
pub struct GoalFlags {
    /// Have a model plan a flow that reaches this goal, and run it
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["flow", "agent", "resume"])]
    pub goal: Option<String>,
    /// The model that plans, and answers the plan's prompts [default: planner]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["flow", "agent", "resume"])]
    model: Option<String>,
    /// The most that planning and work may spend together
    #[arg(long, value_name = "TOKENS", conflicts_with_all = ["flow", "agent", "resume"])]
    budget: Option<NonZeroU64>,
    /// Print the plan as a flow, and run nothing
    #[arg(long, conflicts_with_all = ["flow", "agent", "resume", "review"])]
    plan_only: bool,
    /// Hold each plan until it is approved
    #[arg(long, conflicts_with_all = ["flow", "agent", "resume"])]
    review: bool,
    /// Write the latest plan to this new file, as a flow
    #[arg(long, value_name = "FILE", conflicts_with_all = ["flow", "agent"], value_parser = new_file)]
    save: Option<PathBuf>,
}

impl GoalFlags {
    pub fn planner(&self, tools: &[String]) -> Planner {
        Planner {
            model: self.model.clone(),
            tools: (!tools.is_empty()).then(|| tools.to_vec()),
            mode: self.plan_only.then_some(GoalMode::PlanOnly).or(self.review.then_some(GoalMode::Review)),
            tokens: self.budget,
            ..Planner::default()
        }
    }

    /// Saves the plan as a flow that is named after the file.
    pub fn save(&self, run: &RunView) -> CliResult {
        let (Some(path), Some(plan)) = (&self.save, &run.plan) else { return Ok(()) };
        let mut flow = serde_json::Value::clone(plan);
        flow["name"] = path.file_stem().unwrap_or_default().to_string_lossy().into();
        let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let text = if is_json { format!("{flow:#}\n") } else { to_yaml(&flow) };
        Ok(fs::write(path, text).map_err(|error| format!("{}: {error}", path.display()))?)
    }
}

/// Validates the path before any tokens are spent.
fn new_file(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    if path.exists() {
        return Err("this file exists, and is not overwritten");
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    if folder.is_some_and(|folder| !folder.is_dir()) { Err("there is no such folder") } else { Ok(path) }
}
