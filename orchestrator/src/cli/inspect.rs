//! `orkas runs`, `show` and `audit`.

use std::cmp::Reverse;

use orkas_core::run::{Action, Event, Millis, NodeView, RunId, RunStatus, RunView, Scope};
use orkas_shared::terminal::{print, table, visible};
use serde::Deserialize;
use serde_json::json;

use super::config_flags::ConfigFlags;
use super::daemon::{DaemonClient, UnreachableError};
use super::transcript::transcript;
use super::{CliResult, text};
use crate::enum_name::enum_name;
use crate::service::AuditLine;
use crate::service::{AuditEntry, RunSummary};

#[derive(clap::Args)]
pub struct Runs {
    #[arg(long)]
    status: Option<RunStatus>,
    /// Only the runs of the flow with this name
    #[arg(long)]
    name: Option<String>,
    /// Only the daemon's runs that are for this scope or one under it, or have used its memory
    #[arg(long)]
    scope: Option<Scope>,
    /// Also list the runs that the daemon's runs started
    #[arg(long)]
    children: bool,
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: usize,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: DaemonClient,
    #[command(flatten)]
    config_flags: ConfigFlags,
}

impl Runs {
    pub async fn run(self) -> CliResult {
        #[derive(Deserialize)]
        struct RunsReply {
            runs: Vec<RunSummary>,
        }

        let mut runs =
            if self.scope.is_none() { self.config_flags.local_runs()?.list(print_note) } else { Vec::new() };
        let query = [
            ("status", self.status.as_ref().map(enum_name)),
            ("name", self.name.clone()),
            ("scope", self.scope.as_ref().map(Scope::to_string)),
            ("children", Some(self.children.to_string())),
            ("limit", Some(self.limit.to_string())),
        ];
        match self.daemon.get::<RunsReply>(&["runs"], &query).await {
            Ok(page) => runs.extend(page.runs),
            Err(error) if error.is::<UnreachableError>() && !runs.is_empty() => eprintln!("note: {error}"),
            Err(error) => return Err(error),
        }
        runs.retain(|run| self.status.is_none_or(|status| run.status == status));
        runs.retain(|run| self.name.as_ref().is_none_or(|name| run.name == *name));
        runs.sort_by_key(|run| Reverse(run.started_at));
        runs.truncate(self.limit);
        if self.json {
            return text::print_json(&json!({"runs": runs}));
        }
        let mut rows = vec![text::heading("RUN FLOW STATUS STARTED TIME TOKENS COST")];
        rows.extend(runs.into_iter().map(|run| {
            let (started, took) = (text::time(run.started_at), text::took(run.started_at, run.ended_at));
            let (tokens, cost) = (text::tokens(run.usage), text::cost(run.usage));
            vec![run.id.to_string(), run.name, enum_name(&run.status), started, took, tokens, cost]
        }));
        Ok(print(&table(rows, 4))?)
    }
}

#[derive(clap::Args)]
pub struct Show {
    /// The run's id
    run: String,
    /// Print everything, with each node's input and output
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: DaemonClient,
    #[command(flatten)]
    config_flags: ConfigFlags,
}

