//! `orkas approve`, `reject`, `answer`, `cancel` and `retry`.

use orkas_shared::terminal::print;
use serde_json::{Value, json};

use super::daemon::Daemon;
use super::local::Shelf;
use super::setting::Setting;
use super::{Done, text};
use crate::run::{RunId, RunView, Slot, Wait};

#[derive(clap::Args)]
pub struct Target {
    /// The run's id
    run: String,
    #[command(flatten)]
    daemon: Daemon,
    #[command(flatten)]
    setting: Setting,
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    target: Target,
    /// The node, unless only one asks
    node: Option<String>,
    /// For an agent's call, the arguments to make it with instead; otherwise passed on in the node's output
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    with: Option<Value>,
}

#[derive(clap::Args)]
pub struct Reject {
    #[command(flatten)]
    target: Target,
    /// The node, unless only one asks
    node: Option<String>,
    /// Kept as the node's error
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    reason: String,
}

#[derive(clap::Args)]
pub struct Answer {
    #[command(flatten)]
    target: Target,
    /// What the agent is told
    text: String,
    /// The node, unless only one asks
    #[arg(long)]
    node: Option<String>,
}

impl Answer {
    pub async fn run(self) -> Done {
        let (run, node) = self.target.asker(self.node).await?;
        let view: RunView = self.target.daemon.get(&["runs", &run], &()).await?;
        // To an approval, even the answer "no" would be a yes.
        if !matches!(
            view.node(&Slot::named(&node)).and_then(|node| node.wait.as_ref()),
            Some(Wait::Question { .. })
        ) {
            return Err(format!("node {node:?} waits for no text; approve or reject it if it asks").into());
        }
        self.target
            .daemon
            .post(&["runs", &run, "nodes", &node, "approve"], &json!({"data": self.text}))
            .await?;
        Ok(print(&format!("answered {}\n", text::lines(&node)))?)
    }
}

impl Approve {
    pub async fn run(self) -> Done {
        let node = self.target.answer(self.node, "approve", json!({"data": self.with})).await?;
        Ok(print(&format!("approved {}\n", text::lines(&node)))?)
    }
}

impl Reject {
    pub async fn run(self) -> Done {
        let node = self.target.answer(self.node, "reject", json!({"reason": self.reason})).await?;
        Ok(print(&format!("rejected {}\n", text::lines(&node)))?)
    }
}

impl Target {
    pub async fn tell(self, verb: &str) -> Done {
        self.is_the_daemons()?;
        self.daemon.post(&["runs", &self.run, verb], &json!({})).await.map(drop)
    }

    async fn answer(&self, node: Option<String>, verb: &str, body: Value) -> Done<String> {
        let (run, node) = self.asker(node).await?;
        self.daemon.post(&["runs", &run, "nodes", &node, verb], &body).await?;
        Ok(node)
    }

    /// A run, and a node in it.
    async fn asker(&self, node: Option<String>) -> Done<(String, String)> {
        self.is_the_daemons()?;
        match node {
            Some(node) => Ok((self.run.clone(), node)),
            None => self.only_question().await,
        }
    }

    /// Looks in the run's children too.
    async fn only_question(&self) -> Done<(String, String)> {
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

    fn is_the_daemons(&self) -> Done {
        match Shelf::under(&self.setting.data()?).read(&RunId(self.run.as_str().into()))? {
            Some(run) => {
                let resume = format!("orkas run --resume {}{}", run.id, self.setting.flags());
                Err(format!("no daemon has this run; go on with `{resume}`").into())
            }
            None => Ok(()),
        }
    }
}
