//! Exports and imports runs. A run is stopped before it is read, so it never runs on two daemons at once.

use std::mem::discriminant;
use std::sync::Arc;

use orkas_core::run::{Entry, Event, Grant, RunId, RunSpec, Signal};

use super::{AccessError, RequestError, Result, RunConflictError, Service, require};
use crate::access::{Caller, Role};
use crate::engine::snapshot::{self, Journal, Snapshot};
use crate::engine::{EngineError, RunSummary, blocking};

impl Service {
    /// Exporting a run again returns the same snapshot.
    pub async fn export(&self, caller: &Caller, run: &RunId) -> Result<Snapshot> {
        let export = Signal::Export { by: caller.name.clone(), export: uuid::Uuid::now_v7().to_string() };
        let run = &self.signal_root(caller, run, export).await?;
        let journals = snapshot::collect(&*self.engine, run).await?;
        Ok(blocking(|| Snapshot::of(journals)).await?.map_err(EngineError::from)?)
    }

    /// Resumes an exported run on this daemon.
    pub async fn undo_export(&self, caller: &Caller, run: &RunId) -> Result<()> {
        self.signal_root(caller, run, Signal::Continue { by: caller.name.clone() }).await.map(drop)
    }

    /// Returns the run's id, and whether this call resumed or extended it. An interrupted import can be repeated.
    ///
    /// It needs the admin role, since the journal's record of who started and approved what is trusted.
    pub async fn import(&self, caller: &Caller, snapshot: Snapshot) -> Result<(RunId, bool)> {
        require(caller, Role::Admin)?;
        let journals = blocking(|| {
            snapshot.into_journals().and_then(|journals| snapshot::check(&journals).map(|()| journals))
        });
        let mut journals = journals.await?.map_err(RequestError::Snapshot)?;
        let root = &journals[0];
        let (id, resumes) = (root.id.clone(), root.export().is_some());
        let length = self.local_length(caller, root).await?;
        if length > root.entries.len() || (length == root.entries.len() && !resumes) {
            return Ok((id, false));
        }
        if let Some(spec) = root.spec().filter(|_| resumes) {
            self.check_tools(spec, caller)?;
        }
        for child in &journals[1..] {
            self.local_length(caller, child).await?;
        }
        // The root is imported last, so that nothing can resume it before its children exist.
        while let Some(Journal { id, mut entries }) = journals.pop() {
            narrow(&mut entries, &caller.grant);
            self.engine.import(&id, entries).await?;
        }
        self.engine.signal(&id, Signal::Continue { by: caller.name.clone() }).await?;
        Ok((id, true))
    }

    /// Returns the run's full id.
    async fn signal_root(&self, caller: &Caller, run: &RunId, signal: Signal) -> Result<RunId> {
        require(caller, Role::Runner)?;
        let run = &self.resolve_id(caller, run).await?;
        match &self.engine.spec(run).await?.parent {
            Some(parent) => Err(RunConflictError::ExportChild(parent.run.clone()).into()),
            None => Ok(self.engine.signal(run, signal).await.map(|()| run.clone())?),
        }
    }

    /// Returns the length of this daemon's journal of the run, which is 0 unless the run was here before.
    async fn local_length(&self, caller: &Caller, theirs: &Journal) -> Result<usize> {
        let id = theirs.id.clone();
        self.check_scopes(caller, theirs).await?;
        let ours = match self.engine.entries(&id, 0).await {
            Err(EngineError::NoSuchRun(_)) => return Ok(0),
            entries => Journal { id, entries: entries? },
        };
        let key = |entry: &Entry| (entry.at, discriminant(&entry.event));
        if ours.entries.iter().zip(&theirs.entries).any(|(ours, theirs)| key(ours) != key(theirs)) {
            return Err(RunConflictError::Diverged(ours.id).into());
        }
        if ours.spec().is_some_and(|spec| spec.grant.narrowed(&caller.grant) != spec.grant) {
            return Err(AccessError::WiderGrant(ours.id, caller.name.clone()).into());
        }
        Ok(ours.entries.len())
    }

    /// A scoped caller may neither extend another tenant's run nor learn its progress.
    async fn check_scopes(&self, caller: &Caller, theirs: &Journal) -> Result<()> {
        let Some(spec) = theirs.spec().filter(|_| caller.grant.scopes.is_some()) else { return Ok(()) };
        let narrowed = RunSpec { grant: spec.grant.narrowed(&caller.grant), ..spec.clone() };
        let ours = match self.engine.summary(&theirs.id).await {
            Err(EngineError::NoSuchRun(_)) => None,
            ours => Some(ours?),
        };
        let imported = RunSummary::at_start(theirs.id.clone(), &narrowed, 0);
        if imported.is_visible_to(caller) && ours.is_none_or(|ours| ours.is_visible_to(caller)) {
            return Ok(());
        }
        Err(AccessError::OutsideScopes(theirs.id.clone(), caller.name.clone()).into())
    }

    /// Refuses a run that needs a tool which this daemon lacks, while its export can still be undone.
    fn check_tools(&self, spec: &RunSpec, caller: &Caller) -> Result<()> {
        let (tools, grant) = (self.config().tools.describe(), spec.grant.narrowed(&caller.grant));
        for name in spec.work.library().domains.keys() {
            let missing = || RequestError::MissingTool(name.to_owned());
            let tool = tools.iter().find(|tool| tool.name == *name).ok_or_else(missing)?;
            grant.permits(name, tool.domain).map_err(AccessError::Grant)?;
        }
        Ok(())
    }
}

fn narrow(entries: &mut [Entry], grant: &Grant) {
    if let Some(Entry { event: Event::RunStarted { spec }, .. }) = entries.first_mut() {
        Arc::make_mut(spec).grant = spec.grant.narrowed(grant);
    }
}
