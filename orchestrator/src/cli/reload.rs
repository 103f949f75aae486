//! Reloads the daemon's configuration on SIGHUP or a change to its files: check all of it, then swap.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use orkas_shared::config::{ConfigError, FileReader};
use orkas_shared::reload::{CHECK_INTERVAL, ReloadMetrics, Watcher};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::CliResult;
use super::check::named_flow_errors;
use super::config_flags::{ConfigFlags, GatewayFlag};
use crate::config::{ActiveConfig, Config, StartupSettings};
use crate::console::GatewayAdmin;
use crate::gateway::GatewayClient;
use crate::service::Service;
use crate::service::ServiceError;

const CONFIG: &str = "config";

/// The daemon's configuration file, and the signal that asks for it to be read again.
pub struct ConfigFile {
    /// The path is fixed at the start, so a deleted `orkas.yaml` is an error and not an empty configuration.
    path: Option<PathBuf>,
    watcher: Watcher,
    hang_ups: Signal,
}

impl ConfigFile {
    /// From now on, SIGHUP does not end the process.
    pub fn open(config_flags: &ConfigFlags) -> CliResult<(Self, Config)> {
        let hang_ups = signal(SignalKind::hangup())?;
        let mut files = FileReader::default();
        let config = config_flags.load_with(&mut files)?;
        let path = config_flags.file().map(PathBuf::from);
        Ok((Self { path, watcher: Watcher::new(files.finish()), hang_ups }, config))
    }

    async fn next_change(&mut self, config_flags: &ConfigFlags) -> Result<Config, ConfigError> {
        loop {
            let at_once = tokio::time::timeout(CHECK_INTERVAL, self.hang_ups.recv()).await.is_ok();
            let has_appeared = self.path.is_none() && at_once;
            if has_appeared {
                self.path = config_flags.file().map(PathBuf::from);
            }
            let load = |files: &mut FileReader| Config::load_with(self.path.as_deref(), files);
            if let Some(loaded) = tokio::task::block_in_place(|| self.watcher.load_if_changed(at_once, load))
            {
                return loaded;
            }
        }
    }
}

pub struct Reloader<'a> {
    pub service: &'a Service,
    pub gateway_flag: &'a GatewayFlag,
    pub gateway: GatewayClient,
    pub listen: SocketAddr,
    pub started_with: &'a StartupSettings,
    pub metrics: ReloadMetrics,
}

impl Reloader<'_> {
    /// This never returns.
    pub async fn watch(self, mut file: ConfigFile, config_flags: &ConfigFlags) {
        self.metrics.loaded_at_start(CONFIG);
        loop {
            let result = match file.next_change(config_flags).await {
                Ok(config) => self.swap_in(config).await.map_err(|error| error.to_string()),
                Err(error) => Err(error.to_string()),
            };
            self.metrics.reloaded(CONFIG, result);
        }
    }

    async fn swap_in(&self, config: Config) -> CliResult {
        let old = self.service.config();
        if config.tokens.is_empty() && !old.tokens.is_empty() {
            return Err(
                "without `tokens`, anyone would be served; restart the daemon if that is meant".into()
            );
        }
        let gateway = self.gateway_flag.client(&config.gateway)?;
        let waiting = self.started_with.changes_in(&config.startup);
        // These are validated now, or an error in them would show only when the restart fails.
        GatewayAdmin::new(&config.gateway)?;
        let listen = if waiting.contains(&"server.listen") { config.server.listen } else { self.listen };
        config.tokens.check_exposure(listen)?;

        let tools = old.tools.reconfigured(&config.tools, &config.mcp).await?;
        let new = config.activate(Arc::new(tools));
        tokio::task::block_in_place(|| check_flows(&old, &new))?;

        // A new gateway's key must not go to the old one.
        if !waiting.contains(&"gateway.url") {
            self.gateway.use_key_of(&gateway);
        }
        self.service.replace_config(new);
        self.metrics.awaiting_restart(&waiting);
        Ok(())
    }
}

/// Refuses errors that the new files introduce. An existing error does not block other changes, and neither does a
/// missing tool that may belong to an MCP server which is down.
fn check_flows(old: &ActiveConfig, new: &ActiveConfig) -> Result<(), ServiceError> {
    let errors = named_flow_errors(&new.flows, &new.tools.describe());
    if errors.is_empty() {
        return Ok(());
    }
    let known = named_flow_errors(&old.flows, &old.tools.describe());
    let is_known = |error: &ConfigError| {
        known.iter().any(|it| (&it.file, &it.key, &it.cause) == (&error.file, &error.key, &error.cause))
    };
    let (tolerated, refused): (Vec<_>, Vec<_>) =
        errors.into_iter().partition(|error| is_known(error) || new.tools.outage_behind(error).is_some());
    if !refused.is_empty() {
        return Err(ServiceError::InvalidFlow(refused));
    }
    for error in tolerated {
        tracing::warn!(mistake = %error, "a flow or an agent cannot run as it stands");
    }
    Ok(())
}
