//! Erases runs from the store. A run exists for as long as its first page does, so deleting that is the commit.
//!
//! A tombstone keeps that page until the rest is gone, so any replica can finish the job. Whoever writes for a
//! run looks for its first page afterwards, and takes back what it wrote if that is gone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use orkas_core::run::{Action, Event, Millis, RunId, RunStatus, SignalError};
use serde::{Deserialize, Serialize};

use super::Shared;
use super::audit::audit_mark;
use super::call::{LONGEST_MEMORY_CALL, USING_MEMORY};
use super::index::{lasting_marks, state_marks};
use super::owners::OWNED;
use super::pages::{Page, journal, path};
use super::store::{Parcel, TRANSFERS_AT_ONCE, fresh_id};
use super::wire::Mail;
use crate::engine::audit::redact;
use crate::engine::tally::Tally;
use crate::engine::{AuditEntry, EngineError, ErasedCounts, Erasure, RunFilter, StateFilter, storage};

const TOMBSTONES: &str = "erasing";
const RUNS_AT_ONCE: usize = 8;

/// An erasure this old has lost its replica.
pub const STALE_TOMBSTONE: Duration = Duration::from_secs(60);

type Result<T> = std::result::Result<T, EngineError>;

#[derive(Serialize, Deserialize)]
struct Tombstone {
    /// `None` if the audit log keeps nothing.
    by: Option<String>,
    /// `None` if it is damaged.
    first: Option<Arc<Page>>,
}

impl Shared {
    pub async fn erase(&self, runs: &[RunId], erasure: &Erasure) -> Result<ErasedCounts> {
        // A value must not go while a run that is not indexed yet needs it.
        self.wait_until_indexed().await?;
        self.reindex().await?;
        // An earlier try at this forgetting may have broken off, and its runs are on no list any more.
        if let Erasure::Forget { .. } = erasure {
            self.finish_erasures(Duration::ZERO).await?;
        }
        sum(stream::iter(runs.to_vec()).map(|run| self.erase_if_taken(run, erasure))).await
    }

    pub async fn expire(&self, before: Millis) -> Result<ErasedCounts> {
        self.wait_until_indexed().await?;
        self.reindex().await?;
        self.expire_audit(before).await?;
        let (mut erased, erasure) = (ErasedCounts::default(), &Erasure::Expire { before });
        for status in [RunStatus::Succeeded, RunStatus::Failed, RunStatus::Cancelled] {
            let filter =
                RunFilter { state: StateFilter::Status(status), limit: RUNS_AT_ONCE, ..RunFilter::default() };
            let runs = self
                .begun_before(before, &filter)
                .await?
                .try_filter(|run| ready(erasure.takes(run.ended_at)));
            erased += sum(runs.map(|run| async move { self.erase_if_taken(run?.id, erasure).await })).await?;
        }
        Ok(erased)
    }

    /// Finishes those that began at least this long ago.
    pub async fn finish_erasures(&self, age: Duration) -> Result<()> {
        for path in self.store.paths(&TOMBSTONES.into()).await? {
            if self.store.age(&path).await?.is_some_and(|own| own >= age) {
                self.finish(RunId(path.filename().unwrap_or_default().into())).await?;
            }
        }
        Ok(())
    }

    /// A new run under the same id would mix its pages with the old one's.
    pub async fn refuse_while_erasing(&self, run: &RunId) -> Result<()> {
        if self.store.has(&tombstone(run)).await? {
            return Err(SignalError::Conflict(format!("run {run} is being erased; try again")).into());
        }
        Ok(())
    }

    async fn erase_if_taken(&self, run: RunId, erasure: &Erasure) -> Result<ErasedCounts> {
        // An open run goes in a forgetting whatever its last page says, and even if that is damaged.
        let is_taken = erasure.takes(None)
            || self.pages.last(&run).await?.is_some_and(|last| erasure.takes(last.summary.ended_at));
        if is_taken {
            self.erase_run(run, erasure.by().map(str::to_owned)).await
        } else {
            Ok(ErasedCounts::default())
        }
    }

