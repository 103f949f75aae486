//! `orkas approve`, `reject`, `answer`, `cancel` and `retry`.

use std::time::Duration;

use orkas_core::run::{NodeStatus, NodeView, RunId, RunView, Slot, Wait};
use orkas_shared::terminal::print;
use serde_json::{Value, json};

use super::config_flags::ConfigFlags;
use super::daemon::DaemonClient;
use super::{CliResult, text};

/// The delay between polls of a resent write doubles until it reaches this, and then polling stops.
const MAX_POLL_DELAY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct RunTarget {
    /// The run's id
    run: String,
    #[command(flatten)]
    daemon: DaemonClient,
    #[command(flatten)]
    config_flags: ConfigFlags,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    target: RunTarget,
    /// The node, unless only one asks
    node: Option<String>,
    /// For an agent's call, the arguments to make it with instead; otherwise passed on in the node's output
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    with: Option<Value>,
}

#[derive(clap::Args)]
pub struct Reject {
    #[command(flatten)]
    target: RunTarget,
    /// The node, unless only one asks
    node: Option<String>,
    /// Kept as the node's error
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(clap::Args)]
pub struct AnswerArgs {
    #[command(flatten)]
    target: RunTarget,
    /// What the agent is told
    text: String,
    /// The node, unless only one asks
    #[arg(long)]
    node: Option<String>,
}

impl AnswerArgs {
    pub async fn run(self) -> CliResult {
        if self.text.trim().is_empty() {
            return Err("the answer is empty".into());
        }
        let (run, node) = self.target.node_to_answer(self.node).await?;
        // An approval node would take any text, even "no", as a yes.
        if !matches!(self.target.node(&run, &node).await?.wait, Some(Wait::Question { .. })) {
            return Err(format!("node {node:?} waits for no text; approve or reject it if it asks").into());
        }
        self.target.answer((&run, &node), "approve", json!({"data": self.text}), "answered").await
    }
}

impl Approve {
    pub async fn run(self) -> CliResult {
        let (run, node) = self.target.node_to_answer(self.node).await?;
        let slot = Slot::named(&node);
        match (self.target.node(&run, &node).await?.wait, &self.with) {
            (Some(Wait::Decision { attempt, .. }), None) => {
                return self.target.resend(&run, &node, attempt).await;
            }
            // A question from a tool call has an item in its slot. Any other is an escalation, which needs no text.
            (Some(Wait::Question { .. }), None) if slot.item.is_some() => {
                return Err(
                    format!("node {node:?} asks a question; give your answer to `orkas answer`").into()
                );
            }
            _ => {}
        }
        self.target.answer((&run, &node), "approve", json!({"data": self.with}), "approved").await
    }
}

impl Reject {
    pub async fn run(self) -> CliResult {
        let (run, node) = self.target.node_to_answer(self.node).await?;
        self.target.answer((&run, &node), "reject", json!({"reason": self.reason}), "rejected").await
    }
}

impl RunTarget {
    pub async fn post_action(self, verb: &str) -> CliResult {
        self.require_daemon_run()?;
        self.daemon.post(&["runs", &self.run, verb], &json!({})).await.map(drop)
    }

    async fn answer(&self, (run, node): (&str, &str), action: &str, body: Value, done: &str) -> CliResult {
        self.daemon.post(&["runs", run, "nodes", node, action], &body).await?;
        Ok(print(&format!("{done} {}\n", text::lines(node)))?)
    }

    /// An unknown node is treated as pending, so that answering it reports the daemon's own error.
    async fn node(&self, run: &str, node: &str) -> CliResult<NodeView> {
        let view: RunView = self.daemon.get(&["runs", run], &()).await?;
        Ok(view.node(&Slot::named(node)).cloned().unwrap_or_default())
    }

    /// Sends an uncertain write again, and prints the outcome.
    async fn resend(&self, run: &str, node: &str, attempt: u32) -> CliResult {
        self.daemon.post(&["runs", run, "nodes", node, "resend"], &json!({"attempt": attempt})).await?;
        let sent = format!("sent {} again", text::lines(node));
        let mut delay = Duration::from_millis(100);
        while delay < MAX_POLL_DELAY {
            let now = self.node(run, node).await?;
            match (now.status, now.wait) {
                (_, Some(Wait::Decision { cause, .. })) => {
                    return Err(format!("{sent}, and it is in doubt again: {cause}").into());
                }
                (NodeStatus::Succeeded, _) => return Ok(print(&format!("{sent}, and it went through\n"))?),
                (NodeStatus::Running | NodeStatus::Waiting, _) => tokio::time::sleep(delay).await,
                _ => {
                    let cause = now.error.map_or_else(|| "it was cancelled".to_owned(), |error| error.cause);
                    return Err(format!("{sent}, and it failed: {cause}").into());
                }
            }
            delay *= 2;
        }
        Ok(print(&format!("{sent}; its tool has not answered yet\n"))?)
    }

    /// Returns the run and the node to answer.
    async fn node_to_answer(&self, node: Option<String>) -> CliResult<(String, String)> {
        self.require_daemon_run()?;
        match node {
            Some(node) => Ok((self.run.clone(), node)),
            None => self.only_question().await,
        }
    }

    /// Finds the only node that waits for a person, in the run or its children.
    async fn only_question(&self) -> CliResult<(String, String)> {
        let (mut runs, mut asking) = (vec![self.run.clone()], Vec::new());
        while let Some(run) = runs.pop() {
            let view: RunView = self.daemon.get(&["runs", &run], &()).await?;
            for (slot, node) in view.slots() {
                match &node.wait {
                    Some(Wait::Approval { .. } | Wait::Question { .. } | Wait::Decision { .. }) => {
                        asking.push((run.clone(), slot.to_string()))
                    }
                    Some(Wait::Child { run }) => runs.push(run.to_string()),
                    _ => {}
                }
            }
        }
        match &asking[..] {
            [only] => Ok(only.clone()),
            [] => Err("no node of this run waits for a person".into()),
            many => {
                let listed: String = many.iter().map(|(run, node)| format!("\n  {run} {node}")).collect();
                Err(format!("several nodes ask; name one:{listed}").into())
            }
        }
    }

    fn require_daemon_run(&self) -> CliResult {
        match self.config_flags.local_runs()?.read(&RunId(self.run.as_str().into()))? {
            Some(run) => {
                let resume = format!("orkas run --resume {}{}", run.id, self.config_flags.flags());
                Err(format!("no daemon has this run; go on with `{resume}`").into())
            }
            None => Ok(()),
        }
    }
}
