//! `orkas tools`.

use orkas_core::run::Grant;
use orkas_shared::terminal::{print, table};
use serde_json::Value;

use super::daemon::{Daemon, Unreachable};
use super::setting::{Setting, with_tools};
use super::{Done, text};
use crate::service::inventory;

#[derive(clap::Args)]
pub struct Tools {
    /// Print everything, with each tool's parameters
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: Daemon,
    #[command(flatten)]
    setting: Setting,
}

impl Tools {
    /// Those of the daemon or, if none answers, of the configuration.
    pub async fn run(self) -> Done {
        let found: Value = match self.daemon.get(&["tools"], &()).await {
            Err(error) if error.is::<Unreachable>() && self.setting.file().is_some() => {
                let config = self.setting.load()?;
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
        let sheet = |list: &str, heading: &str, fields: [&str; 3]| {
            let cells = |item: &Value| {
                fields.map(|field| text::brief(item[field].as_str().unwrap_or_default())).into()
            };
            let rows = found[list].as_array().into_iter().flatten().map(cells);
            table([text::heading(heading)].into_iter().chain(rows).collect(), usize::MAX)
        };
        print(&sheet("tools", "TOOL DOMAIN DESCRIPTION", ["name", "domain", "description"]))?;
        if !found["servers"][0].is_null() {
            print(&format!("\n{}", sheet("servers", "SERVER STATUS CAUSE", ["name", "status", "cause"])))?;
        }
        Ok(())
    }
}
