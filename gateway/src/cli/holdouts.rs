//! `orkas-gateway holdouts`. It reads the stored figures, so a gateway may be running or not.

use std::error::Error;

use super::place::{Place, Visit, print};
use crate::holdout::{Samples, overview};
use crate::rollout::overview::Format;

#[derive(clap::Args)]
pub struct Holdouts {
    #[arg(long, ignore_case = true, default_value = "table")]
    format: Format,
    #[command(flatten)]
    place: Place,
}

impl Holdouts {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let Visit { config, state, .. } = self.place.visit(false)?;
        if config.routes.is_empty() {
            return Err("holdouts belong to routes; give the gateway's --config".into());
        }
        let samples = Samples::open(&state.store)?;
        Ok(print(&state.background.block_on(overview::render(&samples, &config, self.format))?)?)
    }
}
