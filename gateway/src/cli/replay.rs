//! `orkas-gateway replay`.

use std::collections::HashSet;
use std::error::Error;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish};
use orkas_gateway_core::fingerprint::Fingerprint;
use orkas_shared::terminal::{print, visible};
use orkas_shared::tokens::Tokens;

use crate::loader::{ConfigSource, Profile};
use crate::replay::logs::{self, LoggedCall, LoggedConversation};
use crate::replay::{ReplayOptions, ReplayReport, ReplayTotals, replay};

#[derive(clap::Args)]
pub struct Replay {
    /// Files or folders with logs of Claude Code or Codex, request bodies, or lists of messages
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Use its prices, and the `context` of the route that each model matches, or else of the first route
    #[arg(long, env = "ORKAS_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use a built-in profile's `context` [default: coding for coding agents' logs, and otherwise default]
    #[arg(long, env = "ORKAS_PROFILE", value_name = "NAME", ignore_case = true)]
    profile: Option<Profile>,
    /// ReplayInput tokens above which history is compressed [default: the profile's or the route's, or 12000]
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    budget: Option<u64>,
    /// Print one JSON object
    #[arg(long, group = "output")]
    json: bool,
    /// Print a conversation before and after; give its id or its number from 1 [default: the first that changes]
    #[arg(long, group = "output", value_name = "CONVERSATION")]
    show: Option<Option<String>>,
    /// Print each request body that would have been sent, one a line
    #[arg(long, group = "output")]
    requests: bool,
}

impl Replay {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let origin = self.config.map(|path| ConfigSource { config: Some(path), ..ConfigSource::default() });
        let config = origin.as_ref().map(ConfigSource::load).transpose()?;
        let policy = ReplayOptions::new(config, self.profile, self.budget.map(Tokens))?;
        let mut inputs = Inputs::find(&self.paths);
        match self.show {
            Some(wanted) => print(&show(&mut inputs, &policy, wanted.as_deref())?)?,
            None if self.requests => print_requests(&mut inputs, &policy)?,
            None if self.json => {
                print(&crate::print::json(&serde_json::to_value(report(&mut inputs, &policy)?)?))?
            }
            None => print(&report(&mut inputs, &policy)?.text())?,
        }
        match inputs.unreadable {
            0 => Ok(()),
            count => Err(format!("{count} of the files that you named could not be read").into()),
        }
    }
}

