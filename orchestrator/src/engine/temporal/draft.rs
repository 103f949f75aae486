//! An uncommitted page, with the objects to write before it and those to delete after it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use object_store::path::Path;
use orkas_core::run::Entry;

use super::Replica;
use super::audit::audit_marker;
use super::index::{permanent_markers, state_markers};
use super::pages::{AddResult, Page, PageIndex, ScheduledCall, SentMessage, path};
use super::step::{CachedRun, HandleResult};
use super::store::{MAX_TRANSFERS, PayloadKind, encode, new_payload_id};
use super::wire::{Delivery, StepRequest};
use crate::engine::active::RunInput;
use crate::engine::entry::SplitEntry;
use crate::engine::values::Hash;
use crate::engine::{EngineError, Result};

pub struct PageDraft {
    page: Page,
    /// The entries to pass to the observer.
    new_entries: Vec<Entry>,
    /// The payloads and index markers to write before the page.
    before: Vec<(Path, String)>,
    /// Each group is deleted in order.
    garbage: Vec<Vec<Path>>,
    /// The large values that the run claimed for this page.
    claimed: Vec<Hash>,
}

impl PageDraft {
    /// Takes the run's uncommitted changes. Returns `None` if the run does not exist.
    pub async fn of(
        replica: &Replica,
        run: &mut CachedRun,
        step: &StepRequest,
        handled: Vec<(Delivery, HandleResult)>,
    ) -> Result<Option<Self>> {
        let (number, last) = (run.next_page(), run.last.as_deref());
        let Some(active) = &mut run.active else { return Ok(None) };
        let (mut before, mut entries, mut parts) = (Vec::new(), Vec::new(), HashMap::new());
        for (entry, is_audited) in active.uncommitted() {
            let (text, own) = SplitEntry::split(entry)?;
            parts.extend(own.into_iter().filter(|(hash, _)| run.owned.insert(hash.clone())));
            entries.push(text);
            before.extend(is_audited.then(|| (audit_marker(&step.run, entry), String::new())));
        }
        let claimed: Vec<Hash> = parts.keys().cloned().collect();
        replica.claim(&step.run, claimed.clone()).await?;
        replica.values.store(parts).await?;
        let last = last.filter(|last| last.index.is_some());
        let scopes = if last.is_some() {
            active.unindexed_scopes()
        } else {
            Vec::from_iter(active.core().scopes().clone())
        };
        let index = PageIndex { is_first: last.is_none(), approvals: active.approvals(), scopes };
        let committed = active.take_committed();

        let mut messages = Vec::new();
        for (to, input) in committed.messages {
            let (id, starts) = (new_payload_id(), matches!(input, RunInput::Start(_)));
            before.push((PayloadKind::Message.path(&id), encode(&input)?));
            messages.push(SentMessage { id, to, starts });
        }
        let ended = committed.abandoned.iter().chain(committed.requests.iter().map(|request| &request.slot));
        let dropped: Vec<_> = ended.filter_map(|slot| run.calls.remove(slot)).collect();
        let mut calls = Vec::new();
        for request in committed.requests {
            let id = new_payload_id();
            before.push((PayloadKind::Request.path(&id), encode(&request)?));
            let tool = replica.effects.tool_of(&request);
            let gate = tool.and_then(|(tool, limits)| Some((tool.to_owned(), limits?.max_concurrency?)));
            calls.push(ScheduledCall { id, gate, slot: request.slot, attempt: request.attempt });
        }

        let (core, summary) = (active.core(), active.summary());
        let unchanged = last.filter(|last| {
            last.summary.status == summary.status && last.approvals().is_empty() == index.approvals.is_empty()
        });
        let page = Page {
            number,
            execution: step.execution.clone(),
            handled,
            entries,
            seq: active.length(),
            calls,
            dropped,
            messages,
            wake_at: core.wake_at(),
            is_over: core.is_at_rest() && core.wake_at().is_none(),
            summary,
            index: Some(index),
            status_since: unchanged.map_or(number, |last| last.status_since),
        };
        let garbage = consumed_payloads(&page);
        let mut draft = Self { page, new_entries: committed.new_entries, before, garbage, claimed };
        draft.update_markers(last);
        Ok(Some(draft))
    }

    fn update_markers(&mut self, last: Option<&Page>) {
        let mut markers = permanent_markers(&self.page);
        if self.page.status_since == self.page.number {
            markers.extend(state_markers(&self.page));
            self.garbage.extend(last.into_iter().flat_map(state_markers).map(|marker| vec![marker]));
        }
        self.before.extend(markers.into_iter().map(|marker| (marker, String::new())));
    }

    /// Returns `None` if another attempt at this step committed first, and `NoSuchRun` if the run was erased.
    pub async fn commit(self, replica: &Replica) -> Result<Option<Arc<Page>>> {
        let store = replica.store.clone();
        let mut written: Vec<Path> = self.before.iter().map(|(path, _)| path.clone()).collect();
        store.create_all(self.before).await?;
        let page = Arc::new(self.page);
        let run = &page.summary.id;
        match replica.pages.add(&page).await? {
            AddResult::New if !is_orphaned(replica, &page).await? => {}
            AddResult::Taken => {
                // The existing page may be this one, if the response to an earlier write was lost.
                let used = sent_payloads(&*replica.pages.get(run, page.number).await?);
                store.delete_quietly(sent_payloads(&page).difference(&used).cloned().collect()).await;
                return Ok(None);
            }
            AddResult::New | AddResult::Erased => {
                written.push(path(run, page.number));
                store.delete(written).await?;
                replica.release(run, self.claimed).await?;
                return Err(EngineError::NoSuchRun(run.clone()));
            }
        }
        if !self.new_entries.is_empty() {
            (replica.observer)(&page.summary.id, &self.new_entries);
        }
        replica.watchers.notify(&page.summary.id);
        replica.tasks.spawn(async move {
            let delete = |paths| store.delete_quietly(paths);
            stream::iter(self.garbage).for_each_concurrent(MAX_TRANSFERS, delete).await;
        });
        Ok(Some(page))
    }
}

/// Returns whether this page starts a child of an erased parent. An imported child is exempt, since it comes first.
async fn is_orphaned(replica: &Replica, page: &Page) -> Result<bool> {
    let is_started_by_parent =
        page.handled.iter().any(|handled| matches!(handled, (Delivery::Message(_), Ok(true))));
    match page.summary.parent.as_ref().filter(|_| is_started_by_parent) {
        Some(parent) => Ok(replica.pages.generation(parent).await?.is_none()),
        None => Ok(false),
    }
}

fn sent_payloads(page: &Page) -> BTreeSet<Path> {
    let requests = page.calls.iter().map(|call| PayloadKind::Request.path(&call.id));
    requests.chain(page.messages.iter().map(|message| PayloadKind::Message.path(&message.id))).collect()
}

fn consumed_payloads(page: &Page) -> Vec<Vec<Path>> {
    let handled = page.handled.iter().map(|(delivery, _)| PayloadKind::of_delivery(delivery));
    handled.chain(page.dropped.iter().map(|call| PayloadKind::of_call(&call.id))).collect()
}
