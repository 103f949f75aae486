//! `orkas-gateway rollouts`. It works on the stored state, so it needs no running gateway.

use std::error::Error;

use super::state::{OpenState, StateFlags, print};
use crate::rollout::overview::{self, ReportFormat};
use crate::rollout::{self, RolloutAction, RolloutStore};

#[derive(clap::Args)]
pub struct Rollouts {
    /// What to do first; with none, it only reports
    #[arg(requires = "route", ignore_case = true)]
    action: Option<RolloutAction>,
    /// The route's `model`, as the configuration writes it
    route: Option<String>,
    #[arg(long, ignore_case = true, default_value = "table")]
    format: ReportFormat,
    #[command(flatten)]
    flags: StateFlags,
}

impl Rollouts {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let OpenState { config, state, .. } = self.flags.open(false)?;
        if config.routes.is_empty() {
            return Err("rollouts belong to routes; give the gateway's --config".into());
        }
        let (store, route) = (RolloutStore::open(&state.store)?, self.route.as_deref());
        if let Some((action, route)) = self.action.zip(route) {
            state.background.block_on(rollout::apply_action(&store, &config, route, action))?;
        }
        Ok(print(&state.background.block_on(overview::render(&store, &config, route, self.format))?)?)
    }
}