    fn erase_run(&self, run: RunId, by: Option<String>) -> BoxFuture<'_, Result<ErasedCounts>> {
        let erase = async move {
            if let Some(first) = self.store.get(&path(&run, 0)).await? {
                let content = Tombstone { by, first: serde_json::from_slice(&first).ok() };
                self.store
                    .create(&tombstone(&run), serde_json::to_string(&content).map_err(storage)?)
                    .await?;
            }
            self.finish(run).await
        };
        erase.boxed()
    }

    /// It can be repeated after any step.
    async fn finish(&self, run: RunId) -> Result<ErasedCounts> {
        let Some(text) = self.store.get(&tombstone(&run)).await? else { return Ok(ErasedCounts::default()) };
        let Tombstone { by, first } = serde_json::from_slice(&text).map_err(storage)?;
        self.store.delete(vec![path(&run, 0)]).await?;
        self.pages.generation(&run).await?;
        self.specs.remove(&run);
        self.loaded.remove(&run);
        self.followers.tell(&run);

        let objects = self.store.paths(&journal(&run)).await?;
        for call in objects.iter().filter(|path| path.as_ref().ends_with(USING_MEMORY)) {
            self.store.wait_until_gone(call, LONGEST_MEMORY_CALL).await?;
        }
        let mut pages = Vec::from_iter(first);
        pages.extend(self.pages.read_uncached(&objects).await?.into_iter().flatten());
        let last = pages.last().cloned();
        let is_open = last.as_ref().is_some_and(|last| last.summary.ended_at.is_none());
        let mut erased = ErasedCounts { runs: 1, open_runs: is_open.into(), ..ErasedCounts::default() };

        let (mut tally, mut children, mut facts) = (Tally::default(), BTreeSet::new(), Vec::new());
        let mut litter: BTreeSet<Path> = pages.iter().flat_map(|page| belongings(page)).collect();
        let caller = pages.iter().map(|page| page.summary.caller.clone()).find(|name| !name.is_empty());
        for entry in pages.iter().flat_map(|page| &page.entries).filter_map(|body| redact(body)) {
            if let Event::Started { action: Action::Child { run, .. }, .. } = &entry.event {
                children.insert(run.clone());
            }
            match (tally.note(&entry), &by) {
                (false, _) => {}
                (true, None) => drop(litter.insert(audit_mark(&run, &entry))),
                (true, by) => {
                    facts.push(AuditEntry {
                        run: run.clone(),
                        caller: caller.clone(),
                        erased_by: by.clone(),
                        entry,
                    });
                }
            }
        }
        erased.audit_entries = facts.len() as u64;
        let keep = |facts| self.keep_audit_facts(facts);
        stream::iter(facts).map(Ok).try_for_each_concurrent(TRANSFERS_AT_ONCE, keep).await?;
        self.store.delete(litter.into_iter().collect()).await?;
        erased += sum(stream::iter(children).map(|child| self.erase_run(child, by.clone()))).await?;

        let owned = objects.iter().filter_map(|path| path.filename()?.strip_suffix(OWNED));
        erased.values += self.release(&run, owned.map(str::to_owned).collect()).await?;
        // Its workflow finds no run, and ends.
        if last.is_none_or(|last| !last.is_over) {
            self.mail(&run, vec![Mail::Letter(fresh_id())]).await?;
        }
        self.store.delete(objects).await?;
        self.store.delete(vec![tombstone(&run)]).await.map(|()| erased)
    }
}

/// The marks and parcels that a page may have left.
fn belongings(page: &Page) -> Vec<Path> {
    let calls = page.calls.iter().flat_map(|call| Parcel::of_call(&call.id));
    let heard = page.heard.iter().flat_map(|(mail, _)| Parcel::of_mail(mail));
    let letters = page.letters.iter().map(|letter| Parcel::Message.path(&letter.id));
    calls.chain(heard).chain(letters).chain(lasting_marks(page)).chain(state_marks(page)).collect()
}

async fn sum(
    erasures: impl futures_util::Stream<Item = impl Future<Output = Result<ErasedCounts>>>,
) -> Result<ErasedCounts> {
    // All are awaited, so that one failure leaves no other half done.
    let outcomes: Vec<_> = erasures.buffer_unordered(RUNS_AT_ONCE).collect().await;
    let mut total = ErasedCounts::default();
    for outcome in outcomes {
        total += outcome?;
    }
    Ok(total)
}

fn tombstone(run: &RunId) -> Path {
    Path::from_iter([TOMBSTONES, &run.0])
}
