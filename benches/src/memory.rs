//! Measures each peer's memory with thousands of streams open, and over a long run.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use tokio::task::JoinSet;

use crate::peer::{Peer, PeerEnv};
use crate::process::Process;
use crate::report::line;
use crate::workload::Workload;
use crate::{load, provider, trial};

const OPEN_STREAMS: f64 = 5000.0;
/// This is less than a listener's backlog.
const OPEN_BATCH_SIZE: usize = 50;
const SOAK_SAMPLES: usize = 10;
/// How much of each workload one lap of the soak sends.
const LAP_SCALE: f64 = 0.02;

pub async fn open_streams(peers: &[Box<dyn Peer>], provider: SocketAddr, scale: f64) -> Result<()> {
    let count = ((OPEN_STREAMS * scale) as usize).max(1);
    println!("\nopen-streams: {count} at once\n");
    line(["Peer", "Request", "Memory before", "Memory", "Per stream"]);
    line(["---"; 5]);
    for peer in peers {
        for kilobytes in [1, 100] {
            let folder = tempfile::tempdir()?;
            let env = PeerEnv { connections: 2 * count + 1024, ..PeerEnv::new(folder.path(), provider)? };
            let Some((mut process, _redis)) = trial::start(peer.as_ref(), &env).await? else { continue };
            drop(open(env.listen, 1, kilobytes).await?);
            let before = megabytes(&mut process);
            let mut streams = open(env.listen, count, kilobytes).await.with_context(|| peer.name())?;
            for stream in &mut streams {
                ensure!(matches!(stream.frame().await, Some(Ok(_))), "{} dropped a stream", peer.name());
            }
            let held = megabytes(&mut process);
            line([
                peer.name(),
                &format!("{kilobytes} KB"),
                &format!("{before:.0} MB"),
                &format!("{held:.0} MB"),
                &format!("{:.0} KB", (held - before) * 1e3 / count as f64),
            ]);
        }
    }
    Ok(())
}

pub async fn soak(peers: &[Box<dyn Peer>], provider: SocketAddr, length: Duration) -> Result<()> {
    println!("\nsoak: {length:?} for each peer\n");
    line(["Peer", "Requests", "MB after each tenth"]);
    line(["---"; 3]);
    let workloads = [Workload::small(), Workload::conversations(), Workload::streams()];
    for peer in peers {
        let folder = tempfile::tempdir()?;
        let env = PeerEnv::new(folder.path(), provider)?;
        let Some((mut process, _redis)) = trial::start(peer.as_ref(), &env).await? else { continue };
        let (started, mut laps, mut requests, mut samples) = (Instant::now(), 0, 0, Vec::new());
        while samples.len() < SOAK_SAMPLES {
            laps += 1;
            requests += lap(env.listen, &workloads, laps).await.with_context(|| process.last_log_line())?;
            if started.elapsed() >= length.mul_f64((samples.len() + 1) as f64 / SOAK_SAMPLES as f64) {
                samples.push(format!("{:.0}", megabytes(&mut process)));
            }
        }
        line([peer.name(), &requests.to_string(), &samples.join(" ")]);
    }
    Ok(())
}

/// Sends new text on new connections, and abandons some streams. Returns the number of requests sent.
async fn lap(address: SocketAddr, workloads: &[Workload], seed: u64) -> Result<usize> {
    let mut requests = open(address, OPEN_BATCH_SIZE, 1).await?.len();
    for workload in workloads {
        let traffic = workload.traffic(seed, LAP_SCALE);
        requests += load::send(address.into(), &traffic.loaded, traffic.connections).await?.waits.len();
    }
    Ok(requests)
}

async fn open(address: SocketAddr, count: usize, kilobytes: usize) -> Result<Vec<Incoming>> {
    let request = json!({
        "model": "gpt-4o",
        "messages": [{"role": "user", "content": "Think it over."}],
        "max_tokens": 500,
        "stream": true,
        "user": provider::ENDLESS_USER,
        "metadata": {"padding": "x".repeat(kilobytes * 1000)},
    });
    let (body, mut streams) = (Bytes::from(request.to_string()), Vec::new());
    while streams.len() < count {
        let batch = 0..OPEN_BATCH_SIZE.min(count - streams.len());
        let opening: JoinSet<_> = batch.map(|_| load::open_stream(address, body.clone())).collect();
        streams.extend(opening.join_all().await.into_iter().collect::<Result<Vec<_>>>()?);
    }
    Ok(streams)
}

fn megabytes(process: &mut Process) -> f64 {
    process.usage().resident_bytes as f64 / 1e6
}
