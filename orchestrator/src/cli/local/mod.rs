//! `orkas run`: one run, in this process, as durable as the daemon's.

mod follow;
mod goal;
mod progress;

use std::path::Path;
use std::process::ExitCode;

use orkas_shared::telemetry::{Logging, Tracing};
use orkas_shared::terminal::print;
use serde_json::Value;

pub use follow::{Answers, POLL_INTERVAL, questions, send_signal};
use follow::{Follower, Question};
use goal::GoalFlags;
use orkas_core::flow::{self, CheckContext, Planner};
use orkas_core::run::{Grant, MemoryBinding, RunId, RunSpec, RunStatus, RunView, Signal, Wait};
use progress::RunProgress;

use super::config_flags::{ConfigFlags, GatewayFlag, GrantFlags, stop_signal, with_tools};
use super::shutdown::finish_writes;
use super::start::{AgentFlags, InputFlags, is_file, pair};
use super::{CliResult, check, inspect, text};
use crate::access::Caller;
use crate::config::read_flow;
use crate::id::new_run_id;
use crate::service::LocalRuns;
use crate::service::{Service, ServiceError, ServiceParts, find_flow};

const WAITING: u8 = 3;
pub const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct RunArgs {
    /// A flow's file, or the name of one that the configuration has
    #[arg(required_unless_present_any = ["resume", "agent", "goal"])]
    flow: Option<String>,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    agent: AgentFlags,
    #[command(flatten)]
    memory: MemoryBinding,
    /// Go on with a run that was interrupted, waits or failed
    #[arg(long, value_name = "RUN", conflicts_with_all = ["flow", "agent", "input", "tool", "scope", "session"])]
    resume: Option<String>,
    /// Approve this node when it asks
    #[arg(long, value_name = "NODE")]
    approve: Vec<String>,
    /// Say this to an agent that asks at this node
    #[arg(long, value_name = "NODE=TEXT", value_parser = answer)]
    answer: Vec<(String, String)>,
    /// Give this to a node that waits for a callback
    #[arg(long, value_name = "NODE=JSON", value_parser = callback)]
    callback: Vec<(String, Value)>,
    /// Print the whole run, and not only its output
    #[arg(long)]
    json: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    grant: GrantFlags,
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    gateway: GatewayFlag,
    #[command(flatten)]
    planning: GoalFlags,
}

impl RunArgs {
    pub async fn run(self) -> CliResult<ExitCode> {
        let mut config = self.config_flags.load()?;
        config.memory.folder = Some(config.server.data.clone());
        let (local_runs, caller) =
            (LocalRuns::under(&config.server.data), Caller::local(self.grant.over(config.grant.clone())));
        let gateway = self.gateway.client(&config.gateway)?;
        let _logging = std::env::var_os("ORKAS_LOG").map(|_| Logging::start()).transpose()?;
        let _tracing = Tracing::start("orkas")?;
        with_tools(&config.tools, &config.mcp, async |tools| {
            check::print_outages(&tools);
            let id = self.resume.as_deref().map_or_else(new_run_id, |id| RunId(id.into()));
            let context =
                CheckContext { tools: &tools.describe(), flows: &config.flows, grant: &caller.grant };
            let spec = self.spec(&id, &config.planner, &context, &caller)?;
            let spec = spec.map(|spec| RunSpec { memory: self.memory.clone(), ..spec });
            let folder = local_runs.folder(&id).filter(|folder| spec.is_some() || folder.exists());
            let folder = folder
                .ok_or_else(|| format!("`orkas run` left no run {id} in {}", config.server.data.display()))?;
            let stop = stop_signal()?;
            let service = Service::open(
                ServiceParts { config: config.activate(tools), gateway, memory: config.memory.clone() },
                &Default::default(),
                &folder,
            )
            .await?;
            let outcome = self.drive(&service, &caller, &local_runs, (&id, spec), stop).await;
            finish_writes(&service, &caller, &id, config.server.shutdown_timeout).await;
            service.stop().await;
            outcome
        })
        .await
    }

