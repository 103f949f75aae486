//! A run in memory beside its rows in the database.

use std::sync::Arc;

use super::Shared;
use super::listing::Listing;
use super::read;
use super::storage::{Claim, Storage};
use super::write::{Change, LetterNumber, PackedEntry, RunKey, Standing, Subject};
use crate::engine::live::{Live, Stored};
use crate::engine::{EngineError, storage};
use crate::run::RunId;

pub struct Ledger {
    pub live: Live,
    /// Absent until the first commit.
    stored: Option<(RunKey, Standing)>,
}

impl Ledger {
    pub fn begin(live: Live) -> Self {
        Self { live, stored: None }
    }

    /// A run that was stored with calls in flight has lost them, and is resumed.
    pub async fn load(shared: &Arc<Shared>, id: &RunId) -> Result<Option<Self>, EngineError> {
        let (id, wanted) = (id.clone(), id.clone());
        let Some(stored) =
            shared.storage.readers.read(move |database| read::run(database, &wanted, 0)).await?
        else {
            return Ok(None);
        };
        let _turn = shared.restores.acquire().await;
        let shared = shared.clone();
        let restored =
            tokio::task::spawn_blocking(move || Live::restore(&shared.storage.values, id, &stored.entries));
        let mut live = restored.await.map_err(storage)?.map_err(storage)?;
        if stored.standing.busy {
            live.resume();
        }
        Ok(Some(Self { live, stored: Some((stored.key, stored.standing)) }))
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
            let mut claim = Claim::default();
            let change =
                self.change(&shared.storage, &mut claim, is_new.then_some(standing), received).await?;
            let key = shared.storage.writer.commit(change).await?;
            self.stored =
                Some((key.ok_or_else(|| EngineError::NoSuchRun(self.live.id().clone()))?, standing));
        }
        let stored = self.live.take_stored();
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

    async fn change<'a>(
        &mut self,
        storage: &'a Storage,
        claim: &mut Claim<'a>,
        standing: Option<Standing>,
        received: &[LetterNumber],
    ) -> Result<Change, EngineError> {
        let (unstored, mut entries, mut sent) = (self.live.unstored(), Vec::new(), Vec::new());
        for (entry, audited) in unstored {
            let body = storage.pack(entry, claim).await?;
            entries.push(PackedEntry { seq: entry.seq, body, audited_at: audited.then_some(entry.at) });
        }
        for (recipient, message) in self.live.unsent() {
            sent.push((recipient.clone(), storage.pack(message, claim).await?));
        }
        let live = &self.live;
        let run = self.stored.map_or_else(|| Subject::New(live.summary()), |(key, _)| Subject::Stored(key));
        let has_new_status = self.stored.is_none_or(|(_, stored)| stored.status != live.core().status());
        let listing = Listing {
            state: (has_new_status || live.have_asks_changed()).then(|| (live.summary(), live.asks())),
            scopes: live.unstored_scopes(),
            values: std::mem::take(&mut claim.hashes),
        };
        Ok(Change {
            id: live.id().clone(),
            run,
            entries,
            standing,
            listing,
            sent,
            received: received.to_vec(),
        })
    }
}
