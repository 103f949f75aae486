//! `orkas check` and `orkas schema`.

use std::path::PathBuf;

use clap::ValueEnum;
use orkas_core::flow::{self, CheckContext, Library, NamedFlow};
use orkas_core::run::{Grant, ToolInfo};
use orkas_shared::config::ConfigError;
use orkas_shared::terminal::print;

use super::config_flags::{ConfigFlags, GrantFlags, with_tools};
use super::{CliResult, text};
use crate::config::read_flow;
use crate::console::GatewayAdmin;
use crate::gateway::GatewayClient;
use crate::service::ServiceError;
use crate::tool::Registry;

#[derive(clap::Args)]
pub struct Check {
    /// Flows to check besides those that the configuration names
    #[arg(value_name = "FLOW")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    grant: GrantFlags,
    #[command(flatten)]
    config_flags: ConfigFlags,
}

impl Check {
    pub async fn run(self) -> CliResult {
        if self.files.is_empty() && self.config_flags.file().is_none() {
            return Err("there is no orkas.yaml here; name a flow, or give --config".into());
        }
        let config = self.config_flags.load()?;
        GatewayClient::new(&config.gateway.url, config.gateway.key.as_deref())?;
        GatewayAdmin::new(&config.gateway)?;
        let tools = with_tools(&config.tools, &config.mcp, async |tools| {
            print_outages(&tools);
            Ok(tools.describe())
        })
        .await?;
        let mut errors = named_flow_errors(&config.flows, &tools);
        let mut report = String::new();
        if let Some(file) = self.config_flags.file() {
            let flows = config.flows.flows().count();
            let agents = config.flows.agents.iter().count();
            report += &format!(
                "{}: ok (tools: {}, flows: {flows}, agents: {agents})\n",
                file.display(),
                tools.len()
            );
        }
        let context =
            CheckContext { tools: &tools, flows: &config.flows, grant: &self.grant.over(config.grant) };
        for file in &self.files {
            match read_flow(file).map_err(|bad| vec![bad]).and_then(|source| flow::check(&source, &context)) {
                Ok(flow) => report += &format!("{}: ok (nodes: {})\n", file.display(), flow.nodes),
                Err(found) => add_new(&mut errors, found),
            }
        }
        if errors.is_empty() { Ok(print(&report)?) } else { Err(ServiceError::InvalidFlow(errors).into()) }
    }
}

/// Explains why a flow's tool may be unknown.
pub fn print_outages(tools: &Registry) {
    for (server, cause) in tools.outages() {
        eprintln!("note: the MCP server {server} is down: {}", text::lines(&cause));
    }
}

/// Checks under the widest grant, because the actual grant depends on who starts the run.
pub fn named_flow_errors(flows: &Library, tools: &[ToolInfo]) -> Vec<ConfigError> {
    let grant = Grant::everything();
    let mut errors = Vec::new();
    for NamedFlow { source, .. } in flows.flows() {
        add_new(
            &mut errors,
            flow::check(source, &CheckContext { tools, flows, grant: &grant }).err().unwrap_or_default(),
        );
    }
    for (name, _) in flows.agents.iter() {
        let checked = flow::check_agent(name, &CheckContext { tools, flows, grant: &grant });
        add_new(&mut errors, checked.err().unwrap_or_default());
    }
    errors
}

/// Skips duplicates, because a skill's error is found again through each flow that uses it.
fn add_new(known: &mut Vec<ConfigError>, mut found: Vec<ConfigError>) {
    found.retain(|error| !known.contains(error));
    known.extend(found);
}

#[derive(clap::Args)]
pub struct Schema {
    #[arg(default_value = "flow")]
    of: SchemaKind,
}

#[derive(Clone, ValueEnum)]
enum SchemaKind {
    Flow,
    Openapi,
}

impl Schema {
    pub fn run(self) -> CliResult {
        match self.of {
            SchemaKind::Flow => text::print_json(&flow::schema()),
            SchemaKind::Openapi => text::print_json(&crate::api::openapi()),
        }
    }
}
