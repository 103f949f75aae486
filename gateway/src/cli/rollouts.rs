//! `orkas-gateway rollouts`. It works on the stored state, so it needs no running gateway.

use std::error::Error;

use super::state::{OpenState, StateFlags, print};
use crate::rollout::overview::{self, Format};
use crate::rollout::{self, Archive, Order};

#[derive(clap::Args)]
pub struct Rollouts {
    /// What to do first; with none, it only reports
    #[arg(requires = "route", ignore_case = true)]
    order: Option<Order>,
    /// The route's `model`, as the configuration writes it
    route: Option<String>,
    #[arg(long, ignore_case = true, default_value = "table")]
    format: Format,
    #[command(flatten)]
    flags: StateFlags,
}

impl Rollouts {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let OpenState { config, state, .. } = self.flags.open(false)?;
        if config.routes.is_empty() {
            return Err("rollouts belong to routes; give the gateway's --config".into());
        }
        let (archive, route) = (Archive::open(&state.store)?, self.route.as_deref());
        if let Some((order, route)) = self.order.zip(route) {
            state.background.block_on(rollout::command(&archive, &config, route, order))?;
        }
        Ok(print(&state.background.block_on(overview::render(&archive, &config, route, self.format))?)?)
    }
}
