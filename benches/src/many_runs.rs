//! What lists cost among many runs, and how the data folder grows under a steady load with retention on.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use serde_json::json;
use tempfile::TempDir;

use crate::client::Client;
use crate::daemon::Daemon;
use crate::peer::PeerEnv;
use crate::report::line;

const LISTED_RUNS: f64 = 50_000.0;
const CLIENTS: usize = 16;
const TRIES: usize = 21;
const KEEP_SECONDS: u64 = 5;
const SAMPLES: u32 = 6;
const RUNS_A_SECOND: u32 = 40;

/// One tenant has all the runs, of which one in ten waits for an approval. Each tenant then lists its own.
pub async fn lists(orkas: &Path, tool: SocketAddr, scale: f64) -> Result<()> {
    let (folder, each) = (TempDir::new()?, (LISTED_RUNS * scale) as usize / CLIENTS);
    let serve = async |scope: &str| {
        Daemon::configured(orkas, PeerEnv::new(folder.path(), tool)?, &json!({"grant": {"scopes": [scope]}}))
            .await
    };
    let daemon = serve("acme").await?;
    let mut clients = tokio::task::JoinSet::new();
    for _ in 0..CLIENTS {
        let mut client = Client::connect(daemon.listen).await?;
        clients.spawn(async move {
            for run in 0..each {
                let node = if run % 10 == 0 { json!({"approval": "Go on?"}) } else { json!({"value": 1}) };
                client.post("/v1/runs", &json!({"flow": {"nodes": {"a": node}}})).await?;
            }
            anyhow::Ok(())
        });
    }
    clients.join_all().await.into_iter().collect::<Result<()>>()?;
    drop(daemon);
    println!("\nlists: {} runs of acme\n", each * CLIENTS);
    line(["Tenant", "Route", "Median"]);
    line(["---"; 3]);
    for scope in ["globex", "acme"] {
        let mut daemon = serve(scope).await?;
        for route in ["/v1/runs", "/v1/approvals"] {
            let mut times = Vec::new();
            for _ in 0..TRIES {
                let started = Instant::now();
                daemon.client.get(route).await?;
                times.push(started.elapsed());
            }
            times.sort();
            line([scope, route, &format!("{:.1} ms", times[TRIES / 2].as_secs_f64() * 1e3)]);
        }
    }
    Ok(())
}

/// Each run calls a writing tool, and has a large value of its own.
pub async fn disk_use(orkas: &Path, tool: SocketAddr) -> Result<()> {
    let folder = TempDir::new()?;
    let tools = json!({"step": {"http": {"url": format!("http://{tool}/tool")}}});
    let config = json!({"tools": tools, "runs": {"keep": format!("{KEEP_SECONDS}s")}});
    let mut daemon = Daemon::configured(orkas, PeerEnv::new(folder.path(), tool)?, &config).await?;
    println!("\nretention: {RUNS_A_SECOND} runs a second, kept for {KEEP_SECONDS} s\n");
    line(["After", "Runs", "Data folder"]);
    line(["---"; 3]);
    let (started, mut runs) = (Instant::now(), 0);
    for sample in 1..=SAMPLES {
        while started.elapsed() < Duration::from_secs(2 * KEEP_SECONDS) * sample {
            runs += 1;
            let large = format!("{runs} {}", "bulk ".repeat(4000));
            let nodes = json!({"call": {"tool": "step", "args": {"step": runs}}, "large": {"value": large}});
            daemon.begin(Bytes::from(json!({"flow": {"nodes": nodes}}).to_string())).await?;
            tokio::time::sleep_until((started + Duration::from_secs(1) * runs / RUNS_A_SECOND).into()).await;
        }
        let size = format!("{:.1} MB", bytes_in(&folder.path().join("data")) as f64 / 1e6);
        line([&*format!("{} s", started.elapsed().as_secs()), &runs.to_string(), &size]);
    }
    Ok(())
}

/// Files that are created or deleted meanwhile are tolerated.
fn bytes_in(folder: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => bytes_in(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.len()),
    };
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
