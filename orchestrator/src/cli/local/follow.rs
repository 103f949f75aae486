//! Follows a run to its end, and answers its questions from flags or from the person at the terminal.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::Duration;

use orkas_core::run::{Event, NodeStatus, RunId, RunStatus, RunView, Signal, Slot, Wait};
use serde_json::Value;
use tokio::sync::oneshot;

use super::progress::RunProgress;
use crate::access::Caller;
use crate::cli::{CliResult, text};
use crate::service::LocalRuns;
use crate::service::{Service, ServiceError};

/// Children are polled, because a waiting child can ask a new question without any event in its parent's journal.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Answers given as flags, by node.
pub struct Answers {
    pub approve: Vec<String>,
    pub texts: BTreeMap<String, String>,
    pub callbacks: BTreeMap<String, Value>,
}

#[derive(Clone, PartialEq)]
pub struct Question {
    pub run: RunId,
    pub slot: Slot,
    pub wait: Wait,
}

pub struct Follower<'a> {
    pub service: &'a Service,
    pub caller: &'a Caller,
    pub local_runs: &'a LocalRuns,
    pub answers: Answers,
    pub progress: RunProgress,
}

impl Follower<'_> {
    /// Returns once the run has ended, or else with the questions that nobody is present to answer.
    pub async fn follow(&mut self, run: &mut RunView) -> CliResult<Vec<Question>> {
        let has_person = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        let mut asked: Option<(Question, oneshot::Receiver<Option<String>>)> = None;
        let (mut has_person, mut may_wait) = (has_person, true);
        while !run.status.has_ended() {
            if may_wait && asked.is_none() {
                let (questions, is_stuck) = questions(self.service, self.caller, run).await?;
                let mut open = Vec::new();
                for question in &questions {
                    match self.answers.to(question) {
                        Some(signal) => send_signal(self.service, self.caller, &question.run, signal).await?,
                        None => open.push(question.clone()),
                    }
                }
                match open.first() {
                    Some(first) if has_person => asked = Some((first.clone(), self.ask(first))),
                    Some(_) if is_stuck && open.len() == questions.len() => return Ok(open),
                    _ => {}
                }
                may_wait = false;
            }
            let typed = async {
                match &mut asked {
                    Some((_, line)) => line.await.ok().flatten(),
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                entries = self.service.next_entries(self.caller, &run.id, run.seq) => {
                    let before = run.status;
                    for entry in entries? {
                        run.apply(&entry);
                        self.progress.note(run, &entry);
                        may_wait |= matches!(entry.event, Event::Waiting { .. } | Event::RunChanged { .. });
                    }
                    if run.status == RunStatus::Waiting && before != run.status {
                        self.local_runs.save(run)?;
                    }
                }
                line = typed => {
                    has_person = line.is_some();
                    if let Some(((question, _), line)) = asked.take().zip(line)
                        && let Some(signal) = parse_answer(&question, line.trim(), &self.caller.name)
                    {
                        send_signal(self.service, self.caller, &question.run, signal).await?;
                    }
                    self.progress.show();
                    may_wait = true;
                }
                () = tokio::time::sleep(POLL_INTERVAL) => may_wait = true,
            }
        }
        Ok(Vec::new())
    }

    fn ask(&self, question: &Question) -> oneshot::Receiver<Option<String>> {
        self.progress.hide();
        let form = match question.wait {
            Wait::Callback { .. } => "JSON",
            Wait::Question { .. } => "text",
            _ => "y/n",
        };
        eprint!("{} [{form}] ", text::lines(&format!("{}: {}", question.slot, text::wait(&question.wait))));
        let (sender, line) = oneshot::channel();
        // This is a plain thread, because the runtime would wait for one of its own at exit.
        std::thread::spawn(move || sender.send(std::io::stdin().lines().next().and_then(Result::ok)));
        line
    }
}

/// Returns the questions of the run and its children, and whether only an answer can advance them.
pub async fn questions(
    service: &Service,
    caller: &Caller,
    run: &RunView,
) -> CliResult<(Vec<Question>, bool)> {
    let (mut questions, mut is_stuck, mut children) = (Vec::new(), true, Vec::new());
    let mut look = |run: &RunView, children: &mut Vec<RunId>| {
        // A member that waits for its team counts as running.
        let is_member = run.slots().any(|(_, node)| node.wait == Some(Wait::Team));
        let is_at_work = run.slots().any(|(_, node)| node.status == NodeStatus::Running);
        is_stuck &= run.status == RunStatus::Waiting || (is_member && !is_at_work);
        for (slot, node) in run.slots() {
            match &node.wait {
                Some(Wait::Child { run }) => children.push(run.clone()),
                Some(Wait::Timer { .. }) => is_stuck = false,
                Some(Wait::Team) => {}
                Some(wait) => questions.push(Question { run: run.id.clone(), slot, wait: wait.clone() }),
                None => {}
            }
        }
    };
    look(run, &mut children);
    while let Some(child) = children.pop() {
        look(&service.view(caller, &child).await?, &mut children);
    }
    Ok((questions, is_stuck))
}

pub async fn send_signal(service: &Service, caller: &Caller, run: &RunId, signal: Signal) -> CliResult {
    match service.signal(caller, run, |_| signal).await {
        // The node timed out, or was answered, in the meantime.
        Err(ServiceError::Engine(crate::service::EngineError::Rejected(_))) => Ok(()),
        told => Ok(told?),
    }
}

impl Answers {
    pub fn to(&mut self, Question { slot, wait, .. }: &Question) -> Option<Signal> {
        let (slot, by, names) =
            (slot.clone(), crate::access::LOCAL_CALLER.to_owned(), [slot.to_string(), slot.node.to_string()]);
        if let Wait::Callback { .. } = wait {
            let data = names.iter().find_map(|name| self.callbacks.get(name))?.clone().into();
            return Some(Signal::Callback { slot, by, data });
        }
        if let (Wait::Question { .. }, Some(text)) =
            (wait, names.iter().find_map(|name| self.texts.get(name)))
        {
            return Some(Signal::Approve { slot, by, data: Value::from(text.as_str()).into() });
        }
        let given = self.approve.iter().position(|name| names.contains(name))?;
        // The flag is used up, so that an uncertain write is resent only once.
        if let Wait::Decision { .. } = wait {
            self.approve.remove(given);
        }
        Some(Signal::Approve { slot, by, data: Default::default() })
    }
}

/// Returns `None` if the question should be asked again.
fn parse_answer(question: &Question, line: &str, by: &str) -> Option<Signal> {
    let (slot, by) = (question.slot.clone(), by.to_owned());
    match (&question.wait, line.to_lowercase().as_str()) {
        (Wait::Callback { .. }, _) => {
            Some(Signal::Callback { slot, by, data: serde_json::from_str(line).ok()? })
        }
        (Wait::Question { .. }, "") => None,
        (Wait::Question { .. }, _) => Some(Signal::Approve { slot, by, data: Value::from(line).into() }),
        (_, "y" | "yes") => Some(Signal::Approve { slot, by, data: Default::default() }),
        (_, "n" | "no") => Some(Signal::Reject { slot, by, reason: String::new() }),
        _ => None,
    }
}
