//! Opens a gateway's state for a command, from the same flags and variables as `serve`.

use std::error::Error;
use std::path::PathBuf;

pub use orkas_shared::terminal::print;

use orkas_gateway_core::config::Config;

use crate::state::State;

#[derive(clap::Args)]
pub struct StateFlags {
    /// The gateway's configuration file, which names its Redis, teams and other keys
    #[arg(long, global = true, env = "ORKAS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The gateway's data folder [default: orkas-data]
    #[arg(long, global = true, env = "ORKAS_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
}

pub struct OpenState {
    pub config: Config,
    pub state: State,
    /// Names the store in messages, so that an operator notices a wrong one.
    pub description: String,
}

impl StateFlags {
    /// Unless `may_create`, a missing folder is an error: an empty report would hide a mistyped path.
    pub fn open(self, may_create: bool) -> Result<OpenState, Box<dyn Error>> {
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
        Ok(OpenState { state: State::visit(&config.state, &data)?, config, description })
    }
}
