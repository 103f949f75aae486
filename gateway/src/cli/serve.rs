//! `orkas-gateway serve`. Flags beat `ORKAS_*` variables, which beat the file.

use std::error::Error;

use orkas_shared::telemetry::{Logging, Tracing};

use crate::loader::{ConfigSource, ServerFlags};
use crate::server::{self, ConfigFile};

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    origin: ConfigSource,
    #[command(flatten)]
    flags: ServerFlags,
}

impl Serve {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let (file, config) = ConfigFile::open(self.origin, self.flags)?;
        let _logging = Logging::start()?;
        let _tracing = Tracing::start("orkas-gateway")?;
        server::serve(file, config)
    }
}
