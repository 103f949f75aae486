//! A page that is not yet committed, with what must be stored before it and what can go after it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use orkas_core::run::{Entry, RunSpec};

use super::Shared;
use super::audit::audit_mark;
use super::index::{lasting_marks, state_marks};
use super::pages::{Added, Index, Page, Placed, RunMessage, path};
use super::store::{Parcel, TRANSFERS_AT_ONCE, bundle, fresh_id};
use super::turn::{Answer, Loaded};
use super::wire::{Mail, Turn};
use crate::engine::entry::Outline;
use crate::engine::live::Message;
use crate::engine::values::Hash;
use crate::engine::{EngineError, storage};

pub struct Draft {
    page: Page,
    spec: Arc<RunSpec>,
    /// For the observer.
    news: Vec<Entry>,
    /// Parcels, and marks in the indexes.
    before: Vec<(Path, String)>,
    /// Each group is deleted in order.
    litter: Vec<Vec<Path>>,
    /// The large values that the run came to own for this page.
    claimed: Vec<Hash>,
}

impl Draft {
    /// Takes what the core has decided. `None` if there is no such run.
    pub async fn of(
        shared: &Shared,
        run: &mut Loaded,
        turn: &Turn,
        heard: Vec<(Mail, Answer)>,
    ) -> Result<Option<Self>, EngineError> {
        let (number, last) = (run.next_page(), run.last.as_deref());
        let Some(live) = &mut run.live else { return Ok(None) };
        let (mut before, mut entries, mut parts) = (Vec::new(), Vec::new(), HashMap::new());
        for (entry, is_audited) in live.unstored() {
            let (text, own) = Outline::split(entry).map_err(storage)?;
            parts.extend(own.into_iter().filter(|(hash, _)| run.owned.insert(hash.clone())));
            entries.push(text);
            before.extend(is_audited.then(|| (audit_mark(&turn.run, entry), String::new())));
        }
        let claimed: Vec<Hash> = parts.keys().cloned().collect();
        shared.claim(&turn.run, claimed.clone()).await?;
        shared.values.store(parts).await?;
        let last = last.filter(|last| last.index.is_some());
        let scopes = if last.is_some() {
            live.unstored_scopes()
        } else {
            Vec::from_iter(live.core().scopes().clone())
        };
        let index = Index { is_first: last.is_none(), asks: live.asks(), scopes };
        let stored = live.take_stored();

        let mut letters = Vec::new();
        for (to, message) in stored.letters {
            let letter = RunMessage { id: fresh_id(), to, starts: matches!(message, Message::Start(_)) };
            before.push((Parcel::Message.path(&letter.id), bundle(&message)?));
            letters.push(letter);
        }
        let ended = stored.abandoned.iter().chain(stored.orders.iter().map(|order| &order.slot));
        let dropped: Vec<_> = ended.filter_map(|slot| run.calls.remove(slot)).collect();
        let mut calls = Vec::new();
        for order in stored.orders {
            let id = fresh_id();
            before.push((Parcel::Order.path(&id), bundle(&order)?));
            let gate = shared
                .effects
                .tool_of(&order)
                .and_then(|(tool, limits)| Some((tool.to_owned(), limits?.max_concurrency?)));
            calls.push(Placed { id, gate, slot: order.slot, attempt: order.attempt });
        }

        let (core, summary) = (live.core(), live.summary());
        let unchanged = last.filter(|last| {
            last.summary.status == summary.status && last.asks().is_empty() == index.asks.is_empty()
        });
        let page = Page {
            number,
            execution: turn.execution.clone(),
            heard,
            entries,
            seq: live.length(),
            calls,
            dropped,
            letters,
            wake_at: core.wake_at(),
            is_over: core.is_at_rest() && core.wake_at().is_none(),
            summary,
            index: Some(index),
            status_since: unchanged.map_or(number, |last| last.status_since),
        };
        let litter = spent_parcels(&page);
        let mut draft = Self { page, spec: core.spec().clone(), news: stored.news, before, litter, claimed };
        draft.relist(last);
        Ok(Some(draft))
    }

    fn relist(&mut self, last: Option<&Page>) {
        let mut marks = lasting_marks(&self.page);
        if self.page.status_since == self.page.number {
            marks.extend(state_marks(&self.page));
            self.litter.extend(last.into_iter().flat_map(state_marks).map(|mark| vec![mark]));
        }
        self.before.extend(marks.into_iter().map(|mark| (mark, String::new())));
    }

    /// `None` if another try at this turn came first. `NoSuchRun` if the run was erased meanwhile.
    pub async fn commit(self, shared: &Shared) -> Result<Option<Arc<Page>>, EngineError> {
        let store = shared.store.clone();
        let write = |(path, content)| {
            let store = &store;
            async move { store.create(&path, content).await.map(drop) }
        };
        let mut written: Vec<Path> = self.before.iter().map(|(path, _)| path.clone()).collect();
        stream::iter(self.before).map(Ok).try_for_each_concurrent(TRANSFERS_AT_ONCE, write).await?;
        let page = Arc::new(self.page);
        let run = &page.summary.id;
        match shared.pages.add(&page).await? {
            Added::New if !has_lost_its_parent(shared, &page).await? => {}
            Added::Taken => {
                // A write whose answer was lost meets its own page.
                let used = sent_parcels(&*shared.pages.get(run, page.number).await?);
                store
                    .sweep(sent_parcels(&page).into_iter().filter(|own| !used.contains(own)).collect())
                    .await;
                return Ok(None);
            }
            Added::New | Added::Erased => {
                written.push(path(run, page.number));
                store.delete(written).await?;
                shared.release(run, self.claimed).await?;
                return Err(EngineError::NoSuchRun(run.clone()));
            }
        }
        if !self.news.is_empty() {
            (shared.observer)(&page.summary.id, &self.spec, &self.news);
        }
        shared.followers.tell(&page.summary.id);
        shared.tasks.spawn(async move {
            stream::iter(self.litter)
                .for_each_concurrent(TRANSFERS_AT_ONCE, |paths| store.sweep(paths))
                .await;
        });
        Ok(Some(page))
    }
}

/// Whether this page starts a child whose parent has been erased. An imported child comes before its parent.
async fn has_lost_its_parent(shared: &Shared, page: &Page) -> Result<bool, EngineError> {
    let is_started_by_letter = page.heard.iter().any(|heard| matches!(heard, (Mail::Letter(_), Ok(true))));
    match page.summary.parent.as_ref().filter(|_| is_started_by_letter) {
        Some(parent) => Ok(shared.pages.generation(parent).await?.is_none()),
        None => Ok(false),
    }
}

fn sent_parcels(page: &Page) -> BTreeSet<Path> {
    let orders = page.calls.iter().map(|call| Parcel::Order.path(&call.id));
    orders.chain(page.letters.iter().map(|letter| Parcel::Message.path(&letter.id))).collect()
}

fn spent_parcels(page: &Page) -> Vec<Vec<Path>> {
    let heard = page.heard.iter().map(|(mail, _)| Parcel::of_mail(mail));
    heard.chain(page.dropped.iter().map(|call| Parcel::of_call(&call.id))).collect()
}
