//! Deletes runs, forgets scopes with their runs, and erases the runs that `runs.keep` no longer keeps.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use orkas_core::run::{Grant, Millis, RunId, Scope, Signal, SignalError};

use super::{Service, ServiceError, require};
use crate::access::{Caller, Role};
use crate::config::Config;
use crate::engine::journal::{Wanted, erase_in};
use crate::engine::{Engine, EngineError, RunFilter, RunIndexKey, RunSummary};
use crate::erasure::{ErasedCounts, Erasure};
use crate::memory::Memory;
use crate::memory::amend::Forgotten;
use crate::memory::permanent::Author;

const PAGE: usize = 1000;
const CANCELS_AT_ONCE: usize = 16;
const TIME_TO_CANCEL: Duration = Duration::from_secs(5);

/// A run that starts during a forgetting may recall what is about to go, so the forgetting looks again.
const MAX_ROUNDS: usize = 3;

const MIN_SWEEP_PAUSE: Duration = Duration::from_secs(1);
const MAX_SWEEP_PAUSE: Duration = Duration::from_secs(60);

/// The folders under the data folder in which `orkas run` and `orkas eval` keep journals of their own.
const LOCAL_FOLDERS: [&str; 2] = ["local", "eval"];

impl Service {
    /// Erases a run that has ended, with its children.
    pub async fn delete(&self, caller: &Caller, run: &RunId) -> Result<(RunId, ErasedCounts), ServiceError> {
        require(caller, Role::Admin)?;
        let run = self.find(caller, run).await?;
        let (id, outermost) = (run.id.clone(), outermost(&*self.engine, run).await?);
        let conflict = |cause| Err(EngineError::Rejected(SignalError::Conflict(cause)).into());
        if outermost.id != id {
            return conflict(format!(
                "run {} started this one, and holds its result; delete that",
                outermost.id
            ));
        }
        let (engine, runs, by) = (self.engine.clone(), [id.clone()], caller.name.clone());
        let erased = match outermost.ended_at {
            Some(_) => {
                to_the_end(async move { Ok(engine.erase(&runs, Erasure::Delete { by }).await?) }).await?
            }
            None => ErasedCounts::default(),
        };
        if erased.runs == 0 {
            self.engine.summary(&id).await?;
            return conflict(format!("run {id} has not ended; cancel it first"));
        }
        tracing::info!(caller = caller.name, run = %id, runs = erased.runs, "run deleted");
        Ok((id, erased))
    }

    pub async fn forget_scope(&self, caller: &Caller, scope: &Scope) -> Result<Forgotten, ServiceError> {
        self.memory(caller, Role::Admin, scope)?;
        let (engine, memory, data) = (self.engine.clone(), self.memory.clone(), self.data.clone());
        let (author, scope) = (Author::person(caller), scope.clone());
        to_the_end(async move {
            let gone = forget(&*engine, &memory, &data, &author, &scope).await?;
            tracing::info!(caller = author.caller, %scope, items = gone.forgotten, runs = gone.erased.runs, "memory forgotten");
            Ok(gone)
        })
        .await
    }
}

/// A client that hangs up does not leave an erasure half done.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, ServiceError>> + Send + 'static,
) -> Result<T, ServiceError> {
    tokio::spawn(work).await.map_err(|error| EngineError::Storage(error.to_string()))?
}

/// The runs go first, so that none of them writes to the scope afterwards.
async fn forget(
    engine: &dyn Engine,
    memory: &Memory,
    data: &Path,
    author: &Author,
    scope: &Scope,
) -> Result<Forgotten, ServiceError> {
    let mut gone = Forgotten::default();
    gone.erased += erase_local_runs(data, scope, &author.caller).await?;
    let mut runs = runs_of(engine, scope).await?;
    for _ in 0..MAX_ROUNDS {
        gone.erased += stop_and_erase(engine, runs, &author.caller).await?;
        gone.add(memory.forget_scope(author.clone(), scope).await?);
        runs = runs_of(engine, scope).await?;
        if runs.is_empty() {
            gone.scopes_kept = scopes_under(engine, scope, gone.scopes_kept).await?;
            return Ok(gone);
        }
    }
    let cause = format!("new runs keep starting in {scope}; stop what starts them, and forget it again");
    Err(EngineError::Rejected(SignalError::Conflict(cause)).into())
}

/// The outermost runs, since a parent holds what its children gave it.
async fn runs_of(engine: &dyn Engine, scope: &Scope) -> Result<Vec<RunSummary>, EngineError> {
    let key = Some(RunIndexKey::Scope(scope.clone()));
    let mut filter = RunFilter { key, children: true, limit: PAGE, ..RunFilter::default() };
    let (mut runs, mut seen) = (Vec::new(), BTreeSet::new());
    loop {
        let page = engine.list(&filter).await?;
        filter.after = page.get(PAGE - 1).map(|last| last.id.clone());
        for run in page {
            let run = outermost(engine, run).await?;
            if seen.insert(run.id.clone()) {
                runs.push(run);
            }
        }
        if filter.after.is_none() {
            return Ok(runs);
        }
    }
}

