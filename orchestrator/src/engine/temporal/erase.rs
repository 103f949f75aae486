//! Erases runs from the store. A run exists for as long as its first page does, so deleting that is the commit.
//!
//! A tombstone keeps a copy of that page until the rest is gone, so any replica can finish the erasure. Every writer
//! checks for the first page after writing, and deletes what it wrote if the page is gone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, ready};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use orkas_core::run::{Action, Event, Millis, RunId, RunStatus, SignalError};
use serde::{Deserialize, Serialize};

use super::Replica;
use super::audit::audit_marker;
use super::call::{MAX_MEMORY_CALL_TIME, MEMORY_CALL_SUFFIX};
use super::index::{permanent_markers, state_markers};
use super::owners::OWNED_SUFFIX;
use super::pages::{Page, journal, path};
use super::store::{MAX_TRANSFERS, PayloadKind, new_payload_id};
use super::wire::Delivery;
use crate::engine::audit::redact;
use crate::engine::indexer::RunIndexer;
use crate::engine::{AuditEntry, ErasedCounts, Erasure, Result, RunFilter, StateFilter};

const TOMBSTONES: &str = "erasing";
const MAX_ERASURES: usize = 8;

/// An erasure this old was abandoned by a replica that died.
pub const STALE_TOMBSTONE_AGE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Tombstone {
    /// This is `None` if the audit log keeps nothing.
    by: Option<String>,
    /// This is `None` if the page is damaged.
    first: Option<Arc<Page>>,
}

impl Replica {
    pub async fn erase(&self, runs: &[RunId], erasure: &Erasure) -> Result<ErasedCounts> {
        // A value must not be deleted while a run that is not yet indexed needs it.
        self.wait_until_indexed().await?;
        self.reindex().await?;
        // An earlier attempt to forget the scope may have been interrupted, and its runs are no longer listed.
        if let Erasure::Forget { .. } = erasure {
            self.finish_older_than(Duration::ZERO).await?;
        }
        sum(stream::iter(runs.to_vec()).map(|run| self.erase_if_selected(run, erasure))).await
    }

    pub async fn expire(&self, before: Millis) -> Result<ErasedCounts> {
        self.wait_until_indexed().await?;
        self.reindex().await?;
        self.expire_audit(before).await?;
        let (mut erased, erasure) = (ErasedCounts::default(), &Erasure::Expire { before });
        for status in [RunStatus::Succeeded, RunStatus::Failed, RunStatus::Cancelled] {
            let state = StateFilter::Status(status);
            let filter = RunFilter { state, limit: MAX_ERASURES, ..RunFilter::default() };
            let runs = self.started_before(before, &filter).await?;
            let expired = runs.try_filter(|run| ready(erasure.selects(run.ended_at)));
            erased +=
                sum(expired.map(|run| async { self.erase_if_selected(run?.id, erasure).await })).await?;
        }
        Ok(erased)
    }

    /// Finishes the erasures that began at least this long ago.
    pub async fn finish_older_than(&self, age: Duration) -> Result<()> {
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

    async fn erase_if_selected(&self, run: RunId, erasure: &Erasure) -> Result<ErasedCounts> {
        // Forgetting a scope erases a run whatever its last page says, even if that page is damaged.
        let is_selected = erasure.selects(None)
            || self.pages.last(&run).await?.is_some_and(|last| erasure.selects(last.summary.ended_at));
        if is_selected {
            self.erase_run(run, erasure.by().map(str::to_owned)).await
        } else {
            Ok(ErasedCounts::default())
        }
    }

    fn erase_run(&self, run: RunId, by: Option<String>) -> BoxFuture<'_, Result<ErasedCounts>> {
        let erase = async move {
            if let Some(first) = self.store.get(&path(&run, 0)).await? {
                let content = Tombstone { by, first: serde_json::from_slice(&first).ok() };
                self.store.create(&tombstone(&run), serde_json::to_string(&content)?).await?;
            }
            self.finish(run).await
        };
        erase.boxed()
    }

