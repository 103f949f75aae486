//! Runs one case against one version, and measures it from the journal.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use orkas_core::run::{Action, Event, RunId, RunView, Signal, Wait, Work};
use orkas_shared::config::{did_you_mean, read_text};
use serde::Deserialize;
use serde_json::json;

use crate::access::Caller;
use crate::cli::local::{Answers, POLL_INTERVAL, questions, send_signal};
use crate::cli::start::is_file;
use crate::cli::{CliResult, text};
use crate::config::is_flow_file;
use crate::eval::{Case, Trial};
use crate::id::new_run_id;
use crate::service::EngineError;
use crate::service::{RunRequest, Service, ServiceError};

pub struct EvalTarget<'a> {
    pub name: String,
    pub label: String,
    pub service: &'a Service,
    pub caller: &'a Caller,
}

/// Validates every case before any run spends tokens.
pub async fn check(versions: &[EvalTarget<'_>], cases: &[Case]) -> CliResult {
    let mut tools = HashSet::new();
    for version in versions {
        tools.extend(version.service.tools(version.caller)?.describe().into_iter().map(|tool| tool.name));
        for case in cases {
            let here = |cause: String| format!("{}, case {:?}: {cause}", version.label, case.name);
            let request = version.request(case).await.map_err(|error| here(error.to_string()))?;
            let spec = version.service.build_spec(version.caller, &new_run_id(), request).await;
            spec.map_err(|error| here(error.to_string()))?;
        }
    }
    for case in cases {
        if let Some(tool) = case.named_tools().find(|tool| !tools.contains(*tool)) {
            let hint = did_you_mean(tool, tools.iter().map(String::as_str));
            return Err(format!("case {:?}: there is no tool {tool:?}{hint}", case.name).into());
        }
    }
    Ok(())
}

impl EvalTarget<'_> {
    async fn request(&self, case: &Case) -> CliResult<RunRequest> {
        let named = match self.name.split_once('/') {
            Some((kind @ ("agent" | "flow"), name)) if !is_flow_file(Path::new(name)) => json!({kind: name}),
            _ if is_file(&self.name) => json!({"yaml": read_text(Path::new(&self.name))?, "file": self.name}),
            _ => json!({"flow": self.name}),
        };
        let (checked, _) = self.service.check(self.caller, RunRequest::deserialize(&named)?).await?;
        let declared =
            if let Work::Flow { flow, .. } = &checked.work { json!(flow.inputs) } else { json!({}) };
        let inputs = case.inputs(&declared)?;
        Ok(RunRequest { inputs, ..RunRequest::deserialize(named)? })
    }

    pub async fn run(&self, case: &Case, timeout: Duration) -> CliResult<Trial> {
        let request = self.request(case).await?;
        let (id, _) = self.service.start(self.caller, request, None, None).await?;
        let late = || Ok(Some(format!("it took over {}", humantime::format_duration(timeout))));
        let unfinished =
            tokio::time::timeout(timeout, self.follow(&id, case)).await.unwrap_or_else(|_| late())?;
        if unfinished.is_some() {
            send_signal(self.service, self.caller, &id, Signal::Cancel { by: self.caller.name.clone() })
                .await?;
        }
        let run = self.service.view(self.caller, &id).await?;
        let ms = run.ended_at.unwrap_or_default().saturating_sub(run.started_at);
        let mut trial = Trial { output: run.output, usage: run.usage, ms, ..Trial::default() };
        self.count_calls(id, &mut trial).await?;
        trial.failure = (unfinished.or(run.error.map(|error| error.cause)))
            .or_else(|| case.first_failure(&trial.output, &trial.tool_calls));
        Ok(trial)
    }

    /// Returns `None` once the run has ended, or else the question that the case does not answer.
    async fn follow(&self, id: &RunId, case: &Case) -> CliResult<Option<String>> {
        let mut answers = Answers {
            approve: case.approve.clone(),
            texts: case.answers.clone(),
            callbacks: case.callbacks.clone(),
        };
        let mut run: RunView = self.service.view(self.caller, id).await?;
        while !run.status.has_ended() {
            let (questions, is_stuck) = questions(self.service, self.caller, &run).await?;
            let signals: Vec<_> =
                questions.iter().filter_map(|asked| Some((asked, answers.to(asked)?))).collect();
            if let Some(first) = questions.first().filter(|_| is_stuck && signals.is_empty()) {
                return Ok(Some(format!("{} waits: {}", first.slot, text::wait(&first.wait))));
            }
            for (asked, signal) in signals {
                send_signal(self.service, self.caller, &asked.run, signal).await?;
            }
            let next =
                tokio::time::timeout(POLL_INTERVAL, self.service.next_entries(self.caller, id, run.seq));
            next.await.unwrap_or(Ok(Vec::new()))?.iter().for_each(|entry| run.apply(entry));
        }
        Ok(None)
    }

    /// Counts the tool calls of the run and its descendants.
    async fn count_calls(&self, root: RunId, trial: &mut Trial) -> CliResult {
        let (mut runs, mut seen) = (vec![root], HashSet::new());
        while let Some(run) = runs.pop() {
            let entries = match self.service.entries(self.caller, &run, 0).await {
                // A child that was cancelled at once may never have begun.
                Err(ServiceError::Engine(EngineError::NoSuchRun(_))) => continue,
                entries => entries?,
            };
            let (mut is_agent, mut calling) = (false, HashSet::new());
            for entry in entries {
                let has_failed = match entry.event {
                    Event::RunStarted { spec } => {
                        is_agent = matches!(spec.work, Work::Agent { .. });
                        false
                    }
                    Event::Started { slot, action: Action::Tool { tool, .. }, .. } => {
                        *trial.tool_calls.entry(tool).or_default() += 1;
                        calling.insert(slot);
                        false
                    }
                    Event::Started { action: Action::Child { run, .. }, .. } => {
                        runs.extend(seen.insert(run.clone()).then_some(run));
                        false
                    }
                    Event::Retrying { slot, .. } | Event::Waiting { slot, wait: Wait::Decision { .. } } => {
                        calling.remove(&slot)
                    }
                    // An agent's call can also fail before it starts, for an unknown tool or invalid arguments.
                    Event::Ended { slot, error, .. } => {
                        (calling.remove(&slot) || (is_agent && slot.item.is_some())) && error.is_some()
                    }
                    _ => false,
                };
                trial.tool_failures += u64::from(has_failed);
            }
        }
        Ok(())
    }
}
