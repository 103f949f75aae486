//! A run in memory beside its rows in the database.

use std::collections::HashMap;
use std::sync::Arc;

use orkas_core::run::RunId;
use orkas_core::scheduler::RunLimit;

use super::Shared;
use super::listing::Listing;
use super::read;
use super::write::{Change, LetterNumber, PackedEntry, RunKey, Standing, Subject};
use crate::engine::crashes::{Watch, sets_aside};
use crate::engine::entry::{Outline, Part};
use crate::engine::live::{Live, Stored};
use crate::engine::values::{Hash, split};
use crate::engine::{EngineError, storage};

pub struct Ledger {
    pub live: Live,
    /// Absent until the first commit.
    stored: Option<(RunKey, Standing)>,
    /// From its load until it gets further.
    pub watch: Option<Watch>,
    /// A process on this machine has worked for it since its load.
    has_local_call: bool,
}

impl Ledger {
    pub fn begin(live: Live) -> Self {
        Self { live, stored: None, watch: None, has_local_call: false }
    }

    /// A run that was stored with calls in flight has lost them, and is resumed. `is_retried` says whether its
    /// mail asks for that.
    pub async fn load(
        shared: &Arc<Shared>,
        id: &RunId,
        is_retried: bool,
    ) -> Result<Option<Self>, EngineError> {
        let (id, wanted) = (id.clone(), id.clone());
        let Some(stored) =
            shared.storage.readers.read(move |database| read::run(database, &wanted, 0)).await?
        else {
            return Ok(None);
        };
        let mut watch = shared.crashes.watch(&id, None).await;
        let stays_aside = stored.entries.last().is_some_and(|last| sets_aside(last))
            && !is_retried
            && !shared.letters(&id).await?.0.iter().any(|(_, letter)| letter.reopens());
        let is_set_aside = stays_aside || watch.is_deadly();
        let bound = if is_set_aside {
            RunLimit::SetAside
        } else {
            RunLimit::MaxBytes(shared.effects.max_run_bytes())
        };
        watch.begin_work().await;
        let _turn = shared.restores.acquire().await;
        let shared = shared.clone();
        let restored = tokio::task::spawn_blocking(move || {
            Live::restore(&shared.storage.values, id, &stored.entries, bound)
        });
        let mut live = restored.await.map_err(storage)?.map_err(storage)?;
        if is_set_aside {
            live.end_as_set_aside();
        } else if stored.standing.busy {
            live.resume();
        }
        Ok(Some(Self {
            live,
            stored: Some((stored.key, stored.standing)),
            watch: Some(watch),
            has_local_call: false,
        }))
    }

    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    /// Makes everything durable, posts the letters, and gives the calls to make or drop.
    /// After a failure it can be tried again, unless that is `NoSuchRun`: the run has been erased.
    pub async fn commit(
        &mut self,
        shared: &Arc<Shared>,
        received: &[LetterNumber],
    ) -> Result<Stored, EngineError> {
        let (standing, entries, letters) = (self.standing(), self.live.unstored(), self.live.unsent());
        let (is_new, has_grown) =
            (self.stored.is_none_or(|(_, stored)| stored != standing), !entries.is_empty());
        if is_new || has_grown || !letters.is_empty() || !received.is_empty() {
            let (change, parts) = self.change(is_new.then_some(standing), received).map_err(storage)?;
            let _claim = shared.storage.store_values(parts).await?;
            let key = shared.storage.writer.commit(change).await?;
            self.stored =
                Some((key.ok_or_else(|| EngineError::NoSuchRun(self.live.id().clone()))?, standing));
        }
        let has_got_further = self.live.has_got_further();
        let stored = self.live.take_stored();
        if let Some(watch) = self.watch.take_if(|_| has_got_further) {
            watch.clear().await;
        } else if let Some(watch) = &mut self.watch {
            self.has_local_call |= stored.orders.iter().any(|order| shared.effects.is_local(order));
            if !self.has_local_call {
                watch.pause_work().await;
            }
        }
        if !stored.news.is_empty() {
            (shared.observer)(self.live.id(), self.live.core().spec(), &stored.news);
        }
        if has_grown {
            shared.followers.tell(self.live.id());
        }
        stored.letters.iter().for_each(|(recipient, _)| shared.wake(recipient));
        Ok(stored)
    }

    fn standing(&self) -> Standing {
        let (core, ended_at, usage) = (self.live.core(), self.live.ended_at(), self.live.usage());
        Standing { status: core.status(), ended_at, usage, busy: !core.is_idle(), wake_at: core.wake_at() }
    }

    /// Also gives the large values that the change refers to.
    fn change(
        &self,
        standing: Option<Standing>,
        received: &[LetterNumber],
    ) -> serde_json::Result<(Change, HashMap<Hash, Part>)> {
        let (mut entries, mut sent, mut parts) = (Vec::new(), Vec::new(), HashMap::new());
        for (entry, audited) in self.live.unstored() {
            let (body, own) = Outline::split(entry)?;
            parts.extend(own);
            entries.push(PackedEntry { seq: entry.seq, body, audited_at: audited.then_some(entry.at) });
        }
        for (recipient, message) in self.live.unsent() {
            let (body, own) = split(message)?;
            parts.extend(own.into_iter().map(|(hash, text)| (hash, Part::Packed(text))));
            sent.push((recipient.clone(), body));
        }
        let live = &self.live;
        let run = self.stored.map_or_else(|| Subject::New(live.summary()), |(key, _)| Subject::Stored(key));
        let has_new_status = self.stored.is_none_or(|(_, stored)| stored.status != live.core().status());
        let listing = Listing {
            state: (has_new_status || live.have_asks_changed()).then(|| (live.summary(), live.asks())),
            scopes: live.unstored_scopes(),
            values: parts.keys().cloned().collect(),
        };
        let (id, received) = (live.id().clone(), received.to_vec());
        Ok((Change { id, run, entries, standing, listing, sent, received }, parts))
    }
}
