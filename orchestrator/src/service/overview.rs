//! The queries behind the console: the inbox of approvals, and a run's spec.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use orkas_core::run::{Action, Event, Json, Millis, RunId, RunSpec, Scope, Wait};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Result, Service, require, require_all_scopes};
use crate::access::{Caller, Role};
use crate::engine::{EngineError, PendingApproval, RunFilter, RunSummary, StateFilter};

const RUNS_PER_PAGE: usize = 200;
/// On Temporal each run takes a round trip to the store.
const MAX_CONCURRENT_RUNS: usize = 8;
const MAX_QUESTION_BYTES: usize = 16 << 10;

#[derive(Serialize, ToSchema)]
#[schema(as = Asking)]
pub struct InboxItem {
    #[schema(value_type = String)]
    run: RunId,
    /// The name of the run's flow or agent.
    name: String,
    /// The name of the token that started the run.
    caller: String,
    /// Whom the run is for: its memory scope or, if it has none, its grant's only scope.
    #[schema(value_type = Option<String>)]
    scope: Option<Scope>,
    #[schema(value_type = Option<String>)]
    parent: Option<RunId>,
    node: String,
    /// When the node began.
    #[schema(value_type = Option<u64>)]
    started_at: Option<Millis>,
    #[schema(value_type = Object)]
    wait: Wait,
    /// What the node does, such as the tool that it calls.
    #[schema(value_type = Option<Object>)]
    action: Option<Action>,
    #[schema(value_type = Value)]
    input: Json,
}

#[derive(Serialize, ToSchema)]
pub struct Inbox {
    approvals: Vec<InboxItem>,
    /// Set while there are runs left to read, even if this page is empty.
    next: Option<String>,
}

impl Service {
    pub async fn spec(&self, caller: &Caller, run: &RunId) -> Result<Arc<RunSpec>> {
        require(caller, Role::Viewer)?;
        let run = &self.resolve_id(caller, run).await?;
        Ok(self.engine.spec(run).await?)
    }

    /// Lists the nodes of all open runs that wait for a person.
    pub async fn inbox(&self, caller: &Caller, after: Option<&str>) -> Result<Inbox> {
        let after = after.map(|run| RunId(run.into()));
        let filter = RunFilter {
            state: StateFilter::AwaitsApproval,
            children: true,
            after,
            limit: RUNS_PER_PAGE,
            ..Default::default()
        };
        let runs = self.list(caller, filter).await?;
        let reads: Vec<_> = runs.iter().map(|run| self.inbox_items(run)).collect();
        let approvals = stream::iter(reads).buffered(MAX_CONCURRENT_RUNS).concat().await;
        Ok(Inbox { approvals, next: runs.get(RUNS_PER_PAGE - 1).map(|last| last.id.to_string()) })
    }

    /// Skips an unreadable run, which could not be answered anyway, so that it does not hide the others.
    async fn inbox_items(&self, run: &RunSummary) -> Vec<InboxItem> {
        match self.read_inbox_items(run).await {
            Ok(approvals) => return approvals,
            Err(EngineError::NoSuchRun(_)) => {}
            Err(error) => {
                tracing::error!(run = %run.id, %error, "the inbox leaves out a run that is unreadable")
            }
        }
        Vec::new()
    }

    /// Reads only the entries that the index points to.
    async fn read_inbox_items(&self, run: &RunSummary) -> Result<Vec<InboxItem>, EngineError> {
        let mut approvals = Vec::new();
        // Keeping the last large question in memory saves reading it again if the next node has the same one.
        let mut _last_question = None;
        for PendingApproval { since, started, waiting } in self.engine.approvals(&run.id).await? {
            let Event::Waiting { slot, mut wait } = self.engine.entry(&run.id, waiting).await?.event else {
                continue;
            };
            if let Some(question) = wait.question_mut()
                && let Some(start) = question.as_str().and_then(truncate)
            {
                _last_question = Some(std::mem::replace(question, start.into()));
            }
            let (mut action, mut input) = Default::default();
            if let Some(seq) = started
                && let Event::Started { action: begun, input: given, .. } =
                    self.engine.entry(&run.id, seq).await?.event
            {
                (action, input) = (Some(begun), given);
            }
            let RunSummary { id, name, caller, scope, parent, .. } = run.clone();
            let (node, started_at) = (slot.to_string(), Some(since));
            approvals.push(InboxItem {
                run: id,
                name,
                caller,
                scope,
                parent,
                node,
                started_at,
                wait,
                action,
                input,
            });
        }
        Ok(approvals)
    }
}

/// Truncates a question that is too long for a list, or returns `None` if it fits.
fn truncate(question: &str) -> Option<String> {
    let (start, bytes) = (&question[..question.floor_char_boundary(MAX_QUESTION_BYTES)], question.len());
    (start.len() < bytes).then(|| {
        format!("{start}\n\n[orkas] This question has {bytes} bytes and is cut here. Open the run to read all of it.")
    })
}

/// Guards the gateway's usage report, which also covers keys that have nothing to do with this daemon.
pub fn require_unscoped_admin(caller: &Caller) -> Result<()> {
    require(caller, Role::Admin)?;
    require_all_scopes(caller)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_question_is_cut_between_characters_and_says_so() {
        assert_eq!(truncate(&"x".repeat(MAX_QUESTION_BYTES)), None);
        let shown = truncate(&"€".repeat(10_000)).unwrap();
        let (start, note) = shown.split_once("\n\n").unwrap();
        assert_eq!(start, "€".repeat(MAX_QUESTION_BYTES / 3));
        assert!(note.contains("has 30000 bytes and is cut here"), "{note}");
    }
}
