//! Prints results as Markdown tables, ready for `docs/performance.md`.

use std::time::Duration;

use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::trial::Trial;
use crate::workload::Workload;

pub struct Row {
    pub peer: &'static str,
    pub trials: Vec<Trial>,
}

impl Row {
    pub fn new(peer: &'static str) -> Self {
        Self { peer, trials: Vec::new() }
    }

    fn median(&self, figure: impl Fn(&Trial) -> Option<f64>) -> Option<f64> {
        median(self.trials.iter().filter_map(figure))
    }

    pub fn requests_per_second(&self) -> Option<f64> {
        self.median(|trial| Some(trial.cost.as_ref()?.requests_per_second))
    }

    pub fn kilobytes(&self) -> Option<f64> {
        self.median(|Trial { loaded, .. }| {
            Some(loaded.request_bytes as f64 / loaded.waits.len() as f64 / 1e3)
        })
    }

    /// Returns the CPU time in microseconds per request.
    pub fn cpu(&self) -> Option<f64> {
        self.median(|trial| Some(micros(trial.cost.as_ref()?.cpu_per_request)))
    }

    fn redis_cpu(&self) -> Option<f64> {
        self.median(|trial| trial.cost.as_ref()?.redis_cpu_per_request.map(micros))
    }

    fn latency(&self, percentile: usize) -> Option<f64> {
        self.median(|trial| Some(micros(trial.alone.percentile(percentile))))
    }

    fn megabytes(&self) -> Option<f64> {
        self.median(|trial| Some(trial.cost.as_ref()?.peak_resident_bytes as f64 / 1e6))
    }

    fn percent_sent(&self) -> Option<f64> {
        self.median(|Trial { loaded, .. }| {
            (loaded.tokens_in > 0).then(|| 100.0 * loaded.tokens_sent as f64 / loaded.tokens_in as f64)
        })
    }
}

pub fn machine(rounds: usize, threads: usize) -> anyhow::Result<()> {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()))?;
    let brand = system.cpus().first().map_or("unknown CPU", |cpu| cpu.brand());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let load = System::load_average()?.one;
    println!("{brand}, {cores} cores, load {load:.1}. Threads per peer: {threads}. Rounds: {rounds}.");
    Ok(())
}

/// CPU is compared with that of the first row that has any.
pub fn table(workload: &Workload, rows: &[Row]) {
    let Some(first) = rows.first() else { return };
    let (requests, floor) = (first.trials[0].loaded.waits.len(), rows.iter().find_map(Row::cpu));
    let kilobytes = first.kilobytes().unwrap_or_default();
    println!("\n{}: {requests} requests of {kilobytes:.1} KB on average\n", workload.name);
    line([
        "Peer",
        "CPU/request",
        "CPU ratio",
        "Redis CPU",
        "Latency p50",
        "Latency p99",
        "Memory",
        "Tokens sent",
    ]);
    line(["---"; 8]);
    for row in rows {
        line([
            row.peer,
            &cell(row.cpu(), 1, " µs"),
            &ratio(row.cpu(), floor),
            &cell(row.redis_cpu(), 1, " µs"),
            &cell(row.latency(50), 0, " µs"),
            &cell(row.latency(99), 0, " µs"),
            &cell(row.megabytes(), 0, " MB"),
            &cell(row.percent_sent(), 0, "%"),
        ]);
    }
}

pub fn line<const N: usize>(cells: [&str; N]) {
    println!("| {} |", cells.map(|cell| format!("{cell:>13}")).join(" | "));
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

pub fn ratio(value: Option<f64>, base: Option<f64>) -> String {
    cell(value.zip(base).map(|(value, base)| value / base), 2, "×")
}

pub fn cell(value: Option<f64>, decimals: usize, unit: &str) -> String {
    value.map(|value| format!("{value:.decimals$}{unit}")).unwrap_or_default()
}

pub fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}
