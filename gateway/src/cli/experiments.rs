//! `orkas-gateway rollouts` and `holdouts`. They work on the stored state, so they need no running gateway.

use std::error::Error;

use super::state::{OpenState, StateFlags, print};
use crate::holdout::{self, SampleStore};
use crate::rollout::overview::{self, ReportFormat};
use crate::rollout::{self, RolloutAction, RolloutStore};

#[derive(clap::Args)]
pub struct Rollouts {
    /// What to do first; with none, it only reports
    #[arg(requires = "route", ignore_case = true)]
    action: Option<RolloutAction>,
    /// The route's `model`, as the configuration writes it
    route: Option<String>,
    #[command(flatten)]
    report: ReportFlags,
}

#[derive(clap::Args)]
pub struct ReportFlags {
    #[arg(long, ignore_case = true, default_value = "table")]
    format: ReportFormat,
    #[command(flatten)]
    flags: StateFlags,
}

pub fn rollouts(Rollouts { action, route, report }: Rollouts) -> Result<(), Box<dyn Error>> {
    let OpenState { config, state, .. } = open(report.flags, "rollouts")?;
    let (store, route) = (RolloutStore::open(&state.store)?, route.as_deref());
    if let Some((action, route)) = action.zip(route) {
        state.background.block_on(rollout::apply_action(&store, &config, route, action))?;
    }
    Ok(print(&state.background.block_on(overview::render(&store, &config, route, report.format))?)?)
}

pub fn holdouts(ReportFlags { format, flags }: ReportFlags) -> Result<(), Box<dyn Error>> {
    let OpenState { config, state, .. } = open(flags, "holdouts")?;
    let samples = SampleStore::open(&state.store)?;
    Ok(print(&state.background.block_on(holdout::overview::render(&samples, &config, format))?)?)
}

fn open(flags: StateFlags, kind: &str) -> Result<OpenState, Box<dyn Error>> {
    let opened = Some(flags.open(false)?).filter(|opened| !opened.config.routes.is_empty());
    Ok(opened.ok_or(format!("{kind} belong to routes; give the gateway's --config"))?)
}
