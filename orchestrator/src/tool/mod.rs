//! Every tool that a run can call. [`Registry::call`] is the only way to one, and it checks the grant first.

mod callable;
mod command;
mod config;
mod error;
mod http;
mod mcp;
mod output;
mod pattern;
mod process;
mod schema;
mod secret;
mod spool;
mod templates;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use callable::Limits;
use callable::Tool;
pub use config::{McpConfig, SetupError, ToolsConfig};
use mcp::McpServer;
use orkas_core::run::{Grant, Json, RunError, RunErrorKind, ToolInfo};
use orkas_shared::config::{ConfigError, did_you_mean};
use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::in_flight::InFlight;

/// The longest name that chat completions allow a function.
const MAX_NAME_BYTES: usize = 64;

pub struct ToolCall<'a> {
    pub tool: &'a str,
    pub args: &'a Value,
    pub grant: &'a Grant,
    /// The idempotency key.
    pub key: &'a str,
    /// An earlier attempt was interrupted, so it may have had its effect.
    pub again: bool,
    /// Overrides the tool's timeout. Time spent queued for `max_concurrency` does not count.
    pub timeout: Option<Duration>,
    pub traceparent: &'a str,
    /// Set once the call has left the queue, and may have its effect.
    pub in_flight: &'a InFlight,
}

#[derive(Default)]
pub struct Registry {
    tools: BTreeMap<String, Arc<Tool>>,
    servers: BTreeMap<String, Arc<McpServer>>,
    /// The servers' settings, from which a reload tells which servers have changed.
    mcp: McpConfig,
    /// A server stops when the last registry that has it is dropped, so calls in flight survive a reload.
    running: BTreeMap<String, Arc<DropGuard>>,
    supervisors: Supervisors,
}

