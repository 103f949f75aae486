//! The operations that the API and the command line offer. Each takes the [`Caller`], and checks its role.

mod assemble;
mod audit;
mod backup;
mod erasure;
mod error;
mod find;
mod local;
mod memory;
mod migrate;
mod overview;
mod snapshot;
mod start;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use assemble::ServiceParts;
pub use audit::AuditLine;
pub use backup::back_up;
pub use erasure::forget_scope_offline;
pub use error::ServiceError;
use error::{AccessError, RequestError, Result, RunConflictError};
pub use local::LocalRuns;
pub use migrate::Migration;
use orkas_core::flow::Library;
use orkas_core::run::{Entry, Grant, RunId, RunStatus, RunView, Scope, Signal, ToolInfo, Wait};
pub use overview::{Inbox, require_unscoped_admin};
use serde_json::{Value, json};
pub use start::{RunRequest, find_flow};

use crate::access::{Caller, Role};
use crate::config::{ActiveConfig, SharedConfig};
use crate::engine::Engine;
pub use crate::engine::snapshot::Snapshot;
pub use crate::engine::{AuditEntry, EngineError, RunFilter, RunIndexKey, RunSummary, StateFilter};
use crate::memory::Memory;
use crate::report::Metrics;
use crate::tool::Registry;

/// Two counts fit in the 10 s that Prometheus gives a scrape.
const COUNT_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Service {
    engine: Arc<dyn Engine>,
    config: SharedConfig,
    memory: Arc<Memory>,
    metrics: Arc<Metrics>,
    data: PathBuf,
    background: assemble::BackgroundTasks,
}

impl Service {
    pub async fn view(&self, caller: &Caller, run: &RunId) -> Result<RunView> {
        require(caller, Role::Viewer)?;
        let run = &self.resolve_id(caller, run).await?;
        let entries = self.engine.entries(run, 0).await?;
        Ok(RunView::of(run, &entries).ok_or_else(|| EngineError::NoSuchRun(run.clone()))?)
    }

    pub async fn entries(&self, caller: &Caller, run: &RunId, after: u64) -> Result<Vec<Entry>> {
        require(caller, Role::Viewer)?;
        let run = &self.resolve_id(caller, run).await?;
        Ok(self.engine.entries(run, after).await?)
    }

    pub async fn next_entries(&self, caller: &Caller, run: &RunId, after: u64) -> Result<Vec<Entry>> {
        require(caller, Role::Viewer)?;
        let run = &self.resolve_id(caller, run).await?;
        Ok(self.engine.next_entries(run, after).await?)
    }

    /// `make_signal` is given the caller's name.
    pub async fn signal(
        &self,
        caller: &Caller,
        run: &RunId,
        make_signal: impl FnOnce(String) -> Signal,
    ) -> Result<()> {
        let signal = make_signal(caller.name.clone());
        let role = match signal {
            Signal::Approve { .. } | Signal::Reject { .. } | Signal::Resend { .. } => Role::Approver,
            Signal::Callback { .. } => Role::Callback,
            Signal::Cancel { .. } | Signal::Retry { .. } => Role::Runner,
            _ => return Err(AccessError::InternalSignal.into()),
        };
        require(caller, role)?;
        let run = &self.resolve_id(caller, run).await?;
        if let Signal::Retry { .. } = signal {
            let grant = &self.engine.spec(run).await?.grant;
            if grant.narrowed(&caller.grant) != *grant {
                return Err(AccessError::WiderGrant(run.clone(), caller.name.clone()).into());
            }
        }
        if let (Signal::Callback { slot, .. }, false) = (&signal, caller.has_role(Role::Approver)) {
            // A callback can also settle a write whose outcome is unknown, and only an approver may decide that.
            let view = RunView::of(run, &self.engine.entries(run, 0).await?);
            if let Some(Wait::Decision { .. }) = view.and_then(|view| view.node(slot)?.wait.clone()) {
                require(caller, Role::Approver)?;
            }
        }
        Ok(self.engine.signal(run, signal).await?)
    }

    pub fn config(&self) -> Arc<ActiveConfig> {
        self.config.load_full()
    }

    pub fn replace_config(&self, config: ActiveConfig) {
        self.config.store(Arc::new(config));
    }

    pub fn tools(&self, caller: &Caller) -> Result<Arc<Registry>> {
        require(caller, Role::Viewer).map(|()| self.config.load().tools.clone())
    }

    pub fn flows(&self, caller: &Caller) -> Result<Arc<Library>> {
        require(caller, Role::Viewer).map(|()| self.config.load().flows.clone())
    }

    pub async fn metrics(&self, caller: &Caller) -> Result<String> {
        require(caller, Role::Viewer)?;
        // Metrics name and count the flows of every tenant.
        require_all_scopes(caller)?;
        for status in [RunStatus::Running, RunStatus::Waiting] {
            // The other metrics matter most while the store is down.
            if let Ok(Ok(runs)) = tokio::time::timeout(COUNT_TIMEOUT, self.engine.count(status)).await {
                self.metrics.set_open(status, runs);
            }
        }
        self.metrics
            .set_servers(self.config().tools.servers().map(|(name, outage)| (name, outage.is_none())));
        self.memory.measure().await;
        Ok(self.metrics.text())
    }

    /// Checks that the engine responds. It needs no role.
    pub async fn probe(&self) -> Result<()> {
        Ok(self.engine.probe().await?)
    }
}

/// Lists the tools and the health of the MCP servers.
///
/// A scoped grant sees only the tools that it may call, and no servers, since a server's error output may contain
/// another tenant's data.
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

fn require(caller: &Caller, role: Role) -> Result<()> {
    let missing = || AccessError::MissingRole { role, caller: caller.name.clone() }.into();
    if caller.has_role(role) { Ok(()) } else { Err(missing()) }
}

fn require_scope(grant: &Grant, scope: Option<&Scope>) -> Result<()> {
    let permitted = scope.map_or(Ok(()), |scope| grant.permits_scope(scope));
    Ok(permitted.map_err(AccessError::Grant)?)
}

fn require_all_scopes(caller: &Caller) -> Result<()> {
    if caller.grant.scopes.is_none() { Ok(()) } else { Err(AccessError::Scoped(caller.name.clone()).into()) }
}
