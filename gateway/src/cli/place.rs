//! Finds a gateway's state for a command, from the same flags and variables as `serve`.

use std::error::Error;
use std::path::PathBuf;

pub use orkas_shared::terminal::print;

use crate::state::State;
use orkas_gateway_core::config::Config;

#[derive(clap::Args)]
pub struct Place {
    /// The gateway's configuration file, which names its Redis, teams and other keys
    #[arg(long, global = true, env = "ORKAS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The gateway's data folder [default: orkas-data]
    #[arg(long, global = true, env = "ORKAS_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
}

pub struct Visit {
    pub config: Config,
    pub state: State,
    /// For a person, who may have meant another.
    pub description: String,
}

impl Place {
    /// Unless `may_create`, a missing folder is an error: an empty report would hide a mistyped path.
    pub fn visit(self, may_create: bool) -> Result<Visit, Box<dyn Error>> {
        let config = crate::loader::without_serving(self.config.as_deref())?;
        let data = std::path::absolute(self.data.as_ref().unwrap_or(&config.server.data))?;
        let description = match config.state.redis {
            Some(_) => "Redis".to_owned(),
            None if may_create || data.exists() => data.display().to_string(),
            None => {
                let hint = "give the gateway's --data or --config";
                return Err(format!("there is no data folder at {}; {hint}", data.display()).into());
            }
        };
        Ok(Visit { state: State::visit(&config.state, &data)?, config, description })
    }
}
