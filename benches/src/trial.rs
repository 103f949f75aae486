//! One peer, newly started, under one round of one workload.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::load::{self, Endpoint, LoadStats};
use crate::peer::{Peer, PeerEnv};
use crate::process::Process;
use crate::workload::{Session, Traffic};

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(500);

pub struct Trial {
    /// With one call at a time.
    pub alone: LoadStats,
    /// With many calls at once.
    pub loaded: LoadStats,
    /// Absent for a peer that has no process.
    pub cost: Option<Cost>,
}

pub struct Cost {
    pub requests_per_second: f64,
    pub cpu_per_request: Duration,
    pub redis_cpu_per_request: Option<Duration>,
    pub peak_resident_bytes: u64,
}

pub async fn run(peer: &dyn Peer, provider: SocketAddr, traffic: &Traffic) -> Result<Trial> {
    let traffic = &traffic.share(peer.share());
    against(peer, provider, async |endpoint, process, redis| measure(endpoint, traffic, process, redis).await)
        .await
}

/// The first tenth of `sessions` warms the peer up.
pub async fn at_rate(
    peer: &dyn Peer,
    provider: SocketAddr,
    sessions: &[Session],
    rate: u32,
) -> Result<LoadStats> {
    let (warm_up, timed) = sessions.split_at(sessions.len() / 10);
    against(peer, provider, async |endpoint, _, _| {
        load::send(endpoint, warm_up, 16).await?;
        load::send_at_rate(endpoint, timed, rate).await
    })
    .await
}

/// Starts the peer, and passes `work` its process and its Redis, if it has them.
async fn against<T>(
    peer: &dyn Peer,
    provider: SocketAddr,
    work: impl AsyncFnOnce(Endpoint, Option<&mut Process>, Option<&mut Process>) -> Result<T>,
) -> Result<T> {
    let folder = tempfile::tempdir()?;
    let env = PeerEnv::new(folder.path(), provider)?;
    let started = start(peer, &env).await.context(peer.name())?;
    let endpoint = peer.endpoint(&env).context("the peer has no address")?;
    let Some((mut process, mut redis)) = started else { return work(endpoint, None, None).await };
    let outcome = work(endpoint, Some(&mut process), redis.as_mut()).await;
    outcome.with_context(|| format!("{} failed, and {}", peer.name(), process.last_log_line()))
}

/// The peer's process, if it has one, and its Redis.
pub async fn start(peer: &dyn Peer, env: &PeerEnv<'_>) -> Result<Option<(Process, Option<Process>)>> {
    let Some(command) = peer.command(env)? else { return Ok(None) };
    let mut redis = None;
    if peer.needs_redis() {
        redis = Some(Process::start(env.redis_server(), env.redis, env.folder.join("redis.log")).await?);
    }
    let listen = || Some(peer.endpoint(env)?.address);
    Ok(Some((Process::start_anywhere(command, listen, env.folder.join("output")).await?, redis)))
}

async fn measure(
    endpoint: Endpoint,
    traffic: &Traffic,
    process: Option<&mut Process>,
    mut redis: Option<&mut Process>,
) -> Result<Trial> {
    load::send(endpoint, &traffic.warm_up, traffic.connections).await?;
    let alone = load::send(endpoint, &traffic.alone, 1).await?;
    let mut load = std::pin::pin!(load::send(endpoint, &traffic.loaded, traffic.connections));
    let Some(process) = process else { return Ok(Trial { alone, loaded: load.await?, cost: None }) };

    let mut redis_cpu = || redis.as_mut().map(|redis| redis.usage().cpu);
    let (before, redis_before) = (process.usage(), redis_cpu());
    let (started, mut peak) = (Instant::now(), before.resident_bytes);
    let loaded = loop {
        match tokio::time::timeout(MEMORY_SAMPLE_INTERVAL, &mut load).await {
            Ok(stats) => break stats?,
            Err(_) => peak = peak.max(process.usage().resident_bytes),
        }
    };
    let (elapsed, after) = (started.elapsed(), process.usage());
    let each = |(after, before): (Duration, Duration)| {
        after.saturating_sub(before).div_f64(loaded.waits.len() as f64)
    };
    let cost = Cost {
        requests_per_second: loaded.waits.len() as f64 / elapsed.as_secs_f64(),
        cpu_per_request: each((after.cpu, before.cpu)),
        redis_cpu_per_request: redis_cpu().zip(redis_before).map(each),
        peak_resident_bytes: peak.max(after.resident_bytes),
    };
    Ok(Trial { alone, loaded, cost: Some(cost) })
}
