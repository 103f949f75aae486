//! One turn of a run: its core hears the mail, and all that follows becomes one page.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use orkas_core::run::{Input, Outcome, RunError, RunErrorKind, RunId, Signal, SignalError, Slot, Usage};
use orkas_core::scheduler::RunLimit;
use parking_lot::Mutex;

use super::Shared;
use super::draft::Draft;
use super::pages::{Page, Placed};
use super::store::{Parcel, Store, TRANSFERS_AT_ONCE};
use super::wire::{Decision, Id, Mail, Turn};
use crate::engine::crashes::sets_aside;
use crate::engine::live::{Live, Message};
use crate::engine::values::Hash;
use crate::engine::{EngineError, storage};

type Result<T> = std::result::Result<T, EngineError>;

/// A run as its pages leave it. A replica keeps it between turns, which only saves loading it.
#[derive(Default)]
pub struct Loaded {
    /// Absent while there is no such run.
    pub live: Option<Live>,
    pub last: Option<Arc<Page>>,
    pub calls: HashMap<Slot, Placed>,
    /// Large values that it is known to own, and that are stored.
    pub owned: HashSet<Hash>,
    slots: HashMap<Id, Slot>,
    /// Mail may come twice.
    heard: HashSet<Mail>,
    bound: RunLimit,
}

enum Content {
    Message(Message),
    Outcome(Outcome),
    Nothing,
}

impl Shared {
    pub async fn decide(&self, turn: &Turn) -> Result<Decision> {
        match self.take_turn(turn).await {
            // It was erased during the turn. Taken again, the turn finds no run.
            Err(EngineError::NoSuchRun(_)) => self.take_turn(turn).await,
            decision => decision,
        }
    }

    async fn take_turn(&self, turn: &Turn) -> Result<Decision> {
        let kept = self.loaded.remove(&turn.run).and_then(|(_, kept)| kept.lock().take());
        if let Some(kept) = kept.filter(|kept| turn.page == Some(kept.next_page())) {
            return self.write_page(kept, turn).await;
        }
        // A turn that has killed its replica comes this way when Temporal repeats it.
        let mut watch = self.crashes.watch(&turn.run, None).await;
        let count = self.pages.count(&turn.run).await?;
        let number = self.page_for(turn, count).await?;
        if number != count {
            return Ok(self.pages.get(&turn.run, number).await?.decision());
        }
        let is_set_aside = watch.is_deadly() || self.stays_aside(turn, count).await?;
        let bound =
            if is_set_aside { RunLimit::SetAside } else { RunLimit::MaxBytes(self.effects.max_run_bytes()) };
        watch.begin_work().await;
        let mut run = self.load(&turn.run, count, bound).await?;
        if is_set_aside {
            run.live.iter_mut().for_each(Live::end_as_set_aside);
        }
        let decision = self.write_page(run, turn).await?;
        watch.clear().await;
        Ok(decision)
    }

