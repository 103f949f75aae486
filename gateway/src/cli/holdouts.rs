//! `orkas-gateway holdouts`. It reads the stored figures, so it needs no running gateway.

use std::error::Error;

use super::state::{OpenState, StateFlags, print};
use crate::holdout::{SampleStore, overview};
use crate::rollout::overview::ReportFormat;

#[derive(clap::Args)]
pub struct Holdouts {
    #[arg(long, ignore_case = true, default_value = "table")]
    format: ReportFormat,
    #[command(flatten)]
    flags: StateFlags,
}

impl Holdouts {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let OpenState { config, state, .. } = self.flags.open(false)?;
        if config.routes.is_empty() {
            return Err("holdouts belong to routes; give the gateway's --config".into());
        }
        let samples = SampleStore::open(&state.store)?;
        Ok(print(&state.background.block_on(overview::render(&samples, &config, self.format))?)?)
    }
}
