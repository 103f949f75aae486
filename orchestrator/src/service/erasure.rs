//! Deletes runs, forgets scopes with their runs, and erases the runs that `runs.keep` no longer keeps.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use orkas_core::run::{Grant, Millis, RunId, Scope, Signal};

use super::{Result, RunConflictError, Service, require};
use crate::access::{Caller, Role};
use crate::config::Config;
use crate::engine::journal::{EraseTarget, erase_in};
use crate::engine::{Engine, EngineError, RunFilter, RunIndexKey, RunSummary};
use crate::erasure::{ErasedCounts, Erasure};
use crate::memory::Memory;
use crate::memory::amend::Forgotten;
use crate::memory::permanent::Author;

const PAGE_SIZE: usize = 1000;
const MAX_CONCURRENT_CANCELS: usize = 16;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

/// A run that starts while a scope is being forgotten may recall its memories, so runs are listed again afterwards.
const MAX_ROUNDS: usize = 3;

const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// The folders under the data folder in which `orkas run` and `orkas eval` keep journals of their own.
const LOCAL_FOLDERS: [&str; 2] = ["local", "eval"];

impl Service {
    /// Erases a run that has ended, with its children.
    pub async fn delete(&self, caller: &Caller, run: &RunId) -> Result<(RunId, ErasedCounts)> {
        require(caller, Role::Admin)?;
        let run = self.find(caller, run).await?;
        let (id, root) = (run.id.clone(), find_root(&*self.engine, run).await?);
        if root.id != id {
            return Err(RunConflictError::DeleteChild(root.id).into());
        }
        let (engine, runs, by) = (self.engine.clone(), [id.clone()], caller.name.clone());
        let erased = match root.ended_at {
            Some(_) => {
                detached(async move { Ok(engine.erase(&runs, Erasure::Delete { by }).await?) }).await?
            }
            None => ErasedCounts::default(),
        };
        if erased.runs == 0 {
            self.engine.summary(&id).await?;
            return Err(RunConflictError::NotEnded(id).into());
        }
        tracing::info!(caller = caller.name, run = %id, runs = erased.runs, "run deleted");
        Ok((id, erased))
    }

    pub async fn forget_scope(&self, caller: &Caller, scope: &Scope) -> Result<Forgotten> {
        self.memory(caller, Role::Admin, scope)?;
        let (engine, memory, data) = (self.engine.clone(), self.memory.clone(), self.data.clone());
        let (author, scope) = (Author::person(caller), scope.clone());
        detached(async move {
            let forgotten = forget(&*engine, &memory, &data, &author, &scope).await?;
            tracing::info!(caller = author.caller, %scope, items = forgotten.forgotten, runs = forgotten.erased.runs, "memory forgotten");
            Ok(forgotten)
        })
        .await
    }
}

/// Runs `work` in its own task, so that a client's disconnect cannot leave an erasure half done.
async fn detached<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(EngineError::from)?
}

/// Erases the runs before the memories, so that no run writes to the scope afterwards.
async fn forget(
    engine: &dyn Engine,
    memory: &Memory,
    data: &Path,
    author: &Author,
    scope: &Scope,
) -> Result<Forgotten> {
    let mut forgotten = Forgotten::default();
    forgotten.erased += erase_local_runs(data, scope, &author.caller).await?;
    let mut runs = runs_of(engine, scope).await?;
    for _ in 0..MAX_ROUNDS {
        forgotten.erased += stop_and_erase(engine, runs, &author.caller).await?;
        forgotten.add(memory.forget_scope(author.clone(), scope).await?);
        runs = runs_of(engine, scope).await?;
        if runs.is_empty() {
            forgotten.scopes_kept = scopes_under(engine, scope, forgotten.scopes_kept).await?;
            return Ok(forgotten);
        }
    }
    Err(RunConflictError::ScopeInUse(scope.clone()).into())
}

/// Returns the roots of the scope's runs, since a parent's journal contains its children's results.
async fn runs_of(engine: &dyn Engine, scope: &Scope) -> Result<Vec<RunSummary>> {
    let key = Some(RunIndexKey::Scope(scope.clone()));
    let mut filter = RunFilter { key, children: true, limit: PAGE_SIZE, ..RunFilter::default() };
    let (mut runs, mut seen) = (Vec::new(), BTreeSet::new());
    loop {
        let page = engine.list(&filter).await?;
        filter.after = page.get(PAGE_SIZE - 1).map(|last| last.id.clone());
        for run in page {
            let run = find_root(engine, run).await?;
            if seen.insert(run.id.clone()) {
                runs.push(run);
            }
        }
        if filter.after.is_none() {
            return Ok(runs);
        }
    }
}

