//! Tasks with failing tools, on Orkas and in a plain loop with the same scripted model, and what waiting agents cost.

mod mocks;
mod sequential;
mod task;

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::Client;
use crate::daemon::Daemon;
use crate::peer::PeerEnv;
use crate::process::Process;
use crate::report::line;
use mocks::MockServices;
use task::{ASK, TOOLS, Task};

const TASKS: f64 = 200.0;
const CONCURRENT_TASKS: usize = 50;
const WAITING_AGENTS: f64 = 10_000.0;
const MAX_STEPS: u32 = 20;
const MODEL: &str = "scripted";
const INSTRUCTIONS: &str = "Look up every key, a stage at a time, and give the sum of their values.";

/// What parallel calls save depends on how much of the time is the model's.
const MODEL_LATENCIES: [Duration; 2] = [Duration::from_millis(300), Duration::from_millis(1500)];

#[derive(Clone, Copy)]
enum Peer {
    Loop { retries: u32 },
    Orkas,
}

const PEERS: [(&str, Peer); 3] = [
    ("plain loop", Peer::Loop { retries: 0 }),
    ("loop, retries", Peer::Loop { retries: 2 }),
    ("orkas", Peer::Orkas),
];

pub struct Agents<'a> {
    pub orkas: &'a Path,
    pub gateway: &'a Path,
    pub scale: f64,
}

/// The processes that a trial runs on, which are started afresh for it.
struct Testbed {
    mocks: Arc<MockServices>,
    daemon: Daemon,
    gateway: SocketAddr,
    _gateway: Process,
    _folder: TempDir,
}

impl Agents<'_> {
    pub async fn tasks(&self) -> Result<()> {
        let tasks: Vec<_> = (0..(TASKS * self.scale).max(1.0) as u64).map(Task::new).collect();
        for model_latency in MODEL_LATENCIES {
            println!(
                "\nagents: {} tasks; the model is scripted, and takes {model_latency:?} a reply\n",
                tasks.len()
            );
            line([
                "Peer",
                "Completed",
                "Time/task",
                "Time saved",
                "Tokens/task",
                "Model calls",
                "Tools failed",
                "Daemon CPU/task",
            ]);
            line(["---"; 8]);
            let mut first = None;
            for (name, peer) in PEERS {
                let mut testbed = self.testbed(model_latency, json!({"tools": TOOLS})).await?;
                let cpu_before = testbed.daemon.process.usage().cpu;
                let ends = stream::iter(&tasks).map(|task| testbed.attempt(peer, task));
                let ends: Vec<_> = ends.buffer_unordered(CONCURRENT_TASKS).try_collect().await?;
                let cpu = testbed.daemon.process.usage().cpu.saturating_sub(cpu_before);
                let (counts, count) = (testbed.mocks.counts(), tasks.len() as f64);
                let seconds = ends.iter().map(|(_, took)| took.as_secs_f64()).sum::<f64>() / count;
                line([
                    name,
                    &percent(ends.iter().filter(|(is_right, _)| *is_right).count() as f64 / count),
                    &format!("{seconds:.2} s"),
                    &percent(1.0 - seconds / *first.get_or_insert(seconds)),
                    &format!("{:.0}", counts.tokens as f64 / count),
                    &format!("{:.2}", counts.model_calls as f64 / count),
                    &percent(counts.tool_failures as f64 / counts.tool_calls as f64),
                    &format!("{:.1} ms", cpu.as_secs_f64() * 1e3 / count),
                ]);
            }
        }
        Ok(())
    }

    pub async fn waiting(&self) -> Result<()> {
        let count = (WAITING_AGENTS * self.scale).max(1.0) as usize;
        let mut testbed = self.testbed(Duration::ZERO, json!({"tools": TOOLS, "waits": ["person"]})).await?;
        let (listen, started) = (testbed.daemon.listen, Instant::now());
        let megabytes = |testbed: &mut Testbed| {
            format!("{:.0} MB", testbed.daemon.process.usage().resident_bytes as f64 / 1e6)
        };
        let before = megabytes(&mut testbed);
        let begin = async |agent| {
            let run = settled(listen, format!("{ASK} {}", format!("Case {agent}. ").repeat(200))).await?;
            ensure!(run["agent"]["state"] == "waiting", "an agent does not wait: {}", run["error"]);
            Ok(())
        };
        stream::iter(0..count).map(begin).buffer_unordered(CONCURRENT_TASKS).try_collect::<()>().await?;
        println!("\nwaiting-agents: {count}, each on a person, after a step on a prompt of 2 KB\n");
        line(["Time to start", "Memory before", "Memory after"]);
        line(["---"; 3]);
        line([&format!("{:.1} s", started.elapsed().as_secs_f64()), &before, &megabytes(&mut testbed)]);
        Ok(())
    }

    async fn testbed(&self, model_latency: Duration, mut agent: Value) -> Result<Testbed> {
        let (folder, mocks) = (TempDir::new()?, MockServices::start(model_latency).await?);
        let (env, mut command) = (PeerEnv::new(folder.path(), mocks.address)?, Command::new(self.gateway));
        command.args(["serve", "--upstream", &format!("http://{}/v1", mocks.address)]);
        command.args(["--listen", &env.listen.to_string(), "--admin", &env.admin.to_string()]);
        command.arg("--data").arg(folder.path().join("gateway"));
        let process = Process::start(command, env.listen, folder.path().join("gateway.log")).await?;

        let http = json!({"url": format!("http://{}/tool", mocks.address)});
        let tools = TOOLS
            .map(|name| (name, json!({"http": http, "domain": "read_only", "parameters": parameters()})));
        (agent["model"], agent["instructions"], agent["max_steps"]) =
            (MODEL.into(), INSTRUCTIONS.into(), MAX_STEPS.into());
        let gateway = json!({"url": format!("http://{}/v1", env.listen)});
        let config =
            json!({"gateway": gateway, "tools": Value::from_iter(tools), "agents": {"clerk": agent}});
        let daemon =
            Daemon::configured(self.orkas, PeerEnv::new(folder.path(), mocks.address)?, &config).await?;
        Ok(Testbed { mocks, daemon, gateway: env.listen, _gateway: process, _folder: folder })
    }
}

impl Testbed {
    /// Returns whether the answer was right, and how long it took.
    async fn attempt(&self, peer: Peer, task: &Task) -> Result<(bool, Duration)> {
        let started = Instant::now();
        let answer = match peer {
            Peer::Loop { retries } => {
                sequential::run(self.gateway, self.mocks.address, task.prompt(), retries).await?
            }
            Peer::Orkas => Some(settled(self.daemon.listen, task.prompt()).await?["output"].take()),
        };
        Ok((answer.is_some_and(|answer| answer == task.answer()), started.elapsed()))
    }
}

/// Starts a run of the agent, and returns it once it has ended or waits.
async fn settled(daemon: SocketAddr, prompt: String) -> Result<Value> {
    let mut client = Client::connect(daemon).await?;
    let run = client.post("/v1/runs", &json!({"agent": "clerk", "inputs": {"prompt": prompt}})).await?;
    client.get(&format!("/v1/runs/{}?wait=5m", run["id"].as_str().unwrap_or_default())).await
}

fn parameters() -> Value {
    json!({"type": "object", "properties": {"key": {"type": "integer"}}, "required": ["key"]})
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}
