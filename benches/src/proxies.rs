//! The gateway beside other proxies: CPU for each workload, latency at a fixed rate, and a second thread.

use std::iter::zip;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result};

use crate::load::LoadStats;
use crate::peer::{self, Peer};
use crate::report::{self, Row, cell, line, median, micros, ratio};
use crate::trial;
use crate::workload::Workload;

const PACED_REQUESTS: f64 = 450.0;

pub struct Proxies {
    pub provider: SocketAddr,
    pub rounds: usize,
    pub scale: f64,
}

/// One workload's results, with a row for each peer.
pub struct Results {
    pub workload: &'static str,
    pub rows: Vec<Row>,
}

impl Proxies {
    pub async fn workloads(&self, peers: &[&dyn Peer], workloads: &[Workload]) -> Result<Vec<Results>> {
        let mut results = Vec::new();
        for workload in workloads {
            let rows = self.rows(peers, workload).await?;
            report::table(workload, &rows);
            results.push(Results { workload: workload.name, rows });
        }
        let named = |name| results.iter().find(|results| results.workload == name);
        if let Some((usual, large)) = named("conversations").zip(named("large")) {
            growth(&usual.rows, &large.rows);
        }
        Ok(results)
    }

    /// What each peer adds is measured from the first, which is no proxy at all.
    pub async fn latency(&self, peers: &[&dyn Peer], rate: u32) -> Result<()> {
        let mut all_stats: Vec<Vec<LoadStats>> = peers.iter().map(|_| Vec::new()).collect();
        for round in 0..self.rounds {
            let sessions = Workload::small().sessions(round as u64, (PACED_REQUESTS * self.scale) as usize);
            for (peer, all_stats) in zip(peers, &mut all_stats) {
                all_stats
                    .push(trial::at_rate(*peer, self.provider, &sessions, rate).await.context("latency")?);
            }
        }
        println!("\nlatency: {} small requests, at {rate} a second\n", all_stats[0][0].waits.len());
        line(["Peer", "p50", "p99", "Added p50", "Added p99"]);
        line(["---"; 5]);
        let percentiles = |all_stats: &[LoadStats]| {
            [50, 99].map(|percent| median(all_stats.iter().map(|stats| micros(stats.percentile(percent)))))
        };
        let direct = percentiles(&all_stats[0]);
        for (peer, all_stats) in zip(peers, &all_stats) {
            let own = percentiles(all_stats);
            let added = [0, 1].map(|at| own[at].zip(direct[at]).map(|(own, direct)| own - direct));
            let [[p50, p99], [added_p50, added_p99]] = [own, added].map(|it| it.map(|it| cell(it, 0, " µs")));
            line([peer.name(), &p50, &p99, &added_p50, &added_p99]);
        }
        Ok(())
    }

    /// A lock that threads share would show as more CPU for each request.
    pub async fn threads(&self, gateway: &Path) -> Result<()> {
        let (one, two) = (peer::fast(gateway, 1), peer::fast(gateway, 2));
        // The first of each list is no proxy, and so has no threads.
        let pairs: Vec<_> = zip(&one, &two).skip(1).flat_map(|(one, two)| [&**one, &**two]).collect();
        let rows = self.rows(&pairs, &Workload::small()).await?;
        println!("\nthreads: small requests, on one thread and on two\n");
        line(["Peer", "CPU/request 1", "CPU/request 2", "Requests/s 1", "Requests/s 2", "Speed-up"]);
        line(["---"; 6]);
        for [one, two] in rows.as_chunks().0 {
            let rates = [one, two].map(Row::requests_per_second);
            let (cpu, rate) =
                ([one, two].map(|row| cell(row.cpu(), 1, " µs")), rates.map(|it| cell(it, 0, "")));
            line([one.peer, &cpu[0], &cpu[1], &rate[0], &rate[1], &ratio(rates[1], rates[0])]);
        }
        Ok(())
    }

    async fn rows(&self, peers: &[&dyn Peer], workload: &Workload) -> Result<Vec<Row>> {
        let mut rows: Vec<_> = peers.iter().map(|peer| Row::new(peer.name())).collect();
        // Peers take turns, so that a slow spell of the machine falls on all of them.
        for round in 0..self.rounds {
            let traffic = workload.traffic(round as u64, self.scale);
            for (peer, row) in zip(peers, &mut rows) {
                row.trials.push(trial::run(*peer, self.provider, &traffic).await.context(workload.name)?);
            }
        }
        Ok(rows)
    }
}

fn growth(usual: &[Row], large: &[Row]) {
    println!("\nlarge against conversations\n");
    line(["Peer", "Body ratio", "CPU ratio"]);
    line(["---"; 3]);
    for (usual, large) in zip(usual, large).filter(|(usual, _)| usual.cpu().is_some()) {
        line([usual.peer, &ratio(large.kilobytes(), usual.kilobytes()), &ratio(large.cpu(), usual.cpu())]);
    }
}
