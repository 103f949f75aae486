//! Finds and lists runs in the index. To a scoped caller, another tenant's run does not exist.

use orkas_core::run::RunId;

use super::{RequestError, Result, RunConflictError, Service, ServiceError, require};
use crate::access::{Caller, Role};
use crate::engine::{EngineError, RunFilter, RunIndexKey, RunSummary};

impl Service {
    pub async fn list(&self, caller: &Caller, mut filter: RunFilter) -> Result<Vec<RunSummary>> {
        require(caller, Role::Viewer)?;
        if let Some(after) = &mut filter.after {
            match self.find(caller, after).await {
                Ok(run) => *after = run.id,
                // An empty page would look like the end of the list.
                Err(ServiceError::Engine(EngineError::NoSuchRun(_))) => {
                    return Err(RequestError::StaleCursor.into());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.engine.list(&RunFilter { visible_to: Some(caller.clone()), ..filter }).await?)
    }

    /// Finds a run by its full or short id.
    pub(super) async fn find(&self, caller: &Caller, run: &RunId) -> Result<RunSummary> {
        let mut found = if run.is_short() {
            let key = Some(RunIndexKey::ShortId(run.0.to_ascii_lowercase()));
            let filter = RunFilter { key, children: true, limit: 2, ..RunFilter::default() };
            self.engine.list(&RunFilter { visible_to: Some(caller.clone()), ..filter }).await?
        } else {
            vec![self.engine.summary(run).await?]
        };
        if let [one, other] = &found[..] {
            let runs = [one.id.clone(), other.id.clone()];
            return Err(RunConflictError::AmbiguousId { short: run.clone(), runs }.into());
        }
        let found = found.pop().filter(|run| run.is_visible_to(caller));
        Ok(found.ok_or_else(|| EngineError::NoSuchRun(run.clone()))?)
    }

    /// Returns the full id of a run that the caller may see.
    pub(super) async fn resolve_id(&self, caller: &Caller, run: &RunId) -> Result<RunId> {
        if caller.grant.scopes.is_none() && !run.is_short() {
            return Ok(run.clone());
        }
        self.find(caller, run).await.map(|run| run.id)
    }
}