    /// This is safe to repeat after an interruption at any point.
    async fn finish(&self, run: RunId) -> Result<ErasedCounts> {
        let Some(text) = self.store.get(&tombstone(&run)).await? else { return Ok(ErasedCounts::default()) };
        let Tombstone { by, first } = serde_json::from_slice(&text)?;
        self.store.delete(vec![path(&run, 0)]).await?;
        self.pages.generation(&run).await?;
        self.specs.remove(&run);
        self.loaded.remove(&run);
        self.watchers.notify(&run);

        let objects = self.store.paths(&journal(&run)).await?;
        for call in objects.iter().filter(|path| path.as_ref().ends_with(MEMORY_CALL_SUFFIX)) {
            self.store.wait_until_gone(call, MAX_MEMORY_CALL_TIME).await?;
        }
        let mut pages = Vec::from_iter(first);
        pages.extend(self.pages.read_uncached(&objects).await?.into_iter().flatten());
        let last = pages.last().cloned();
        let is_open = last.as_ref().is_some_and(|last| last.summary.ended_at.is_none());
        let mut erased = ErasedCounts { runs: 1, open_runs: is_open.into(), ..ErasedCounts::default() };

        let (mut indexer, mut children, mut redacted) = (RunIndexer::default(), BTreeSet::new(), Vec::new());
        let mut garbage: BTreeSet<Path> = pages.iter().flat_map(|page| objects_of(page)).collect();
        let caller = pages.iter().map(|page| page.summary.caller.clone()).find(|name| !name.is_empty());
        for entry in pages.iter().flat_map(|page| &page.entries).filter_map(|body| redact(body)) {
            if let Event::Started { action: Action::Child { run, .. }, .. } = &entry.event {
                children.insert(run.clone());
            }
            match (indexer.apply(&entry), &by) {
                (false, _) => {}
                (true, None) => drop(garbage.insert(audit_marker(&run, &entry))),
                (true, by) => {
                    let (run, caller, erased_by) = (run.clone(), caller.clone(), by.clone());
                    redacted.push(AuditEntry { run, caller, erased_by, entry });
                }
            }
        }
        erased.audit_entries = redacted.len() as u64;
        let keep = |redacted| self.store_redacted(redacted);
        stream::iter(redacted).map(Ok).try_for_each_concurrent(MAX_TRANSFERS, keep).await?;
        self.store.delete(garbage.into_iter().collect()).await?;
        erased += sum(stream::iter(children).map(|child| self.erase_run(child, by.clone()))).await?;

        let owned = objects.iter().filter_map(|path| path.filename()?.strip_suffix(OWNED_SUFFIX));
        erased.values += self.release(&run, owned.map(str::to_owned).collect()).await?;
        // Wake the workflow, which finds no run and ends.
        if last.is_none_or(|last| !last.is_over) {
            self.deliver(&run, vec![Delivery::Message(new_payload_id())]).await?;
        }
        self.store.delete(objects).await?;
        self.store.delete(vec![tombstone(&run)]).await.map(|()| erased)
    }
}

/// Returns the markers and payloads that a page may have left.
fn objects_of(page: &Page) -> Vec<Path> {
    let calls = page.calls.iter().flat_map(|call| PayloadKind::of_call(&call.id));
    let handled = page.handled.iter().flat_map(|(delivery, _)| PayloadKind::of_delivery(delivery));
    let messages = page.messages.iter().map(|message| PayloadKind::Message.path(&message.id));
    calls.chain(handled).chain(messages).chain(permanent_markers(page)).chain(state_markers(page)).collect()
}

async fn sum(
    erasures: impl futures_util::Stream<Item = impl Future<Output = Result<ErasedCounts>>>,
) -> Result<ErasedCounts> {
    // All are awaited, so that one failure leaves no other half done.
    let outcomes: Vec<_> = erasures.buffer_unordered(MAX_ERASURES).collect().await;
    let mut total = ErasedCounts::default();
    for outcome in outcomes {
        total += outcome?;
    }
    Ok(total)
}

fn tombstone(run: &RunId) -> Path {
    Path::from_iter([TOMBSTONES, &run.0])
}
