//! The registry against real programs, real MCP servers and a local HTTP server.

mod command;
mod http;
mod mcp;
mod setup;

use std::path::Path;
use std::time::Duration;

use orkas_core::run::{Domain, Grant, RunError, RunErrorKind};
use serde_json::{Value, json};

use super::{Registry, SetupError, ToolCall};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const SHORT: Duration = Duration::from_millis(300);

async fn try_start(tools: Value, mcp: Value) -> Result<Registry, SetupError> {
    Registry::start(&serde_json::from_value(tools).unwrap(), &serde_json::from_value(mcp).unwrap()).await
}

/// Starts a registry whose only tool is `t`.
async fn one(tool: Value) -> Registry {
    try_start(json!({"t": tool}), json!({})).await.unwrap()
}

impl Registry {
    async fn call_tool(&self, tool: &str, args: Value) -> Result<Value, RunError> {
        self.call_tool_with(tool, args, |_| ()).await
    }

    async fn call_tool_with(
        &self,
        tool: &str,
        args: Value,
        change: fn(&mut ToolCall),
    ) -> Result<Value, RunError> {
        let grant = Grant::default();
        let (args, grant, traceparent) = (&args, &grant, TRACEPARENT);
        let in_flight = &crate::in_flight::InFlight::default();
        let mut call =
            ToolCall { tool, args, grant, key: "key-1", again: false, timeout: None, traceparent, in_flight };
        change(&mut call);
        self.call(call).await.map(|output| (*output).clone())
    }

    fn domain(&self, tool: &str) -> Option<Domain> {
        self.describe().iter().find(|info| info.name == tool).map(|info| info.domain)
    }
}

#[track_caller]
fn assert_fails(result: Result<Value, RunError>, kind: RunErrorKind, words: &str) {
    let failure = result.unwrap_err();
    assert!(failure.kind == kind && failure.cause.contains(words), "{failure:?}");
}

async fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let wait = async {
        while !is_so() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect(what);
}

/// Waits for the process id that a program writes to `file`.
async fn pid_in(file: &Path) -> String {
    let read = || std::fs::read_to_string(file).unwrap_or_default();
    eventually("the program writes its id", || read().ends_with('\n')).await;
    read().trim().to_owned()
}

async fn assert_ends(pid: &str) {
    // A zombie has ended, though in a container nothing may reap it.
    let state = || std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    eventually("the process ends", || matches!(state().trim_ascii().first(), None | Some(b'Z'))).await;
}
