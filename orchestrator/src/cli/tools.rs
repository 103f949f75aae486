//! `orkas tools`.

use orkas_core::run::Grant;
use orkas_shared::terminal::{print, table};
use serde_json::Value;

use super::config_flags::{ConfigFlags, with_tools};
use super::daemon::{DaemonClient, UnreachableError};
use super::{CliResult, text};
use crate::service::inventory;

#[derive(clap::Args)]
pub struct Tools {
    /// Print everything, with each tool's parameters
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: DaemonClient,
    #[command(flatten)]
    config_flags: ConfigFlags,
}

impl Tools {
    /// Lists the daemon's tools or, if no daemon answers, the configuration's.
    pub async fn run(self) -> CliResult {
        let found: Value = match self.daemon.get(&["tools"], &()).await {
            Err(error) if error.is::<UnreachableError>() && self.config_flags.file().is_some() => {
                let config = self.config_flags.load()?;
                with_tools(&config.tools, &config.mcp, async |tools| {
                    Ok(inventory(&tools, &Grant::everything()))
                })
                .await?
            }
            found => found?,
        };
        if self.json {
            return text::print_json(&found);
        }
        let titled_table = |list: &str, heading: &str, fields: [&str; 3]| {
            let cells = |item: &Value| {
                fields.map(|field| text::brief(item[field].as_str().unwrap_or_default())).into()
            };
            let rows = found[list].as_array().into_iter().flatten().map(cells);
            table([text::heading(heading)].into_iter().chain(rows).collect(), usize::MAX)
        };
        print(&titled_table("tools", "TOOL DOMAIN DESCRIPTION", ["name", "domain", "description"]))?;
        if !found["servers"][0].is_null() {
            print(&format!(
                "\n{}",
                titled_table("servers", "SERVER STATUS CAUSE", ["name", "status", "cause"])
            ))?;
        }
        Ok(())
    }
}
