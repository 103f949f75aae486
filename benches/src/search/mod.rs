//! Memory's search, beside plain FTS5: what it finds, and how fast.

mod corpus;
mod plain;
mod recall;
mod speed;

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::daemon::Daemon;
use crate::peer::PeerEnv;
use crate::process::Process;

const K: usize = 10;

pub struct Search<'a> {
    pub orkas: &'a Path,
    pub gateway: &'a Path,
    pub provider: SocketAddr,
}

/// A daemon, and the gateway through which it embeds.
struct Memory {
    daemon: Daemon,
    gateway: Option<Process>,
}

impl Search<'_> {
    async fn with_words(&self, folder: &TempDir) -> Result<Memory> {
        let env = PeerEnv::new(folder.path(), self.provider)?;
        Ok(Memory { daemon: Daemon::configured(self.orkas, env, &json!({})).await?, gateway: None })
    }

    /// Returns once every item in the folder has its vector.
    async fn with_vectors(&self, folder: &TempDir, upstream: &str, model: &str) -> Result<Memory> {
        let env = PeerEnv::new(folder.path(), self.provider)?;
        let mut command = Command::new(self.gateway);
        command.args(["serve", "--upstream", upstream, "--listen", &env.listen.to_string()]);
        command.args(["--admin", &env.admin.to_string(), "--data"]).arg(folder.path().join("gateway"));
        let gateway = Process::start(command, env.listen, folder.path().join("gateway.log")).await?;
        let config = json!({
            "gateway": {"url": format!("http://{}/v1", env.listen), "key": std::env::var("EMBEDDER_KEY").ok()},
            "memory": {"embedder": {"model": model, "timeout": "1m"}},
        });
        let daemon =
            Daemon::configured(self.orkas, PeerEnv::new(folder.path(), self.provider)?, &config).await?;
        let mut memory = Memory { daemon, gateway: Some(gateway) };
        memory.wait_for_none("/v1/memory-index", "pending").await?;
        Ok(memory)
    }
}

impl Memory {
    fn name(&self) -> &'static str {
        if self.gateway.is_some() { "with vectors" } else { "orkas" }
    }

    async fn import(&mut self, scope: &str, messages: &[Value]) -> Result<()> {
        let body = json!({"messages": messages});
        self.daemon.client.post(&format!("/v1/memory/{scope}/import"), &body).await.map(drop)
    }

    /// Waits for consolidation, because facts and summaries compete with turns in the results.
    async fn consolidated(&mut self, scope: &str) -> Result<()> {
        self.wait_for_none(&format!("/v1/memory/{scope}/items?limit=1"), "unconsolidated").await
    }

    async fn wait_for_none(&mut self, path: &str, field: &str) -> Result<()> {
        loop {
            let status = self.daemon.client.get(path).await?;
            anyhow::ensure!(status["outage"].is_null(), "the embedder failed: {}", status["outage"]);
            if status.get(field).with_context(|| format!("{path} has no {field}"))? == 0 {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// Returns the first source messages of the results.
    async fn find(&mut self, scope: &str, query: &str) -> Result<Vec<String>> {
        let body = json!({"query": query, "k": K});
        let found = self.daemon.client.post(&format!("/v1/memory/{scope}/search"), &body).await?;
        let mut ids = Vec::new();
        for id in list(&found["results"]).iter().flat_map(|result| list(&result["sources"])).map(text) {
            if ids.len() < K && !ids.iter().any(|known| known == id) {
                ids.push(id.to_owned());
            }
        }
        Ok(ids)
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