    /// Whether the run was set aside, and no mail of this turn retries it.
    async fn stays_aside(&self, turn: &Turn, count: u64) -> Result<bool> {
        let Some(last) = count.checked_sub(1) else { return Ok(false) };
        let ending = self.pages.get(&turn.run, self.pages.get(&turn.run, last).await?.status_since).await?;
        if !ending.entries.last().is_some_and(|entry| sets_aside(entry)) {
            return Ok(false);
        }
        for mail in &turn.mail {
            if matches!(Content::of(mail, self.fetch(mail).await?)?, Content::Message(message) if message.reopens())
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn write_page(&self, mut run: Loaded, turn: &Turn) -> Result<Decision> {
        // The last execution was terminated, and took its calls and its unheard mail with it.
        if let Some(live) = run.live.as_mut().filter(|live| turn.page.is_none() && !live.core().is_at_rest())
        {
            live.resume();
        }
        let heard = self.hear(&mut run, turn).await?;
        let Some(draft) = Draft::of(self, &mut run, turn, heard).await? else {
            self.store.delete(turn.mail.iter().flat_map(Parcel::of_mail).collect()).await?;
            return Ok(Decision { heard: turn.mail.clone(), is_over: true, ..Decision::default() });
        };
        let number = run.next_page();
        let Some(page) = draft.commit(self).await? else {
            return Ok(self.pages.get(&turn.run, number).await?.decision());
        };
        run.note(&page);
        if !page.is_over {
            self.loaded.insert(turn.run.clone(), Arc::new(Mutex::new(Some(run))));
        }
        Ok(page.decision())
    }

    /// Temporal repeats the turns of a workflow task that failed, whose pages may exist.
    async fn page_for(&self, turn: &Turn, count: u64) -> Result<u64> {
        // The pages that the workflow knows of are gone if its run was erased.
        let page = turn.page.filter(|page| *page <= count);
        let mut number = page.unwrap_or(count);
        while page.is_none()
            && number > 0
            && self.pages.get(&turn.run, number - 1).await?.execution == turn.execution
        {
            number -= 1;
        }
        Ok(number)
    }

    async fn load(&self, id: &RunId, count: u64, bound: RunLimit) -> Result<Loaded> {
        let (mut run, pages) = (Loaded { bound, ..Loaded::default() }, self.pages.range(id, 0..count).await?);
        pages.iter().for_each(|page| run.note(page));
        if count > 0 {
            let _turn = self.restores.acquire().await;
            let (values, id) = (self.values.clone(), id.clone());
            let restore =
                move || Live::restore(&values, id, pages.iter().flat_map(|page| &page.entries), bound);
            run.live = Some(tokio::task::spawn_blocking(restore).await.map_err(storage)?.map_err(storage)?);
        }
        Ok(run)
    }

    async fn hear(&self, run: &mut Loaded, turn: &Turn) -> Result<Vec<(Mail, Answer)>> {
        let mail = turn.mail.iter().map(|mail| (mail.clone(), run.heard.insert(mail.clone())));
        let fetched = stream::iter(mail.collect::<Vec<_>>()).map(|(mail, is_new)| async move {
            let parcel = if is_new { self.fetch(&mail).await? } else { None };
            Ok::<_, EngineError>((mail, is_new, parcel))
        });
        let (mut fetched, mut heard) = (fetched.buffered(TRANSFERS_AT_ONCE), Vec::new());
        run.live.iter_mut().for_each(|live| live.set_clock_to_at_least(turn.at_least));
        // Each result counts toward the run's limit before the next is parsed.
        while let Some((mail, is_new, parcel)) = fetched.try_next().await? {
            let content = if is_new { Content::of(&mail, parcel)? } else { Content::Nothing };
            let answer = run.hear(&turn.run, &mail, content);
            heard.push((mail, answer));
        }
        run.live.iter_mut().for_each(Live::look_at_clock);
        Ok(heard)
    }

    async fn fetch(&self, mail: &Mail) -> Result<Option<Bytes>> {
        match mail {
            Mail::Request(id) | Mail::Letter(id) => self.store.get(&Parcel::Message.path(id)).await,
            Mail::Outcome(id) => self.store.get(&Parcel::Outcome.path(id)).await,
            Mail::Cancel(_) => Ok(None),
        }
    }
}

impl Content {
    fn of(mail: &Mail, parcel: Option<Bytes>) -> Result<Self> {
        Ok(match mail {
            Mail::Request(_) | Mail::Letter(_) => Store::parse(parcel)?.map_or(Self::Nothing, Self::Message),
            Mail::Outcome(_) => {
                let lost = RunError::new(RunErrorKind::Uncertain, "the call's outcome is not in the store");
                let outcome = Store::parse(parcel)?;
                Self::Outcome(outcome.unwrap_or(Outcome { result: Err(lost), usage: Usage::default() }))
            }
            Mail::Cancel(_) => Self::Message(Message::Signal(Signal::Cancel { by: "Temporal".into() })),
        })
    }
}

/// Whether the mail started the run.
pub type Answer = std::result::Result<bool, SignalError>;

impl Loaded {
    pub fn next_page(&self) -> u64 {
        self.last.as_ref().map_or(0, |last| last.number + 1)
    }

    fn hear(&mut self, id: &RunId, mail: &Mail, content: Content) -> Answer {
        match (content, mail) {
            (Content::Message(message), _) => match &mut self.live {
                Some(live) => live.hear(message, matches!(mail, Mail::Letter(_)))?,
                None => {
                    self.live = Live::begin(id.clone(), message, self.bound)?;
                    return Ok(self.live.is_some());
                }
            },
            (Content::Outcome(outcome), Mail::Outcome(call)) => {
                if let (Some(Placed { slot, attempt, .. }), Some(live)) = (self.close(call), &mut self.live) {
                    live.step(Input::Done { slot, attempt, outcome })?;
                }
            }
            _ => {}
        }
        Ok(false)
    }

    fn note(&mut self, page: &Arc<Page>) {
        for (mail, _) in &page.heard {
            if let Mail::Outcome(call) = mail {
                self.close(call);
            }
            self.heard.insert(mail.clone());
        }
        for call in &page.dropped {
            self.close(&call.id);
        }
        for call in &page.calls {
            self.slots.insert(call.id.clone(), call.slot.clone());
            self.calls.insert(call.slot.clone(), call.clone());
        }
        self.last = Some(page.clone());
    }

    fn close(&mut self, call: &Id) -> Option<Placed> {
        self.calls.remove(&self.slots.remove(call)?)
    }
}

impl Page {
    fn decision(&self) -> Decision {
        let is_direct = |call: &&Placed| call.gate.is_none();
        let children = self.letters.iter().filter(|letter| letter.starts);
        Decision {
            page: Some(self.number),
            heard: self.heard.iter().map(|(mail, _)| mail.clone()).collect(),
            calls: self.calls.iter().filter(is_direct).map(|call| call.call(&self.summary.id)).collect(),
            dropped: self.dropped.iter().filter(is_direct).map(|call| call.id.clone()).collect(),
            children: children.map(|letter| (letter.to.clone(), letter.id.clone())).collect(),
            has_post: self.letters.iter().any(|letter| !letter.starts)
                || !self.calls.iter().chain(&self.dropped).all(|call| is_direct(&call)),
            wake_at: self.wake_at,
            is_over: self.is_over,
        }
    }
}
