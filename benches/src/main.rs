//! Runs the same traffic through the gateway and its peers, and prints what each one cost.
//! `docs/performance.md` gives the method.

mod agents;
mod client;
mod daemon;
mod flows;
mod load;
mod many_runs;
mod memory;
mod peer;
mod plot;
mod process;
mod provider;
mod proxies;
mod report;
mod search;
mod trial;
mod workload;

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;

use workload::Workload;

#[derive(Parser)]
#[command(about = "Measures the gateway and the orchestrator beside their peers")]
struct Options {
    /// The `orkas-gateway` binary to measure
    #[arg(long)]
    gateway: PathBuf,
    /// The `orkas` binary to measure
    #[arg(long)]
    orkas: PathBuf,
    /// A Python that has LangGraph
    #[arg(long, default_value = ".tools/langgraph/bin/python")]
    python: PathBuf,
    /// The folder in which TensorZero and LiteLLM may be installed
    #[arg(long, default_value = ".tools")]
    tools: PathBuf,
    /// Also replay your own conversations: JSON Lines, each with `messages` and perhaps `tools`
    #[arg(long, value_name = "FILE")]
    transcripts: Option<PathBuf>,
    /// Also measure memory's recall on these conversations: JSON Lines, each with `sessions` and `questions`
    #[arg(long, value_name = "FILE", required_if_eq("only", "recall"))]
    locomo: Option<PathBuf>,
    /// Measure recall with this provider's vectors too. Its key, if it has one, is read from EMBEDDER_KEY
    #[arg(long, num_args = 2, value_names = ["URL", "MODEL"], requires = "locomo")]
    embedder: Vec<String>,
    /// Run only the workloads with these names
    #[arg(long, value_name = "NAME", value_parser = ["small", "conversations", "large", "streams", "transcripts", "latency", "threads", "open-streams", "flows", "waiting-runs", "lists", "retention", "agents", "waiting-agents", "search", "recall"])]
    only: Vec<String>,
    /// How often each peer runs each workload; the median is shown
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// Threads or workers for each peer
    #[arg(long, default_value = "1")]
    threads: NonZeroUsize,
    /// Multiplies the amount of traffic
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Requests a second in the `latency` workload
    #[arg(long, default_value = "50")]
    rate: NonZeroU32,
    /// Draw each peer's CPU per request into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Leave out TensorZero and LiteLLM, even if they are installed
    #[arg(long)]
    quick: bool,
    /// Instead, send mixed traffic through each peer for this long and show its memory over time
    #[arg(long, value_name = "SECONDS")]
    soak: Option<u64>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    rlimit::increase_nofile_limit(1 << 20)?;
    let is_wanted = |name: &str| options.only.is_empty() || options.only.iter().any(|only| only == name);
    let mut workloads =
        vec![Workload::small(), Workload::conversations(), Workload::large(), Workload::streams()];
    workloads.extend(options.transcripts.as_deref().map(Workload::transcripts).transpose()?);
    workloads.retain(|workload| is_wanted(workload.name));
    let peers = peer::fast(&options.gateway, options.threads.get());
    let provider = provider::start()?;

    report::machine(options.rounds.get(), options.threads.get())?;
    if let Some(seconds) = options.soak {
        return memory::soak(&peers, provider, Duration::from_secs(seconds)).await;
    }
    let others =
        if options.quick { Vec::new() } else { peer::installed(&options.tools, options.threads.get()) };
    let everyone: Vec<_> = peers.iter().chain(&others).map(Box::as_ref).collect();
    let proxies = proxies::Proxies { provider, rounds: options.rounds.get(), scale: options.scale };
    let results = proxies.workloads(&everyone, &workloads).await?;
    if let Some(file) = &options.plot {
        std::fs::write(file, plot::cpu(&results)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    if is_wanted("latency") {
        proxies.latency(&everyone, options.rate.get()).await?;
    }
    if is_wanted("threads") {
        proxies.threads(&options.gateway).await?;
    }
    if is_wanted("open-streams") {
        memory::open_streams(&peers, provider, options.scale).await?;
    }
    let Options { orkas, python, rounds, scale, .. } = &options;
    let flows = flows::Flows { orkas, python, tool: provider, rounds: rounds.get(), scale: *scale };
    if is_wanted("flows") {
        flows.steps().await?;
    }
    if is_wanted("waiting-runs") {
        flows.waiting().await?;
    }
    if is_wanted("lists") {
        many_runs::lists(orkas, provider, *scale).await?;
    }
    if is_wanted("retention") {
        many_runs::disk_use(orkas, provider).await?;
    }
    let agents = agents::Agents { orkas, gateway: &options.gateway, scale: *scale };
    if is_wanted("agents") {
        agents.tasks().await?;
    }
    if is_wanted("waiting-agents") {
        agents.waiting().await?;
    }
    let search = search::Search { orkas, gateway: &options.gateway, provider };
    if let Some(file) = options.locomo.as_deref().filter(|_| is_wanted("recall")) {
        search.recall(file, options.embedder.first_chunk().map(|[url, model]| (&**url, &**model))).await?;
    }
    if is_wanted("search") {
        search.speed(*scale).await?;
    }
    Ok(())
}
