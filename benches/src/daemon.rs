//! `orkas serve` on a fresh folder.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::Client;
use crate::peer::PeerEnv;
use crate::process::Process;

pub struct Daemon {
    pub process: Process,
    pub listen: SocketAddr,
    pub client: Client,
}

impl Daemon {
    pub async fn start(binary: &Path, folder: &TempDir, tool: SocketAddr) -> Result<Self> {
        let tools = json!({"step": {"http": {"url": format!("http://{tool}/tool")}, "domain": "read_only"}});
        Self::configured(binary, PeerEnv::new(folder.path(), tool)?, &json!({"tools": tools})).await
    }

    pub async fn configured(
        binary: &Path,
        PeerEnv { folder, listen, .. }: PeerEnv<'_>,
        config: &Value,
    ) -> Result<Self> {
        std::fs::write(folder.join("orkas.yaml"), config.to_string())?;
        let mut command = Command::new(binary);
        command.args(["serve", "--listen", &listen.to_string()]).arg("--data").arg(folder.join("data"));
        command.arg("--config").arg(folder.join("orkas.yaml"));
        let process = Process::start(command, listen, folder.join("log")).await?;
        Ok(Self { process, listen, client: Client::connect(listen).await? })
    }

    /// Measures the time from sending the flow until its end is on disk.
    pub async fn time(&mut self, flow: &Value) -> Result<Duration> {
        let (request, started) = (json!({"flow": flow}).to_string(), Instant::now());
        self.begin(request.into()).await?;
        loop {
            let page = self.client.call("GET", "/v1/runs?limit=1", Bytes::new()).await?;
            match page["runs"][0]["status"].as_str() {
                Some("succeeded") => return Ok(started.elapsed()),
                Some("running") => tokio::time::sleep(Duration::from_millis(5)).await,
                _ => bail!("the run did not succeed: {page}"),
            }
        }
    }

    pub async fn begin(&mut self, request: Bytes) -> Result<()> {
        self.client.call("POST", "/v1/runs", request).await.map(drop)
    }
}
