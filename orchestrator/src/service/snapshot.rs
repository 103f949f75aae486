//! Moves a run to another daemon. The source stops before it is read, so the run goes on in one place.

use std::mem::discriminant;
use std::sync::Arc;

use orkas_core::flow::FrozenLibrary;
use orkas_core::run::{Entry, Event, Grant, RunId, RunSpec, Signal, SignalError};

use super::{Service, ServiceError, require};
use crate::access::{Caller, Role};
use crate::engine::snapshot::{self, Journal, Snapshot};
use crate::engine::{EngineError, RunSummary};

impl Service {
    /// Asking again gives the same snapshot.
    pub async fn export(&self, caller: &Caller, run: &RunId) -> Result<Snapshot, ServiceError> {
        let export = Signal::Export { by: caller.name.clone(), export: uuid::Uuid::now_v7().to_string() };
        let run = &self.signal_outermost(caller, run, export).await?;
        let journals = snapshot::gather(&*self.engine, run).await?;
        let written = tokio::task::spawn_blocking(|| Snapshot::of(journals)).await;
        let written = written.map_err(|error| EngineError::Storage(error.to_string()))?;
        Ok(written.map_err(|error| EngineError::Storage(error.to_string()))?)
    }

    /// Lets an exported run go on here after all.
    pub async fn undo_export(&self, caller: &Caller, run: &RunId) -> Result<(), ServiceError> {
        self.signal_outermost(caller, run, Signal::Continue { by: caller.name.clone() }).await.map(drop)
    }

    /// The run, and whether this call let it go on or added to it. An import that broke off can be repeated.
    ///
    /// It takes an admin, since a journal says who started and who approved what, and is believed.
    pub async fn import(&self, caller: &Caller, snapshot: Snapshot) -> Result<(RunId, bool), ServiceError> {
        require(caller, Role::Admin)?;
        let opened = tokio::task::spawn_blocking(|| {
            snapshot.open().and_then(|journals| snapshot::check(&journals).map(|()| journals))
        });
        let mut journals = (opened.await.map_err(|error| error.to_string()).flatten())
            .map_err(|cause| ServiceError::Invalid(format!("this snapshot cannot be imported: {cause}")))?;
        let root = &journals[0];
        let (id, goes_on) = (root.id.clone(), root.export().is_some());
        let held = self.entries_held(caller, root).await?;
        if held > root.entries.len() || (held == root.entries.len() && !goes_on) {
            return Ok((id, false));
        }
        if let Some(spec) = root.spec().filter(|_| goes_on) {
            self.offers_tools_of(spec, caller)?;
        }
        for child in &journals[1..] {
            self.entries_held(caller, child).await?;
        }
        // The outermost run comes last, so nothing can start it before its children are there.
        while let Some(Journal { id, mut entries }) = journals.pop() {
            narrow(&mut entries, &caller.grant);
            self.engine.import(&id, entries).await?;
        }
        self.engine.signal(&id, Signal::Continue { by: caller.name.clone() }).await?;
        Ok((id, true))
    }

    /// Gives the run's whole id.
    async fn signal_outermost(
        &self,
        caller: &Caller,
        run: &RunId,
        signal: Signal,
    ) -> Result<RunId, ServiceError> {
        require(caller, Role::Runner)?;
        let run = &self.reach(caller, run).await?;
        match &self.engine.spec(run).await?.parent {
            Some(parent) => Err(conflict(format!("run {} started this one, and moves with it", parent.run))),
            None => Ok(self.engine.signal(run, signal).await.map(|()| run.clone())?),
        }
    }

    /// How long this daemon's own journal of the run is. It has one if the run was here before.
    async fn entries_held(&self, caller: &Caller, theirs: &Journal) -> Result<usize, ServiceError> {
        let id = theirs.id.clone();
        self.may_import(caller, theirs).await?;
        let ours = match self.engine.entries(&id, 0).await {
            Err(EngineError::NoSuchRun(_)) => return Ok(0),
            entries => Journal { id, entries: entries? },
        };
        let mark = |entry: &Entry| (entry.at, discriminant(&entry.event));
        if ours.entries.iter().zip(&theirs.entries).any(|(ours, theirs)| mark(ours) != mark(theirs)) {
            return Err(conflict(format!("run {} is here already, and has gone another way", ours.id)));
        }
        if ours.spec().is_some_and(|spec| spec.grant.narrowed(&caller.grant) != spec.grant) {
            let cause = format!("run {} is here with a wider grant than {:?}", ours.id, caller.name);
            return Err(ServiceError::Forbidden(cause));
        }
        Ok(ours.entries.len())
    }

    /// A caller with some scopes neither adds to another tenant's runs, nor learns how far one has got.
    async fn may_import(&self, caller: &Caller, theirs: &Journal) -> Result<(), ServiceError> {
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
        Err(ServiceError::Forbidden(format!(
            "run {} lies outside the scopes of {:?}",
            theirs.id, caller.name
        )))
    }

    /// A run that would fail for want of a tool is better left where it can be taken back.
    fn offers_tools_of(&self, spec: &RunSpec, caller: &Caller) -> Result<(), ServiceError> {
        let (tools, grant) = (self.config().tools.describe(), spec.grant.narrowed(&caller.grant));
        for name in FrozenLibrary(spec.work.library()).tools() {
            let lacking =
                || ServiceError::Invalid(format!("the run uses tool {name:?}, which this daemon lacks"));
            let tool = tools.iter().find(|tool| tool.name == name).ok_or_else(lacking)?;
            grant.permits(name, tool.domain).map_err(ServiceError::Forbidden)?;
        }
        Ok(())
    }
}

fn narrow(entries: &mut [Entry], grant: &Grant) {
    if let Some(Entry { event: Event::RunStarted { spec }, .. }) = entries.first_mut() {
        Arc::make_mut(spec).grant = spec.grant.narrowed(grant);
    }
}

fn conflict(cause: String) -> ServiceError {
    EngineError::Rejected(SignalError::Conflict(cause)).into()
}