/// The tasks that keep MCP servers connected, for a registry and all that are made from it.
#[derive(Clone, Default)]
pub struct Supervisors {
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Supervisors {
    /// Ends the MCP servers that we started.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Registry {
    /// Returns after one attempt to connect to each MCP server. Only a configuration error fails it, not a server that
    /// is down.
    pub async fn start(tools: &ToolsConfig, mcp: &McpConfig) -> Result<Self, SetupError> {
        Self::default().reconfigured(tools, mcp).await
    }

    /// Like [`Self::start`], but keeps this registry's unchanged MCP servers and each tool's count of calls in flight.
    pub async fn reconfigured(&self, tools: &ToolsConfig, mcp: &McpConfig) -> Result<Self, SetupError> {
        let mut next = Self { supervisors: self.supervisors.clone(), ..Self::new(tools, mcp, self)? };
        for (name, server) in &mut next.servers {
            if self.mcp.get(name) == mcp.get(name) {
                *server = self.servers[name].clone();
                next.running.insert(name.clone(), self.running[name].clone());
            } else {
                let stop = self.supervisors.stopping.child_token();
                self.supervisors.tasks.spawn(server.clone().supervise(stop.clone()));
                next.running.insert(name.clone(), Arc::new(stop.drop_guard()));
            }
        }
        for server in next.servers.values() {
            server.first_attempt().await;
        }
        Ok(next)
    }

    pub fn supervisors(&self) -> Supervisors {
        self.supervisors.clone()
    }

    /// Finds the errors that [`Self::start`] would, and starts nothing.
    pub fn check(tools: &ToolsConfig, mcp: &McpConfig) -> Result<(), SetupError> {
        Self::new(tools, mcp, &Self::default()).map(drop)
    }

    fn new(tools: &ToolsConfig, mcp: &McpConfig, earlier: &Self) -> Result<Self, SetupError> {
        let mut registry = Self { mcp: mcp.clone(), ..Self::default() };
        for (name, config) in mcp {
            let server = McpServer::new(name, config).map_err(|error| error.under(&format!("mcp.{name}")))?;
            registry.servers.insert(name.clone(), Arc::new(server));
        }
        for (name, config) in tools {
            let key = format!("tools.{name}");
            if !pattern::is_name(name) || name.len() > MAX_NAME_BYTES {
                let cause = format!("a tool's name is 1 to {MAX_NAME_BYTES} letters, digits, `_` and `-`");
                return Err(SetupError::at(&key, cause));
            }
            if let Some(server) = registry.server_of(name) {
                let cause = format!("names that start like this belong to the MCP server {:?}", server.name);
                return Err(SetupError::at(&key, cause));
            }
            let mut tool = Tool::configured(name, config).map_err(|error| error.under(&key))?;
            if let Some(earlier) = earlier.tools.get(name)
                && earlier.limits.max_concurrency == tool.limits.max_concurrency
            {
                tool.slots.clone_from(&earlier.slots);
            }
            registry.tools.insert(name.clone(), Arc::new(tool));
        }
        Ok(registry)
    }

    /// Lists the current tools. An MCP server's tools may change.
    pub fn describe(&self) -> Vec<ToolInfo> {
        let remote = self.servers.values().flat_map(|server| server.tools());
        self.tools.values().cloned().chain(remote).map(|tool| tool.info.clone()).collect()
    }

    /// Returns the MCP servers that are down, each with the cause.
    pub fn outages(&self) -> Vec<(&str, String)> {
        self.servers.iter().filter_map(|(name, server)| Some((name.as_str(), server.outage()?))).collect()
    }

    /// Returns each MCP server, with the cause if it is down.
    pub fn servers(&self) -> impl Iterator<Item = (&str, Option<String>)> {
        self.servers.iter().map(|(name, server)| (name.as_str(), server.outage()))
    }

    pub fn limits(&self, tool: &str) -> Option<Limits> {
        self.tools.get(tool).cloned().or_else(|| self.server_of(tool)?.tool(tool)).map(|tool| tool.limits)
    }

    /// Whether it is a command, or the tool of an MCP server that we start.
    pub fn is_local(&self, tool: &str) -> bool {
        match self.server_of(tool) {
            Some(server) => self.mcp[&server.name].command.is_some(),
            None => self.tools.get(tool).is_some_and(|tool| tool.is_command()),
        }
    }

    /// Adds the outage to each check error that is about a tool of an MCP server which is down.
    pub fn explain(&self, errors: &mut [ConfigError]) {
        for error in errors {
            if let Some((server, outage)) = self.outage_behind(error) {
                error.cause += &format!("; MCP server {server:?} is down: {outage}");
            }
        }
    }

    /// Returns the MCP server, and its outage, if the error is about a tool of one that is down.
    pub fn outage_behind(&self, error: &ConfigError) -> Option<(&str, String)> {
        let server = self.server_of(error.unknown_name.as_ref()?)?;
        Some((&server.name, server.outage()?))
    }

    /// Applies the timeout itself, because only it knows whether a late call may have acted. Dropping the future
    /// cancels the call.
    pub async fn call(&self, call: ToolCall<'_>) -> Result<Json, RunError> {
        let tool = match self.server_of(call.tool) {
            Some(server) => server.find(&call).await?,
            None => self.tools.get(call.tool).cloned(),
        };
        let tool = tool.ok_or_else(|| self.unknown(&call))?;
        let permitted = call.grant.permits(call.tool, tool.info.domain);
        permitted.map_err(|cause| RunError::new(RunErrorKind::Refused, cause))?;
        tool.call(&call).await
    }

    fn server_of(&self, tool: &str) -> Option<&Arc<McpServer>> {
        self.servers.get(tool.split_once(mcp::SEPARATOR)?.0)
    }

    fn unknown(&self, call: &ToolCall<'_>) -> RunError {
        let tools = self.describe();
        let granted = tools.iter().filter(|tool| call.grant.permits(&tool.name, tool.domain).is_ok());
        let hint = did_you_mean(call.tool, granted.map(|tool| tool.name.as_str()));
        RunError::new(RunErrorKind::Refused, format!("there is no tool {:?}{hint}", call.tool))
    }
}

#[cfg(test)]
mod tests;
