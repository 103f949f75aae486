//! What every front can do. Each method takes the [`Caller`], and checks the role that it needs.

mod assemble;
mod audit;
mod backup;
mod erasure;
mod find;
mod goal;
mod local;
mod memory;
mod migrate;
mod overview;
mod snapshot;
mod start;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use orkas_shared::config::ConfigError;
use serde_json::{Value, json};

pub use assemble::ServiceParts;
pub use audit::AuditLine;
pub use backup::back_up;
pub use erasure::forget_scope_offline;
pub use local::LocalRuns;
pub use migrate::Migration;
pub use overview::{Inbox, require_unscoped_admin};
pub use start::{RunRequest, find_flow};

use crate::access::{Caller, Role};
use crate::config::{ActiveConfig, SharedConfig};
use crate::engine::Engine;
pub use crate::engine::snapshot::Snapshot;
pub use crate::engine::{AuditEntry, EngineError, RunFilter, RunIndexKey, RunSummary, StateFilter};
use orkas_core::flow::Library;
use orkas_core::run::{Entry, Grant, RunId, RunStatus, RunView, Signal, ToolInfo, Wait};

use crate::enum_name::enum_name;
use crate::memory::{Memory, MemoryError};
use crate::report::Metrics;
use crate::tool::Registry;

/// Two counts fit in the 10 s that Prometheus gives a scrape.
const TIME_TO_COUNT: Duration = Duration::from_secs(4);

pub struct Service {
    engine: Arc<dyn Engine>,
    config: SharedConfig,
    memory: Arc<Memory>,
    metrics: Arc<Metrics>,
    /// The data folder.
    data: PathBuf,
    reporting: assemble::Reporting,
}

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("{0}")]
    Forbidden(String),
    #[error("{}", .0.iter().map(ConfigError::to_string).collect::<Vec<_>>().join("\n"))]
    InvalidFlow(Vec<ConfigError>),
    #[error("{0}")]
    Invalid(String),
    #[error("this idempotency key was used with another request")]
    KeyReused,
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Memory(#[from] MemoryError),
}

impl Service {
    pub async fn view(&self, caller: &Caller, run: &RunId) -> Result<RunView, ServiceError> {
        require(caller, Role::Viewer)?;
        let run = &self.reach(caller, run).await?;
        let entries = self.engine.entries(run, 0).await?;
        Ok(RunView::of(run, &entries).ok_or_else(|| EngineError::NoSuchRun(run.clone()))?)
    }

    pub async fn entries(
        &self,
        caller: &Caller,
        run: &RunId,
        after: u64,
    ) -> Result<Vec<Entry>, ServiceError> {
        require(caller, Role::Viewer)?;
        let run = &self.reach(caller, run).await?;
        Ok(self.engine.entries(run, after).await?)
    }

    pub async fn next_entries(
        &self,
        caller: &Caller,
        run: &RunId,
        after: u64,
    ) -> Result<Vec<Entry>, ServiceError> {
        require(caller, Role::Viewer)?;
        let run = &self.reach(caller, run).await?;
        Ok(self.engine.next_entries(run, after).await?)
    }

    /// `signed` is given the caller's name.
    pub async fn signal(
        &self,
        caller: &Caller,
        run: &RunId,
        signed: impl FnOnce(String) -> Signal,
    ) -> Result<(), ServiceError> {
        let signal = signed(caller.name.clone());
        let role = match signal {
            Signal::Approve { .. } | Signal::Reject { .. } | Signal::Resend { .. } => Role::Approver,
            Signal::Callback { .. } => Role::Callback,
            Signal::Cancel { .. } | Signal::Retry { .. } => Role::Runner,
            _ => return Err(ServiceError::Forbidden("only runs send this signal".to_owned())),
        };
        require(caller, role)?;
        let run = &self.reach(caller, run).await?;
        if let Signal::Retry { .. } = signal {
            let grant = &self.engine.spec(run).await?.grant;
            if grant.narrowed(&caller.grant) != *grant {
                return Err(ServiceError::Forbidden(format!(
                    "this run has a wider grant than {:?}",
                    caller.name
                )));
            }
        }
        if let (Signal::Callback { slot, .. }, false) = (&signal, caller.has_role(Role::Approver)) {
            // A callback can also settle a doubtful write, which is a person's decision.
            let view = RunView::of(run, &self.engine.entries(run, 0).await?);
            if let Some(Wait::Decision { .. }) = view.and_then(|view| view.node(slot)?.wait.clone()) {
                require(caller, Role::Approver)?;
            }
        }
        Ok(self.engine.signal(run, signal).await?)
    }

    /// The configuration that is in force.
    pub fn config(&self) -> Arc<ActiveConfig> {
        self.config.load_full()
    }

    pub fn replace_config(&self, config: ActiveConfig) {
        self.config.store(Arc::new(config));
    }

    pub fn tools(&self, caller: &Caller) -> Result<Arc<Registry>, ServiceError> {
        require(caller, Role::Viewer).map(|()| self.config.load().tools.clone())
    }

    pub fn flows(&self, caller: &Caller) -> Result<Arc<Library>, ServiceError> {
        require(caller, Role::Viewer).map(|()| self.config.load().flows.clone())
    }

    pub async fn metrics(&self, caller: &Caller) -> Result<String, ServiceError> {
        require(caller, Role::Viewer)?;
        // They name and count every tenant's flows.
        memory::require_every_scope(caller)?;
        for status in [RunStatus::Running, RunStatus::Waiting] {
            // The other metrics matter most while the store is down.
            if let Ok(Ok(runs)) = tokio::time::timeout(TIME_TO_COUNT, self.engine.count(status)).await {
                self.metrics.set_open(status, runs);
            }
        }
        self.metrics
            .set_servers(self.config().tools.servers().map(|(name, outage)| (name, outage.is_none())));
        self.memory.measure().await;
        Ok(self.metrics.text())
    }

    /// Whether the engine answers. Anyone may ask.
    pub async fn probe(&self) -> Result<(), ServiceError> {
        Ok(self.engine.probe().await?)
    }
}

/// The tools, and the health of the MCP servers.
///
/// A grant with some scopes is shown only the tools that it may call, and no server: what a server printed as it
/// failed may be another tenant's.
pub fn inventory(tools: &Registry, grant: &Grant) -> Value {
    let is_tenant = grant.scopes.is_some();
    let servers = tools.servers().filter(|_| !is_tenant).map(|(name, outage)| {
        json!({"name": name, "status": if outage.is_none() { "up" } else { "down" }, "cause": outage})
    });
    let is_shown = |info: &ToolInfo| !is_tenant || grant.permits(&info.name, info.domain).is_ok();
    let described = tools.describe().into_iter().filter(is_shown).map(|info| {
        let mut tool = json!(info);
        if let Some(limits) = tools.limits(&info.name) {
            tool["timeout"] = humantime::format_duration(limits.timeout).to_string().into();
            tool["max_concurrency"] = json!(limits.max_concurrency);
            tool["repeatable"] = limits.repeatable.into();
        }
        tool
    });
    json!({"tools": described.collect::<Vec<_>>(), "servers": servers.collect::<Vec<_>>()})
}

fn require(caller: &Caller, role: Role) -> Result<(), ServiceError> {
    if caller.has_role(role) {
        return Ok(());
    }
    Err(ServiceError::Forbidden(format!(
        "this needs the {} role, which {:?} lacks",
        enum_name(&role),
        caller.name
    )))
}