fn report(inputs: &mut Inputs, policy: &ReplayOptions) -> Result<ReplayReport, String> {
    let (mut files, mut seen) = (Vec::<(String, String, ReplayTotals)>::new(), SeenCalls::default());
    inputs.each(|file, log| {
        let (mut tally, mut repeated) = (ReplayTotals { conversations: 1, ..ReplayTotals::default() }, 0);
        let is_new = |call: &LoggedCall| {
            let is_new = seen.insert(call);
            repeated += usize::from(!is_new);
            is_new
        };
        replay(&log, policy, is_new, |request| tally.add(&request))?;
        tally.repeated_requests = repeated;
        let path = file.path.display().to_string();
        match files.last_mut() {
            Some((last, _, sums)) if *last == path => *sums += &tally,
            _ => files.push((path, file.label.clone(), tally)),
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(ReplayReport::new(files, inputs.problems))
}

fn print_requests(inputs: &mut Inputs, policy: &ReplayOptions) -> Result<(), Box<dyn Error>> {
    let (mut seen, mut write_error) = (SeenCalls::default(), None);
    inputs.each(|_, log| {
        replay(
            &log,
            policy,
            |call| seen.insert(call),
            |request| {
                if write_error.is_none() {
                    write_error =
                        writeln!(std::io::stdout(), "{}", visible(&request.body().replace('\t', " "))).err();
                }
            },
        )?;
        Ok(if write_error.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    write_error
        .filter(|error| error.kind() != ErrorKind::BrokenPipe)
        .map_or(Ok(()), |error| Err(error.into()))
}

/// Shows the last request that compression changed, or else the last request, before and after compression.
fn show(inputs: &mut Inputs, policy: &ReplayOptions, wanted: Option<&str>) -> Result<String, String> {
    let (mut count, mut found) = (0, None);
    let number = wanted.and_then(|wanted| wanted.parse::<usize>().ok());
    inputs.each(|_, log| {
        count += 1;
        // A matching id wins over a matching number, so the search continues after the number.
        let is_wanted = match wanted {
            Some(wanted) => log.id.as_deref() == Some(wanted),
            None => last_changed(&log, policy)?.is_some(),
        };
        if is_wanted || count == number.unwrap_or(usize::from(wanted.is_none())) {
            found = Some(log);
        }
        Ok(if is_wanted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    let wanted = wanted.unwrap_or_default();
    let log = found.ok_or(format!("no conversation has the id or number {wanted:?}; there are {count}"))?;
    let calls = log.histories.iter().map(|history| history.calls.len()).sum();
    let (shown, mut passed, mut text) = (last_changed(&log, policy)?.unwrap_or(calls), 0, String::new());
    let is_shown = |_: &LoggedCall| {
        passed += 1;
        passed == shown
    };
    replay(&log, policy, is_shown, |request| text = request.before_and_after())?;
    Ok(text)
}

/// The number, from 1, of the last call that compression changed.
fn last_changed(log: &LoggedConversation, policy: &ReplayOptions) -> Result<Option<usize>, String> {
    let mut changes = Vec::new();
    replay(log, policy, |_| true, |request| changes.push(request.is_changed()))?;
    Ok(changes.iter().rposition(|is_changed| *is_changed).map(|at| at + 1))
}

/// A resumed or forked session's log repeats the calls of the one before it.
#[derive(Default)]
struct SeenCalls(HashSet<Fingerprint>);

impl SeenCalls {
    /// Returns whether the call is new.
    fn insert(&mut self, call: &LoggedCall) -> bool {
        let known = call.ids.iter().filter(|id| !self.0.insert(Fingerprint::of(id.as_bytes())));
        known.count() == 0
    }
}

struct ReplayInput {
    path: PathBuf,
    /// The path from the folder that was named.
    label: String,
    /// Whether the command line named it. Only then is a file of an unknown format a problem.
    is_named: bool,
}

struct Inputs {
    files: Vec<ReplayInput>,
    progress: ProgressBar,
    problems: usize,
    /// How many of the named files gave errors and no conversation.
    unreadable: usize,
}

impl Inputs {
    fn find(paths: &[PathBuf]) -> Self {
        let progress = ProgressBar::new(0).with_finish(ProgressFinish::AndClear);
        let mut inputs = Self { files: Vec::new(), progress, problems: 0, unreadable: 0 };
        for named in paths {
            if !named.is_dir() {
                inputs.files.push(ReplayInput {
                    path: named.clone(),
                    label: named.display().to_string(),
                    is_named: true,
                });
                continue;
            }
            for found in logs::find(named) {
                match found {
                    Ok(path) => {
                        let label = path.strip_prefix(named).unwrap_or(&path).display().to_string();
                        inputs.files.push(ReplayInput { path, label, is_named: false });
                    }
                    Err(error) => inputs.warn(named, error),
                }
            }
        }
        inputs.progress.set_length(inputs.files.len() as u64);
        inputs
    }

    /// Visits one conversation at a time. Fails if there is none.
    fn each(
        &mut self,
        mut visit: impl FnMut(&ReplayInput, LoggedConversation) -> Result<ControlFlow<()>, String>,
    ) -> Result<(), String> {
        let (mut visited, mut flow) = (0, ControlFlow::Continue(()));
        for file in std::mem::take(&mut self.files) {
            let (visited_before, problems_before) = (visited, self.problems);
            let each = |found: Result<LoggedConversation, logs::LogError>| match found {
                _ if flow.is_break() => {}
                Ok(log) => match visit(&file, log) {
                    Ok(next) => (visited, flow) = (visited + 1, next),
                    Err(cause) => self.warn(&file.path, cause),
                },
                Err(problem) => self.warn(&file.path, problem),
            };
            match logs::open(&file.path).map(|input| logs::read(input, each)) {
                Err(error) => self.warn(&file.path, error),
                Ok(Err(unknown)) if file.is_named && self.problems == problems_before => {
                    self.warn(&file.path, unknown)
                }
                Ok(_) => {}
            }
            self.unreadable +=
                usize::from(file.is_named && visited == visited_before && self.problems > problems_before);
            self.progress.inc(1);
            if flow.is_break() {
                break;
            }
        }
        self.progress.finish_and_clear();
        if visited == 0 { Err("found no conversation to replay".to_owned()) } else { Ok(()) }
    }

    fn warn(&mut self, path: &Path, cause: impl Display) {
        self.problems += 1;
        self.progress.suspend(|| eprintln!("warning: {}", visible(&format!("{}: {cause}", path.display()))));
    }
}
