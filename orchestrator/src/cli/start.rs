//! `orkas start`, and the flags that it shares with `orkas run`.

use std::path::Path;

use orkas_core::run::MemoryBinding;
use orkas_shared::config::read_text;
use orkas_shared::terminal::print;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::daemon::DaemonClient;
use super::{CliResult, text};

#[derive(clap::Args)]
pub struct Start {
    /// A flow's file, or the name of one that the daemon has
    #[arg(required_unless_present = "agent")]
    flow: Option<String>,
    #[command(flatten)]
    agent: AgentFlags,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    memory: MemoryBinding,
    /// Starting again with the same key gives the same run
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    daemon: DaemonClient,
}

impl Start {
    pub async fn run(self) -> CliResult {
        let mut body = if let Some((agent, inputs)) = self.agent.task() {
            json!({"agent": agent, "inputs": inputs})
        } else if let Some(file) = self.flow.as_ref().filter(|flow| is_file(flow)) {
            json!({"yaml": read_text(Path::new(file))?, "file": file, "inputs": self.inputs.object()?})
        } else {
            json!({"flow": self.flow, "inputs": self.inputs.object()?})
        };
        body["memory"] = json!(self.memory);
        let mut request = self.daemon.request(Method::POST, &["runs"])?.json(&body);
        if let Some(key) = &self.idempotency_key {
            request = request.header("idempotency-key", key);
        }
        let started: Value = self.daemon.send(request).await?;
        Ok(print(&(text::value(&started["id"]) + "\n"))?)
    }
}

/// Whether the argument is a file rather than a flow's name, even if the file is missing.
pub fn is_file(flow: &str) -> bool {
    flow.contains('/') || crate::config::is_flow_file(Path::new(flow))
}

#[derive(clap::Args)]
pub struct AgentFlags {
    /// In place of a flow, the name of an agent
    #[arg(long, value_name = "NAME", requires = "prompt", conflicts_with_all = ["flow", "input"])]
    agent: Option<String>,
    /// The agent's task
    #[arg(
        long,
        value_name = "TEXT",
        requires = "agent",
        conflicts_with = "flow",
        allow_hyphen_values = true
    )]
    prompt: Option<String>,
}

impl AgentFlags {
    /// Returns the agent's name and its run's inputs.
    pub fn task(&self) -> Option<(&str, Value)> {
        Some((self.agent.as_ref()?, json!({"prompt": self.prompt})))
    }
}

#[derive(clap::Args)]
pub struct InputFlags {
    /// An input. One that is not a string is written as JSON; if it has no type, as NAME:=JSON
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    input: Vec<(String, String)>,
}

impl InputFlags {
    pub fn object(&self) -> CliResult<Value> {
        let mut inputs = Map::new();
        for (name, text) in &self.input {
            let (name, value) = match name.strip_suffix(':') {
                Some(name) => {
                    let not_json = |error| format!("the input {name:?} is not JSON: {error}");
                    (name, serde_json::from_str(text).map_err(not_json)?)
                }
                None => (name.as_str(), Value::from(text.as_str())),
            };
            if inputs.insert(name.to_owned(), value).is_some() {
                return Err(format!("the input {name:?} is given twice").into());
            }
        }
        Ok(inputs.into())
    }
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("there is no `=`")
}
