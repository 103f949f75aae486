//! The flags for the configuration, data folder, gateway and grant. A flag overrides a variable, which overrides the
//! file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use orkas_core::run::{Domain, Grant};
use orkas_shared::config::FileReader;
use tokio::signal::unix::{SignalKind, signal};

use super::{CliResult, text};
use crate::config::{self, Config};
use crate::gateway::GatewayClient;
use crate::service::LocalRuns;
use crate::tool::{McpConfig, Registry, ToolsConfig};

#[derive(clap::Args)]
pub struct ConfigFlags {
    /// The configuration file [default: orkas.yaml, if there is one]
    #[arg(long, env = "ORKAS_ORCHESTRATOR_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The folder that keeps the runs [default: orkas-state]
    #[arg(long, env = "ORKAS_ORCHESTRATOR_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
}

impl ConfigFlags {
    pub fn load(&self) -> CliResult<Config> {
        self.load_with(&mut FileReader::default())
    }

    pub fn load_with(&self, files: &mut FileReader) -> CliResult<Config> {
        let mut config = Config::load_with(self.file(), files)?;
        config.server.data = self.data.clone().unwrap_or(config.server.data);
        Ok(config)
    }

    pub fn data(&self) -> CliResult<PathBuf> {
        Ok(self.data.clone().map_or_else(|| Config::data_folder(self.file()), Ok)?)
    }

    pub fn local_runs(&self) -> CliResult<LocalRuns> {
        Ok(LocalRuns::under(&self.data()?))
    }

    /// Returns the flags that another command needs to find the same runs and tools.
    pub fn flags(&self) -> String {
        let given = [("config", &self.config), ("data", &self.data)].into_iter();
        given.filter_map(|(name, path)| Some(flag(name, &path.as_ref()?.to_string_lossy()))).collect()
    }

    pub fn file(&self) -> Option<&Path> {
        self.config.as_deref().or(Some(Path::new("orkas.yaml")).filter(|file| file.exists()))
    }
}

#[derive(clap::Args)]
pub struct GatewayFlag {
    /// Where models are reached. A key is read from ORKAS_GATEWAY_KEY [default: http://127.0.0.1:6740/v1]
    #[arg(long, env = "ORKAS_GATEWAY", value_name = "URL")]
    gateway: Option<String>,
}

impl GatewayFlag {
    /// Leaves out a URL that holds a password.
    pub fn flag(&self) -> String {
        self.gateway.iter().filter(|url| !url.contains('@')).map(|url| flag("gateway", url)).collect()
    }

    pub fn client(&self, file: &config::GatewayConfig) -> CliResult<GatewayClient> {
        let key = std::env::var("ORKAS_GATEWAY_KEY").ok().filter(|key| !key.is_empty());
        Ok(GatewayClient::new(
            self.gateway.as_ref().unwrap_or(&file.url),
            key.as_deref().or(file.key.as_deref()),
        )?)
    }
}

#[derive(clap::Args)]
pub struct GrantFlags {
    /// Also allow the tools of this domain
    #[arg(long, value_name = "DOMAIN", value_delimiter = ',')]
    grant: Vec<Domain>,
    /// Allow no tools but those named in this way
    #[arg(long, value_name = "NAME")]
    pub tool: Vec<String>,
}

impl GrantFlags {
    pub fn over(&self, mut grant: Grant) -> Grant {
        grant.domains.extend(&self.grant);
        if !self.tool.is_empty() {
            grant.tools = Some(self.tool.iter().cloned().collect());
        }
        grant
    }
}

fn flag(name: &str, value: &str) -> String {
    format!(" --{name} {}", text::shell_word(value))
}

/// Starts the tools, runs `work`, and stops their servers however it ends.
pub async fn with_tools<T>(
    tools: &ToolsConfig,
    mcp: &McpConfig,
    work: impl AsyncFnOnce(Arc<Registry>) -> CliResult<T>,
) -> CliResult<T> {
    let registry = Arc::new(Registry::start(tools, mcp).await?);
    let supervisors = registry.supervisors();
    let outcome = work(registry).await;
    supervisors.stop().await;
    outcome
}

/// Returns a future that completes on SIGTERM or Ctrl-C. It catches signals from this call on.
pub fn stop_signal() -> CliResult<impl Future<Output = ()>> {
    let (mut term, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