/// An import that broke off leaves children with no parent.
async fn outermost(engine: &dyn Engine, mut run: RunSummary) -> Result<RunSummary, EngineError> {
    while let Some(parent) = &run.parent {
        match engine.summary(parent).await {
            Err(EngineError::NoSuchRun(_)) => break,
            parent => run = parent?,
        }
    }
    Ok(run)
}

async fn stop_and_erase(
    engine: &dyn Engine,
    runs: Vec<RunSummary>,
    by: &str,
) -> Result<ErasedCounts, EngineError> {
    let open: Vec<RunId> =
        runs.iter().filter(|run| run.ended_at.is_none()).map(|run| run.id.clone()).collect();
    let open_runs = open.len() as u64;
    // This puts their end in the audit log. One that cannot be cancelled, as when it is damaged, goes all the same.
    let cancel = |run: RunId| async move {
        let cancelled = engine.signal(&run, Signal::Cancel { by: by.to_owned() });
        tokio::time::timeout(TIME_TO_CANCEL, cancelled).await.ok();
    };
    stream::iter(open).for_each_concurrent(CANCELS_AT_ONCE, cancel).await;
    let ids: Vec<RunId> = runs.into_iter().map(|run| run.id).collect();
    Ok(ErasedCounts { open_runs, ..engine.erase(&ids, Erasure::Forget { by: by.to_owned() }).await? })
}

/// Adds the scopes that have runs to those that have memories.
async fn scopes_under(
    engine: &dyn Engine,
    scope: &Scope,
    known: Vec<String>,
) -> Result<Vec<String>, EngineError> {
    let key = Some(RunIndexKey::Within(scope.clone()));
    let runs = engine.list(&RunFilter { key, children: true, limit: PAGE, ..RunFilter::default() }).await?;
    let under = runs.into_iter().filter_map(|run| run.scope).filter(|own| scope.covers(own));
    Ok(BTreeSet::from_iter(under.map(|own| own.to_string()).chain(known)).into_iter().collect())
}

/// Forgets a scope in a data folder that no daemon has open.
pub async fn forget_scope_offline(
    config: &Config,
    memory: &Memory,
    scope: &Scope,
) -> Result<Forgotten, ServiceError> {
    let (author, data) = (Author::person(&Caller::local(Grant::default())), &config.server.data);
    let values = crate::engine::open_store(&config.runs, data).map_err(EngineError::Storage)?;
    let mut erased = erase_in(data, Some(values), Wanted::Scope(scope), &author.caller).await?;
    erased += erase_local_runs(data, scope, &author.caller).await?;
    Ok(Forgotten { erased, ..memory.forget_scope(author, scope).await? })
}

/// Erases the scope's runs among those that `orkas run` and `orkas eval` left.
async fn erase_local_runs(data: &Path, scope: &Scope, by: &str) -> Result<ErasedCounts, EngineError> {
    let listings = LOCAL_FOLDERS.iter().filter_map(|name| std::fs::read_dir(data.join(name)).ok());
    let folders: Vec<PathBuf> = listings.flatten().flatten().map(|entry| entry.path()).collect();
    let mut erased = ErasedCounts::default();
    for folder in folders {
        erased += erase_in(&folder, None, Wanted::Scope(scope), by).await?;
    }
    Ok(erased)
}

/// Erases the runs that ended over `keep` ago, and finishes erasures that broke off. It never returns.
pub async fn keep_sweeping(engine: Arc<dyn Engine>, keep: Option<Duration>) {
    let pause = keep.map_or(MAX_SWEEP_PAUSE, |keep| (keep / 10).clamp(MIN_SWEEP_PAUSE, MAX_SWEEP_PAUSE));
    let keep = keep.map(|keep| Millis::try_from(keep.as_millis()).unwrap_or(Millis::MAX));
    loop {
        if let Err(error) = engine.tidy().await {
            tracing::error!(%error, "an erasure is not finished, and is tried again");
        }
        if let Some(keep) = keep {
            match engine.expire(crate::clock::now().saturating_sub(keep)).await {
                Ok(ErasedCounts { runs: 0, .. }) => {}
                Ok(ErasedCounts { runs, values, .. }) => tracing::info!(runs, values, "runs expired"),
                Err(error) => tracing::error!(%error, "old runs cannot be erased just now"),
            }
        }
        tokio::time::sleep(pause).await;
    }
}