/// Stops at a missing parent, which an interrupted import can leave.
async fn find_root(engine: &dyn Engine, mut run: RunSummary) -> Result<RunSummary> {
    while let Some(parent) = &run.parent {
        match engine.summary(parent).await {
            Err(EngineError::NoSuchRun(_)) => break,
            parent => run = parent?,
        }
    }
    Ok(run)
}

async fn stop_and_erase(engine: &dyn Engine, runs: Vec<RunSummary>, by: &str) -> Result<ErasedCounts> {
    let open: Vec<RunId> =
        runs.iter().filter(|run| run.ended_at.is_none()).map(|run| run.id.clone()).collect();
    let open_runs = open.len() as u64;
    // Cancelling records their end in the audit log. A run that cannot be cancelled is erased anyway.
    let cancel = |run: RunId| async move {
        let cancelled = engine.signal(&run, Signal::Cancel { by: by.to_owned() });
        tokio::time::timeout(CANCEL_TIMEOUT, cancelled).await.ok();
    };
    stream::iter(open).for_each_concurrent(MAX_CONCURRENT_CANCELS, cancel).await;
    let ids: Vec<RunId> = runs.into_iter().map(|run| run.id).collect();
    Ok(ErasedCounts { open_runs, ..engine.erase(&ids, Erasure::Forget { by: by.to_owned() }).await? })
}

/// Adds the scopes that have runs to those that have memories.
async fn scopes_under(engine: &dyn Engine, scope: &Scope, known: Vec<String>) -> Result<Vec<String>> {
    let key = Some(RunIndexKey::Within(scope.clone()));
    let runs =
        engine.list(&RunFilter { key, children: true, limit: PAGE_SIZE, ..RunFilter::default() }).await?;
    let under = runs.into_iter().filter_map(|run| run.scope).filter(|own| scope.covers(own));
    Ok(BTreeSet::from_iter(under.map(|own| own.to_string()).chain(known)).into_iter().collect())
}

/// Forgets a scope in a data folder that no daemon has open.
pub async fn forget_scope_offline(config: &Config, memory: &Memory, scope: &Scope) -> Result<Forgotten> {
    let (author, data) = (Author::person(&Caller::local(Grant::default())), &config.server.data);
    let values = crate::engine::open_store(&config.runs, data).map_err(EngineError::from)?;
    let mut erased = erase_in(data, Some(values), EraseTarget::Scope(scope), &author.caller).await?;
    erased += erase_local_runs(data, scope, &author.caller).await?;
    Ok(Forgotten { erased, ..memory.forget_scope(author, scope).await? })
}

/// Erases the scope's runs among those that `orkas run` and `orkas eval` left.
async fn erase_local_runs(data: &Path, scope: &Scope, by: &str) -> Result<ErasedCounts> {
    let listings = LOCAL_FOLDERS.iter().filter_map(|name| std::fs::read_dir(data.join(name)).ok());
    let folders: Vec<PathBuf> = listings.flatten().flatten().map(|entry| entry.path()).collect();
    let mut erased = ErasedCounts::default();
    for folder in folders {
        erased += erase_in(&folder, None, EraseTarget::Scope(scope), by).await?;
    }
    Ok(erased)
}

/// Erases runs that ended more than `keep` ago, and finishes interrupted erasures. It never returns.
pub async fn sweep_forever(engine: Arc<dyn Engine>, keep: Option<Duration>) {
    let delay =
        keep.map_or(MAX_SWEEP_INTERVAL, |keep| (keep / 10).clamp(MIN_SWEEP_INTERVAL, MAX_SWEEP_INTERVAL));
    let keep = keep.map(|keep| Millis::try_from(keep.as_millis()).unwrap_or(Millis::MAX));
    loop {
        if let Err(error) = engine.finish_erasures().await {
            tracing::error!(%error, "an erasure could not be finished; retrying");
        }
        if let Some(keep) = keep {
            match engine.expire(crate::clock::now().saturating_sub(keep)).await {
                Ok(ErasedCounts { runs: 0, .. }) => {}
                Ok(ErasedCounts { runs, values, .. }) => tracing::info!(runs, values, "runs expired"),
                Err(error) => tracing::error!(%error, "old runs could not be erased; retrying"),
            }
        }
        tokio::time::sleep(delay).await;
    }
}
