//! `orkas-gateway serve`. Flags beat `ORKAS_*` variables, which beat the file.

use std::error::Error;

use orkas_shared::telemetry::{Logging, Tracing};

use crate::loader::{ConfigSource, ServerFlags};
use crate::server::{self, ConfigFile};

#[derive(clap::Args)]
pub struct ServeFlags {
    #[command(flatten)]
    pub origin: ConfigSource,
    #[command(flatten)]
    pub server: ServerFlags,
}

pub fn run(flags: ServeFlags) -> Result<(), Box<dyn Error>> {
    let (file, config) = ConfigFile::open(flags.origin, flags.server)?;
    let _logging = Logging::start()?;
    let _tracing = Tracing::start("orkas-gateway")?;
    server::serve(file, config)
}