    /// Returns `None` for a run that is resumed.
    fn spec(
        &self,
        id: &RunId,
        defaults: &Planner,
        context: &CheckContext,
        caller: &Caller,
    ) -> CliResult<Option<RunSpec>> {
        if let Some(goal) = self.planning.goal.clone() {
            let planner = self.planning.planner(&self.grant.tool).over(defaults);
            return Ok(Some(flow::goal_spec(
                id,
                (goal, planner),
                self.inputs.object()?,
                context,
                &caller.name,
            )?));
        }
        if let Some((agent, inputs)) = self.agent.task() {
            let checked = flow::check_agent(agent, context).map_err(ServiceError::InvalidFlow)?;
            return Ok(Some(checked.spec(id, inputs, caller.grant.clone(), &caller.name)?));
        }
        let Some(flow) = &self.flow else { return Ok(None) };
        let file = is_file(flow).then(|| read_flow(Path::new(flow))).transpose()?;
        let source = file.as_ref().map_or_else(|| find_flow(context.flows, flow), Ok)?;
        let checked = flow::check(source, context).map_err(ServiceError::InvalidFlow)?;
        Ok(Some(checked.spec(id, self.inputs.object()?, caller.grant.clone(), &caller.name)?))
    }

    async fn drive(
        &self,
        service: &Service,
        caller: &Caller,
        local_runs: &LocalRuns,
        (id, spec): (&RunId, Option<RunSpec>),
        stop: impl Future<Output = ()>,
    ) -> CliResult<ExitCode> {
        let mut run = match spec {
            Some(spec) => {
                service.launch(caller, id, spec).await?;
                let entries = service.entries(caller, id, 0).await?;
                RunView::of(id, entries.get(..1).unwrap_or_default()).ok_or("the run has no start")?
            }
            None => resume(service, id).await?,
        };
        local_runs.save(&run)?;
        if !self.quiet {
            eprintln!("run {id}");
        }
        let answers = Answers {
            approve: self.approve.clone(),
            texts: self.answer.iter().cloned().collect(),
            callbacks: self.callback.iter().cloned().collect(),
        };
        let mut follower =
            Follower { service, caller, local_runs, answers, progress: RunProgress::new(&run, self.quiet) };
        let unanswered = tokio::select! {
            unanswered = follower.follow(&mut run) => Some(unanswered?),
            () = stop => None,
        };
        drop(follower);
        local_runs.save(&run)?;
        let code = self.conclude(&run, unanswered)?;
        self.planning.save(&run).map(|()| code)
    }

    /// `unanswered` is `None` if the run was interrupted.
    fn conclude(&self, run: &RunView, unanswered: Option<Vec<Question>>) -> CliResult<ExitCode> {
        if !self.quiet || run.status != RunStatus::Succeeded {
            eprintln!("{}", inspect::summary(run));
        }
        if self.json {
            text::print_json(run)?;
        } else if run.plan.as_ref() == Some(&run.output) {
            print(&(text::lines(&flow::to_yaml(&run.output)) + "\n"))?;
        } else if !run.output.is_null() {
            print(&(text::value(&run.output) + "\n"))?;
        }
        let resume =
            format!("orkas run --resume {}{}{}", run.id, self.config_flags.flags(), self.gateway.flag());
        Ok(match (run.status, unanswered) {
            (RunStatus::Succeeded, _) => ExitCode::SUCCESS,
            (RunStatus::Cancelled, _) => ExitCode::FAILURE,
            (RunStatus::Failed, _) => {
                eprintln!("to run the failed nodes again: {resume}");
                ExitCode::FAILURE
            }
            (_, None) => {
                eprintln!("interrupted; to go on: {resume}");
                INTERRUPTED.into()
            }
            (_, Some(questions)) => {
                for Question { slot, wait, .. } in questions {
                    let flag = match wait {
                        Wait::Callback { .. } => {
                            format!("--callback {}", text::shell_word(&format!("{slot}=JSON")))
                        }
                        Wait::Question { .. } => {
                            format!("--answer {}", text::shell_word(&format!("{slot}=TEXT")))
                        }
                        _ => format!("--approve {}", text::shell_word(&slot.to_string())),
                    };
                    eprintln!(
                        "{}",
                        text::lines(&format!("{slot}: {}\n  {resume} {flag}", text::wait(&wait)))
                    );
                }
                WAITING.into()
            }
        })
    }
}

/// The run keeps the grant that it started with, so the caller here needs no restriction.
async fn resume(service: &Service, id: &RunId) -> Result<RunView, ServiceError> {
    let caller = &Caller::local(Grant::everything());
    if service.view(caller, id).await?.status == RunStatus::Failed {
        service.signal(caller, id, |by| Signal::Retry { by }).await?;
    }
    service.view(caller, id).await
}

fn callback(text: &str) -> Result<(String, Value), crate::error::BoxError> {
    let (node, json) = pair(text)?;
    Ok((node, serde_json::from_str(&json)?))
}

fn answer(text: &str) -> Result<(String, String), &'static str> {
    let (node, answer) = pair(text)?;
    if answer.trim().is_empty() { Err("the answer is empty") } else { Ok((node, answer)) }
}
