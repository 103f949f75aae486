//! Reloads the daemon's configuration on SIGHUP or a change to its files: check all of it, then swap.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use orkas_shared::config::{ConfigError, FileReader};
use orkas_shared::reload::{LOOK_EVERY, ReloadMetrics, Watcher};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Done;
use super::check::named_flow_mistakes;
use super::setting::{GatewayFlag, Setting};
use crate::config::{ActiveConfig, Config, StartupSettings};
use crate::console::GatewayAdmin;
use crate::gateway::GatewayClient;
use crate::service::Service;

const CONFIG: &str = "config";

/// The daemon's configuration file, and the signal that asks for it to be read again.
pub struct ConfigFile {
    /// Stays as it was at the start, so a deleted `orkas.yaml` is a mistake and not an empty configuration.
    path: Option<PathBuf>,
    watcher: Watcher,
    hang_ups: Signal,
}

impl ConfigFile {
    /// From now on, SIGHUP does not end the process.
    pub fn open(setting: &Setting) -> Done<(Self, Config)> {
        let hang_ups = signal(SignalKind::hangup())?;
        let mut files = FileReader::default();
        let config = setting.load_with(&mut files)?;
        let path = setting.file().map(PathBuf::from);
        Ok((Self { path, watcher: Watcher::new(files.finish()), hang_ups }, config))
    }

    async fn next_change(&mut self, setting: &Setting) -> Result<Config, ConfigError> {
        loop {
            let at_once = tokio::time::timeout(LOOK_EVERY, self.hang_ups.recv()).await.is_ok();
            let has_appeared = self.path.is_none() && at_once;
            if has_appeared {
                self.path = setting.file().map(PathBuf::from);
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
    /// Never returns.
    pub async fn watch(self, mut file: ConfigFile, setting: &Setting) {
        self.metrics.loaded_at_start(CONFIG);
        loop {
            let result = match file.next_change(setting).await {
                Ok(config) => self.swap_in(config).await.map_err(|error| error.to_string()),
                Err(mistake) => Err(mistake.to_string()),
            };
            self.metrics.reloaded(CONFIG, result);
        }
    }

    async fn swap_in(&self, config: Config) -> Done {
        let old = self.service.config();
        if config.tokens.is_empty() && !old.tokens.is_empty() {
            return Err(
                "without `tokens`, anyone would be served; restart the daemon if that is meant".into()
            );
        }
        let gateway = self.gateway_flag.client(&config.gateway)?;
        let waiting = self.started_with.changes_in(&config.startup);
        // Otherwise a mistake in these would show only when the restart fails.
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

/// Refuses a mistake that the new files bring. One that is in force already does not block other changes, and
/// neither does a tool that may be on an MCP server which is down.
fn check_flows(old: &ActiveConfig, new: &ActiveConfig) -> Result<(), String> {
    let mistakes = named_flow_mistakes(&new.flows, &new.tools.describe());
    if mistakes.is_empty() {
        return Ok(());
    }
    let known = named_flow_mistakes(&old.flows, &old.tools.describe());
    let is_known = |mistake: &ConfigError| {
        known.iter().any(|it| (&it.file, &it.key, &it.cause) == (&mistake.file, &mistake.key, &mistake.cause))
    };
    let (tolerated, refused): (Vec<_>, Vec<_>) = mistakes
        .into_iter()
        .partition(|mistake| is_known(mistake) || new.tools.outage_behind(mistake).is_some());
    if !refused.is_empty() {
        return Err(refused.iter().map(ConfigError::to_string).collect::<Vec<_>>().join("\n"));
    }
    for mistake in tolerated {
        tracing::warn!(%mistake, "a flow or an agent cannot run as it stands");
    }
    Ok(())
}
