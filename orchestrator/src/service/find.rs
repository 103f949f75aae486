//! Finds and lists runs in the index. To a caller with some scopes, another tenant's run does not exist.

use orkas_core::run::{RunId, SignalError};

use super::{Service, ServiceError, require};
use crate::access::{Caller, Role};
use crate::engine::{EngineError, RunFilter, RunIndexKey, RunSummary};

impl Service {
    pub async fn list(
        &self,
        caller: &Caller,
        mut filter: RunFilter,
    ) -> Result<Vec<RunSummary>, ServiceError> {
        require(caller, Role::Viewer)?;
        if let Some(after) = &mut filter.after {
            match self.find(caller, after).await {
                Ok(run) => *after = run.id,
                // An empty page would pass for the end of the list.
                Err(EngineError::NoSuchRun(_)) => {
                    let cause = "after must be a page's `next`, whose run still exists; list from the start";
                    return Err(ServiceError::Invalid(cause.to_owned()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(self.engine.list(&RunFilter { visible_to: Some(caller.clone()), ..filter }).await?)
    }

    /// By its id or its short id.
    pub(super) async fn find(&self, caller: &Caller, run: &RunId) -> Result<RunSummary, EngineError> {
        let mut found = if run.is_short() {
            let (key, visible_to) =
                (Some(RunIndexKey::ShortId(run.0.to_ascii_lowercase())), Some(caller.clone()));
            self.engine
                .list(&RunFilter { key, visible_to, children: true, limit: 2, ..RunFilter::default() })
                .await?
        } else {
            vec![self.engine.summary(run).await?]
        };
        if let [one, other] = &found[..] {
            let cause = format!("{run} ends the ids of runs {} and {}; give the whole id", one.id, other.id);
            return Err(SignalError::Conflict(cause).into());
        }
        found.pop().filter(|run| run.is_visible_to(caller)).ok_or_else(|| EngineError::NoSuchRun(run.clone()))
    }

    /// The whole id of a run that the caller may know of.
    pub(super) async fn reach(&self, caller: &Caller, run: &RunId) -> Result<RunId, EngineError> {
        if caller.grant.scopes.is_none() && !run.is_short() {
            return Ok(run.clone());
        }
        self.find(caller, run).await.map(|run| run.id)
    }
}