impl Show {
    pub async fn run(self) -> CliResult {
        let run = match self.config_flags.local_runs()?.read(&RunId(self.run.as_str().into()))? {
            Some(run) => run,
            None => self.daemon.get(&["runs", &self.run], &()).await?,
        };
        if self.json {
            return text::print_json(&run);
        }
        let mut slots: Vec<_> = run.slots().collect();
        slots.sort_by_key(|(slot, node)| {
            (node.started_at.or(node.ended_at).unwrap_or(u64::MAX), slot.step_number())
        });
        let (mut rows, mut notes) =
            (vec![text::heading("NODE STATUS CALLS TRIES START TIME TOKENS COST")], String::new());
        for (slot, node) in slots {
            rows.push([slot.to_string()].into_iter().chain(cells(&run, node)).collect());
            let note = node.wait.as_ref().map(text::wait).or(node.error.as_ref().map(ToString::to_string));
            let shown = if slot.is_review() { text::lines } else { visible };
            notes.extend(note.map(|note| shown(&format!("{slot}: {note}")) + "\n"));
        }
        let output = if run.output.is_null() { String::new() } else { text::value(&run.output) + "\n" };
        let said = run.agent.as_ref().map(transcript).unwrap_or_default();
        let parts = [summary(&run) + "\n", table(rows, 3), said, notes, output];
        Ok(print(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n"))?)
    }
}

fn cells(run: &RunView, node: &NodeView) -> [String; 7] {
    let timed = |text: &dyn Fn(u64) -> String| node.started_at.map_or_else(|| "-".to_owned(), text);
    let calls = match &node.action {
        Some(Action::Tool { tool: name, .. } | Action::Model { model: name }) => name.clone(),
        Some(Action::Child { run, .. }) => format!("run {run}"),
        Some(Action::Message(message)) => {
            let [from, to] = [&message.from, &message.to].map(|name| name.as_ref().unwrap_or(&run.name));
            format!("{} {from} -> {to}", enum_name(&message.kind))
        }
        Some(Action::Map { items }) => format!("{items} items"),
        None => "-".to_owned(),
    };
    [
        enum_name(&node.status),
        calls,
        node.attempts.to_string(),
        timed(&|started| format!("+{}", text::took(run.started_at, Some(started)))),
        timed(&|started| text::took(started, node.ended_at)),
        text::tokens(node.usage),
        text::cost(node.usage),
    ]
}

pub fn summary(run: &RunView) -> String {
    let mut line =
        format!("{} {} after {}", run.name, enum_name(&run.status), text::took(run.started_at, run.ended_at));
    if let Some(agent) = &run.agent {
        line.extend((!run.status.has_ended()).then(|| format!(", state {}", enum_name(&agent.state))));
        line += &format!(", {}", text::count(agent.steps.into(), "step"));
    }
    line.extend((run.usage.tokens() > 0).then(|| format!(", {} tokens", text::tokens(run.usage))));
    line.extend((run.usage.nano_usd > 0).then(|| format!(", {}", text::cost(run.usage))));
    line.extend(run.exported_by.as_ref().map(|by| format!(", exported by {by}")));
    line += &format!(" (run {})", run.id);
    line.extend(run.error.as_ref().map(|error| format!(": {error}")));
    visible(&line)
}

#[derive(clap::Args)]
pub struct Audit {
    #[arg(long, default_value_t = 50, value_name = "N")]
    limit: usize,
    /// Go on from the `next` of an earlier page
    #[arg(long, value_name = "NEXT")]
    before: Option<Millis>,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    daemon: DaemonClient,
    #[command(flatten)]
    config_flags: ConfigFlags,
}

impl Audit {
    pub async fn run(self) -> CliResult {
        #[derive(Deserialize)]
        struct AuditReply {
            entries: Vec<AuditLine>,
        }

        let local = self.config_flags.local_runs()?.audit(self.before, self.limit, print_note).await;
        let mut entries: Vec<_> = local.into_iter().map(AuditLine::Run).collect();
        let query = [("limit", Some(self.limit as u64)), ("before", self.before)];
        match self.daemon.get::<AuditReply>(&["audit"], &query).await {
            Ok(page) => entries.extend(page.entries),
            Err(error) if error.is::<UnreachableError>() && !entries.is_empty() => eprintln!("note: {error}"),
            Err(error) => return Err(error),
        }
        let next = AuditLine::make_page(&mut entries, self.limit);
        if self.json {
            return text::print_json(&json!({"entries": entries, "next": next}));
        }
        let mut rows = vec![text::heading("TIME RUN CALLER NODE WHAT")];
        for line in entries {
            let AuditEntry { run, caller, erased_by, entry } = match line {
                AuditLine::Run(audited) => audited,
                AuditLine::Memory(change) => {
                    let (run, what) = (change.author.run.as_ref().map(RunId::to_string), change.describe());
                    let (time, caller) = (text::time(change.at), change.author.caller);
                    rows.push(vec![time, run.unwrap_or_default(), caller, String::new(), text::brief(&what)]);
                    continue;
                }
            };
            let (node, what) = match entry.event {
                Event::Started { slot, action: Action::Tool { tool, domain }, input, .. } => {
                    let with =
                        erased_by.map_or_else(|| format!(" with {input}"), |by| format!("; erased by {by}"));
                    (slot.to_string(), format!("called {tool} ({domain}){with}"))
                }
                Event::Ended { slot, status, error, .. } => (
                    slot.to_string(),
                    enum_name(&status) + &error.map(|error| format!(": {error}")).unwrap_or_default(),
                ),
                Event::Retrying { slot, error, .. } => {
                    (slot.to_string(), format!("failed, and is retried: {error}"))
                }
                Event::Waiting { slot, wait } => (slot.to_string(), format!("waits: {}", text::wait(&wait))),
                Event::Answered { slot, by, .. } => (slot.to_string(), format!("answered by {by}")),
                Event::RunReopened { by, .. } => (String::new(), format!("retried by {by}")),
                Event::RunEnded { error: Some(error), .. } => (String::new(), error.cause),
                other => (String::new(), text::value(&json!(other)["type"])),
            };
            let (run, caller) = (run.to_string(), caller.unwrap_or_default());
            rows.push(vec![text::time(entry.at), run, caller, node, text::brief(&what)]);
        }
        if let Some(next) = next {
            eprintln!("note: there may be more; add --before {next}");
        }
        Ok(print(&table(rows, usize::MAX))?)
    }
}

fn print_note(error: crate::error::FileError) {
    eprintln!("note: {error}");
}
