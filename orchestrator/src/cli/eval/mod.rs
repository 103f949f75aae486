//! `orkas eval`: runs cases against one or two versions, in this process.

mod show;
mod trial;

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use orkas_shared::terminal::print;

use super::config_flags::{ConfigFlags, GatewayFlag, GrantFlags, stop_signal, with_tools};
use super::local::INTERRUPTED;
use super::{CliResult, check, text};
use crate::access::Caller;
use crate::config::Config;
use crate::eval::{Case, EvalReport, Thresholds, Trial, read_cases};
use crate::id::new_run_id;
use crate::service::{Service, ServiceParts};
use trial::EvalTarget;

const REGRESSION: u8 = 4;

#[derive(clap::Args)]
pub struct Eval {
    /// A YAML, JSON, JSON Lines, CSV or TSV file
    cases: PathBuf,
    /// agent/NAME, flow/NAME, flow/NAME@VERSION or a flow's file
    baseline: String,
    /// A second version, to compare with the first
    candidate: Option<String>,
    /// Run the candidate, or else the same name, under this other configuration
    #[arg(long, value_name = "FILE")]
    candidate_config: Option<PathBuf>,
    /// How often each case is run
    #[arg(long, default_value = "1", value_name = "N")]
    repeat: NonZeroU16,
    /// How many runs go at once
    #[arg(long, default_value = "4", value_name = "N")]
    concurrency: NonZeroU16,
    /// A run that takes longer is cancelled, and fails
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// The share of runs that must pass [default: 100 for one version, 0 for two]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    min_success: Option<f64>,
    /// How many cases may pass less often under the candidate
    #[arg(long, default_value_t = 0, value_name = "N")]
    max_worse: usize,
    /// How much the candidate's tokens and cost may rise
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    max_increase: Option<f64>,
    /// Print the report, with every run's output, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    grant: GrantFlags,
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    gateway: GatewayFlag,
}

impl Eval {
    pub async fn run(self) -> CliResult<ExitCode> {
        let (cases, config) = (read_cases(&self.cases)?, self.config_flags.load()?);
        let other = self.candidate_config.as_deref().map(|file| Config::load(Some(file))).transpose()?;
        if self.max_increase.is_some() && self.candidate.is_none() && other.is_none() {
            return Err("--max-increase needs a second version".into());
        }
        let (data, stop) = (config.server.data.clone(), stop_signal()?);
        let report = self.with_service(config, &data, async |service, caller| {
            let version =
                |name: &String| EvalTarget { name: name.clone(), label: name.clone(), service, caller };
            let (Some(other), Some(file)) = (other, &self.candidate_config) else {
                let versions: Vec<_> =
                    [&self.baseline].into_iter().chain(&self.candidate).map(version).collect();
                return self.compare(&versions, &cases, stop).await;
            };
            self.with_service(other, &data, async |service, caller| {
                let name = self.candidate.as_ref().unwrap_or(&self.baseline).clone();
                let candidate =
                    EvalTarget { label: format!("{name} in {}", file.display()), name, service, caller };
                self.compare(&[version(&self.baseline), candidate], &cases, stop).await
            })
            .await
        });
        let Some(report) = report.await? else { return Ok(INTERRUPTED.into()) };
        if self.json {
            text::print_json(&report)?;
        } else {
            print(&show::tables(&report))?;
        }
        report.regressions.iter().for_each(|cause| eprintln!("regression: {}", text::lines(cause)));
        Ok(if report.regressions.is_empty() { ExitCode::SUCCESS } else { REGRESSION.into() })
    }

    /// Runs `work` on a temporary journal, which is deleted afterwards.
    async fn with_service<T>(
        &self,
        config: Config,
        data: &Path,
        work: impl AsyncFnOnce(&Service, &Caller) -> CliResult<T>,
    ) -> CliResult<T> {
        let (caller, gateway) =
            (Caller::local(self.grant.over(config.grant.clone())), self.gateway.client(&config.gateway)?);
        let folder = data.join("eval").join(&*new_run_id().0);
        with_tools(&config.tools, &config.mcp, async |tools| {
            check::print_outages(&tools);
            let service = Service::open(
                ServiceParts { config: config.activate(tools), gateway, memory: config.memory.clone() },
                &Default::default(),
                &folder,
            )
            .await?;
            let outcome = work(&service, &caller).await;
            service.stop().await;
            std::fs::remove_dir_all(&folder).ok();
            outcome
        })
        .await
    }

    /// Returns `None` if it was interrupted.
    async fn compare(
        &self,
        versions: &[EvalTarget<'_>],
        cases: &[Case],
        stop: impl Future,
    ) -> CliResult<Option<EvalReport>> {
        trial::check(versions, cases).await?;
        // The versions take turns, so that a slow minute at the provider slows both.
        let repeat = usize::from(self.repeat.get());
        let runs =
            (0..cases.len() * repeat).flat_map(|run| (0..versions.len()).map(move |at| (run / repeat, at)));
        let bar = ProgressBar::new((cases.len() * repeat * versions.len()) as u64);
        let trials = stream::iter(runs)
            .map(async |(case, at)| {
                CliResult::Ok((case, at, versions[at].run(&cases[case], self.timeout).await?))
            })
            .buffer_unordered(self.concurrency.get().into())
            .inspect(|_| bar.inc(1));
        let trials: Option<Vec<_>> = tokio::select! {
            trials = trials.try_collect() => Some(trials?),
            _ = stop => None,
        };
        bar.finish_and_clear();
        let Some(trials) = trials else { return Ok(None) };
        let no_runs = || versions.iter().map(|_| Vec::<Trial>::new()).collect::<Vec<_>>();
        let mut results: Vec<_> = cases.iter().map(|case| (case.name.clone(), no_runs())).collect();
        trials.into_iter().for_each(|(case, at, trial)| results[case].1[at].push(trial));
        let thresholds = Thresholds {
            min_success: self.min_success,
            worse_cases: self.max_worse,
            max_increase: self.max_increase,
        };
        Ok(Some(EvalReport::new(
            versions.iter().map(|version| version.label.clone()).collect(),
            results,
            thresholds,
        )))
    }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("expected a percentage, such as 95")
}
