//! A real Temporal server that keeps its state in a file, so that it can be restarted.

use std::fs::File;

use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::{Port, Value, binary, eventually};

/// A history is asked to continue as new after this many events, and is terminated at five times as many.
/// Temporal's own figures are 4,096 and 51,200.
const LONG_HISTORY: u32 = 200;
pub const NAMESPACE: &str = "orkas";

pub struct Temporal {
    process: Option<Child>,
    folder: TempDir,
    pub port: Port,
}

impl Temporal {
    pub async fn start() -> Self {
        let mut server = Self { process: None, folder: TempDir::new().unwrap(), port: Port::reserve() };
        server.start_again().await;
        server
    }

    /// Kills the server as a power cut would.
    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    pub async fn start_again(&mut self) {
        let log = File::options().create(true).append(true).open(self.folder.path().join("log")).unwrap();
        let mut server = self.command(&format!(
            "server start-dev --headless --ip 127.0.0.1 --port {} --db-filename state --namespace {NAMESPACE} \
             --dynamic-config-value limit.historyCount.suggestContinueAsNew={LONG_HISTORY} \
             --dynamic-config-value limit.historyCount.error={}",
            self.port.address.port(),
            LONG_HISTORY * 5,
        ));
        let process = server.stdout(log.try_clone().unwrap()).stderr(log).spawn();
        self.process = Some(process.expect("Temporal is installed; try `make conformance`"));
        eventually("Temporal is ready", async || {
            TcpStream::connect(self.port.address).await.is_ok()
                && binary::finish(&mut self.client("workflow count")).await.success
        })
        .await;
    }

    /// Runs the `temporal` command with these arguments, and returns its output.
    pub async fn ask(&self, words: &str) -> String {
        binary::finish(&mut self.client(words)).await.printed()
    }

    /// Lists the executions of the workflows whose ids have this suffix, newest first. The list may lag a little.
    pub async fn executions(&self, end: &str) -> Vec<Value> {
        let mut all: Vec<Value> = serde_json::from_str(&self.ask("workflow list -o json").await).unwrap();
        all.retain(|one| one["execution"]["workflowId"].as_str().unwrap().ends_with(end));
        all
    }

    pub async fn workflow_of(&self, run: &str) -> String {
        let mut found = Vec::new();
        eventually("Temporal lists the run", async || {
            found = self.executions(run).await;
            !found.is_empty()
        })
        .await;
        found[0]["execution"]["workflowId"].as_str().unwrap().to_owned()
    }

    fn client(&self, words: &str) -> Command {
        self.command(&format!("{words} --address {} --namespace {NAMESPACE}", self.port))
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(binary::workspace().join(".tools/backends/bin/temporal"));
        command.args(words.split(' ')).current_dir(&self.folder).kill_on_drop(true);
        command.env_clear().env("HOME", self.folder.path());
        command
    }
}
