//! Durable steps a second, on Orkas and on LangGraph, and what waiting runs cost.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::daemon::Daemon;
use crate::report::line;

const STEPS: f64 = 1000.0;
const WAITING_RUNS: f64 = 10_000.0;
const CONCURRENCY: usize = 32;
const ON_LANGGRAPH: &str = include_str!("on_langgraph.py");

pub struct Flows<'a> {
    pub orkas: &'a Path,
    /// A Python that has LangGraph.
    pub python: &'a Path,
    pub tool: SocketAddr,
    pub rounds: usize,
    pub scale: f64,
}

impl Flows<'_> {
    pub async fn steps(&self) -> Result<()> {
        let steps = self.scaled(STEPS);
        for shape in ["chain", "fan-out"] {
            let (mut times, mut syncs): ([Vec<Duration>; 4], _) = (Default::default(), Vec::new());
            for _ in 0..self.rounds {
                times[0].push(self.on_orkas(shape, steps).await?);
                times[1].push(self.on_orkas(shape, steps * 10).await?);
                times[2].push(self.on_langgraph(shape, "nodes", steps)?);
                times[3].push(self.on_langgraph(shape, "one-node", steps)?);
                syncs.push(sync_time()?);
            }
            println!("\nflows, {shape}: one sync of this disk takes {} µs\n", median(syncs).as_micros());
            line(["Peer", "Steps", "Time", "Steps/s", "Orkas ratio"]);
            line(["---"; 5]);
            let seconds = times.map(|times| median(times).as_secs_f64());
            let rows =
                [("orkas", steps), ("orkas", steps * 10), ("LangGraph", steps), ("LG, one node", steps)];
            for ((peer, count), time) in rows.into_iter().zip(seconds) {
                let (rate, ratio) = (count as f64 / time, time / seconds[0]);
                let cells =
                    [count.to_string(), format!("{time:.3} s"), format!("{rate:.0}"), format!("{ratio:.1}×")];
                line([peer, &cells[0], &cells[1], &cells[2], &cells[3]]);
            }
        }
        Ok(())
    }

    pub async fn waiting(&self) -> Result<()> {
        let (runs, folder) = (self.scaled(WAITING_RUNS), TempDir::new()?);
        let nodes = json!({"ask": {"approval": "Go on?"}, "nap": {"timer": "30d"}});
        let request = Bytes::from(json!({"flow": {"nodes": nodes}}).to_string());
        let show = |moment, daemon: &mut Daemon, started: Instant| {
            let time = format!("{:.3} s", started.elapsed().as_secs_f64());
            line([moment, &time, &format!("{:.0} MB", daemon.process.usage().resident_bytes as f64 / 1e6)]);
        };
        println!("\nwaiting-runs: {runs}, each on an approval and a timer\n");
        line(["After", "Time", "Memory"]);
        line(["---"; 3]);

        let started = Instant::now();
        let mut daemon = Daemon::start(self.orkas, &folder, self.tool).await?;
        show("start-up", &mut daemon, started);
        let started = Instant::now();
        for _ in 0..runs {
            daemon.begin(request.clone()).await?;
        }
        show("starting them", &mut daemon, started);
        drop(daemon);
        let started = Instant::now();
        show("a restart", &mut Daemon::start(self.orkas, &folder, self.tool).await?, started);
        Ok(())
    }

    fn scaled(&self, count: f64) -> usize {
        ((count * self.scale) as usize).max(1)
    }

    async fn on_orkas(&self, shape: &str, steps: usize) -> Result<Duration> {
        let node = |step: usize| {
            let needs = step.checked_sub(1).filter(|_| shape == "chain").map(|last| format!("n{last}"));
            (format!("n{step}"), json!({"tool": "step", "args": {"step": step}, "needs": needs.as_slice()}))
        };
        let flow = json!({"concurrency": CONCURRENCY, "nodes": Value::from_iter((0..steps).map(node))});
        let folder = TempDir::new()?;
        Daemon::start(self.orkas, &folder, self.tool).await?.time(&flow).await.context("orkas")
    }

    fn on_langgraph(&self, shape: &str, form: &str, steps: usize) -> Result<Duration> {
        let (mut command, folder) = (Command::new(self.python), TempDir::new()?);
        command.env_clear().args(["-c", ON_LANGGRAPH, shape, form]);
        command.args([steps.to_string(), CONCURRENCY.to_string(), self.tool.to_string()]);
        let output = command.arg(folder.path().join("checkpoints.db")).output();
        let output = output.with_context(|| format!("cannot run {}", self.python.display()))?;
        ensure!(output.status.success(), "LangGraph: {}", String::from_utf8_lossy(&output.stderr));
        Ok(Duration::from_secs_f64(str::from_utf8(&output.stdout)?.trim().parse()?))
    }
}

/// Measures one disk sync, which is the shortest time that a durable step can take.
fn sync_time() -> Result<Duration> {
    let folder = TempDir::new()?;
    let file = File::create(folder.path().join("log"))?;
    let append = |page: u64| {
        let started = Instant::now();
        file.write_all_at(&[1; 4096], page * 4096).and_then(|()| file.sync_all()).map(|()| started.elapsed())
    };
    Ok(median((0..100).map(append).collect::<Result<_, _>>()?))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
