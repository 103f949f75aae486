//! One step of a run: its core handles the deliveries, and everything that results becomes one page.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use orkas_core::run::{Input, Outcome, RunError, RunErrorKind, RunId, Signal, SignalError, Slot, Usage};
use orkas_core::scheduler::RunLimit;
use parking_lot::Mutex;

use super::Replica;
use super::draft::PageDraft;
use super::pages::{Page, ScheduledCall};
use super::store::{MAX_TRANSFERS, PayloadKind, ReplicaStore};
use super::wire::{Decision, Delivery, PayloadId, StepRequest};
use crate::engine::active::{ActiveRun, RunInput};
use crate::engine::crashes::sets_aside;
use crate::engine::values::Hash;
use crate::engine::{EngineError, Result, blocking};

/// The state of a run after its last page. A replica caches it between steps, only to avoid loading it again.
#[derive(Default)]
pub struct CachedRun {
    /// This is `None` if the run does not exist.
    pub active: Option<ActiveRun>,
    pub last: Option<Arc<Page>>,
    pub calls: HashMap<Slot, ScheduledCall>,
    /// The large values that the run is known to own, and that are stored.
    pub owned: HashSet<Hash>,
    slots: HashMap<PayloadId, Slot>,
    /// Temporal can repeat a delivery, so duplicates are ignored.
    handled: HashSet<Delivery>,
    limit: RunLimit,
}

enum Payload {
    Message(RunInput),
    Outcome(Outcome),
    Nothing,
}

impl Replica {
    pub async fn decide(&self, step: &StepRequest) -> Result<Decision> {
        match self.run_step(step).await {
            // The run was erased during the step. A second attempt finds no run, and ends the workflow.
            Err(EngineError::NoSuchRun(_)) => self.run_step(step).await,
            decision => decision,
        }
    }

    async fn run_step(&self, step: &StepRequest) -> Result<Decision> {
        let cached = self.loaded.remove(&step.run).and_then(|(_, cached)| cached.lock().take());
        if let Some(cached) = cached.filter(|cached| step.page == Some(cached.next_page())) {
            return self.write_page(cached, step).await;
        }
        // A step that crashed its replica is not cached when Temporal repeats it, so it always passes this guard.
        let mut guard = self.crashes.guard(&step.run, None).await;
        let count = self.pages.count(&step.run).await?;
        let number = self.page_for(step, count).await?;
        if number != count {
            return Ok(self.pages.get(&step.run, number).await?.decision());
        }
        let is_set_aside = guard.is_crash_loop() || self.stays_set_aside(step, count).await?;
        let limit = self.effects.run_limit(is_set_aside);
        guard.begin_work().await;
        let mut run = self.load(&step.run, count, limit).await?;
        if is_set_aside {
            run.active.iter_mut().for_each(ActiveRun::end_as_set_aside);
        }
        let decision = self.write_page(run, step).await?;
        guard.clear().await;
        Ok(decision)
    }

    /// Returns whether the run was set aside, and no delivery in this step retries it.
    async fn stays_set_aside(&self, step: &StepRequest, count: u64) -> Result<bool> {
        let Some(last) = count.checked_sub(1) else { return Ok(false) };
        let ending = self.pages.get(&step.run, self.pages.get(&step.run, last).await?.status_since).await?;
        if !ending.entries.last().is_some_and(|entry| sets_aside(entry)) {
            return Ok(false);
        }
        for delivery in &step.deliveries {
            let payload = Payload::of(delivery, self.fetch(delivery).await?)?;
            if matches!(payload, Payload::Message(message) if message.reopens()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn write_page(&self, mut run: CachedRun, step: &StepRequest) -> Result<Decision> {
        // The previous execution was terminated, so its calls and its unhandled deliveries are lost.
        if let Some(active) =
            run.active.as_mut().filter(|active| step.page.is_none() && !active.core().is_at_rest())
        {
            active.resume();
        }
        let handled = self.handle(&mut run, step).await?;
        let Some(draft) = PageDraft::of(self, &mut run, step, handled).await? else {
            self.store.delete(step.deliveries.iter().flat_map(PayloadKind::of_delivery).collect()).await?;
            return Ok(Decision { handled: step.deliveries.clone(), is_over: true, ..Decision::default() });
        };
        let number = run.next_page();
        let Some(page) = draft.commit(self).await? else {
            return Ok(self.pages.get(&step.run, number).await?.decision());
        };
        run.apply(&page);
        if !page.is_over {
            self.loaded.insert(step.run.clone(), Arc::new(Mutex::new(Some(run))));
        }
        Ok(page.decision())
    }

    /// Returns the number of this step's page. It may exist, since Temporal repeats the steps of a failed workflow
    /// task.
    async fn page_for(&self, step: &StepRequest, count: u64) -> Result<u64> {
        // If the run was erased, the pages that the workflow knows of are gone.
        let page = step.page.filter(|page| *page <= count);
        let mut number = page.unwrap_or(count);
        while page.is_none()
            && number > 0
            && self.pages.get(&step.run, number - 1).await?.execution == step.execution
        {
            number -= 1;
        }
        Ok(number)
    }

    async fn load(&self, id: &RunId, count: u64, limit: RunLimit) -> Result<CachedRun> {
        let (mut run, pages) =
            (CachedRun { limit, ..CachedRun::default() }, self.pages.range(id, 0..count).await?);
        pages.iter().for_each(|page| run.apply(page));
        if count > 0 {
            let _permit = self.restores.acquire().await;
            let (values, id) = (self.values.clone(), id.clone());
            let restore =
                move || ActiveRun::restore(&values, id, pages.iter().flat_map(|page| &page.entries), limit);
            run.active = Some(blocking(restore).await??);
        }
        Ok(run)
    }

    async fn handle(&self, run: &mut CachedRun, step: &StepRequest) -> Result<Vec<(Delivery, HandleResult)>> {
        let deliveries =
            step.deliveries.iter().map(|delivery| (delivery.clone(), run.handled.insert(delivery.clone())));
        let fetched = stream::iter(deliveries.collect::<Vec<_>>()).map(|(delivery, is_new)| async move {
            let payload = if is_new { self.fetch(&delivery).await? } else { None };
            Ok::<_, EngineError>((delivery, is_new, payload))
        });
        let (mut fetched, mut handled) = (fetched.buffered(MAX_TRANSFERS), Vec::new());
        run.active.iter_mut().for_each(|active| active.set_min_time(step.min_time));
        // Each result counts toward the run's limit before the next is parsed.
        while let Some((delivery, is_new, payload)) = fetched.try_next().await? {
            let content = if is_new { Payload::of(&delivery, payload)? } else { Payload::Nothing };
            let answer = run.handle(&step.run, &delivery, content);
            handled.push((delivery, answer));
        }
        run.active.iter_mut().for_each(ActiveRun::fire_timers);
        Ok(handled)
    }

    async fn fetch(&self, delivery: &Delivery) -> Result<Option<Bytes>> {
        match delivery {
            Delivery::Request(id) | Delivery::Message(id) => {
                self.store.get(&PayloadKind::Message.path(id)).await
            }
            Delivery::Outcome(id) => self.store.get(&PayloadKind::Outcome.path(id)).await,
            Delivery::Cancel(_) => Ok(None),
        }
    }
}

impl Payload {
    fn of(delivery: &Delivery, payload: Option<Bytes>) -> Result<Self> {
        Ok(match delivery {
            Delivery::Request(_) | Delivery::Message(_) => {
                ReplicaStore::parse(payload)?.map_or(Self::Nothing, Self::Message)
            }
            Delivery::Outcome(_) => {
                let lost = RunError::new(RunErrorKind::Uncertain, "the call's outcome is not in the store");
                let outcome = ReplicaStore::parse(payload)?;
                Self::Outcome(outcome.unwrap_or(Outcome { result: Err(lost), usage: Usage::default() }))
            }
            Delivery::Cancel(_) => Self::Message(RunInput::Signal(Signal::Cancel { by: "Temporal".into() })),
        })
    }
}

/// On success, this says whether the delivery started the run.
pub type HandleResult = std::result::Result<bool, SignalError>;

impl CachedRun {
    pub fn next_page(&self) -> u64 {
        self.last.as_ref().map_or(0, |last| last.number + 1)
    }

    fn handle(&mut self, id: &RunId, delivery: &Delivery, content: Payload) -> HandleResult {
        match (content, delivery) {
            (Payload::Message(message), _) => match &mut self.active {
                Some(active) => active.handle(message, matches!(delivery, Delivery::Message(_)))?,
                None => {
                    self.active = ActiveRun::begin(id.clone(), message, self.limit)?;
                    return Ok(self.active.is_some());
                }
            },
            (Payload::Outcome(outcome), Delivery::Outcome(call)) => {
                if let (Some(ScheduledCall { slot, attempt, .. }), Some(active)) =
                    (self.close(call), &mut self.active)
                {
                    active.step(Input::Done { slot, attempt, outcome })?;
                }
            }
            _ => {}
        }
        Ok(false)
    }

    fn apply(&mut self, page: &Arc<Page>) {
        for (delivery, _) in &page.handled {
            if let Delivery::Outcome(call) = delivery {
                self.close(call);
            }
            self.handled.insert(delivery.clone());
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

    fn close(&mut self, call: &PayloadId) -> Option<ScheduledCall> {
        self.calls.remove(&self.slots.remove(call)?)
    }
}

impl Page {
    fn decision(&self) -> Decision {
        let is_direct = |call: &&ScheduledCall| call.gate.is_none();
        let children = self.messages.iter().filter(|message| message.starts);
        Decision {
            page: Some(self.number),
            handled: self.handled.iter().map(|(delivery, _)| delivery.clone()).collect(),
            calls: self.calls.iter().filter(is_direct).map(|call| call.call(&self.summary.id)).collect(),
            dropped: self.dropped.iter().filter(is_direct).map(|call| call.id.clone()).collect(),
            children: children.map(|message| (message.to.clone(), message.id.clone())).collect(),
            has_signals: self.messages.iter().any(|message| !message.starts)
                || !self.calls.iter().chain(&self.dropped).all(|call| is_direct(&call)),
            wake_at: self.wake_at,
            is_over: self.is_over,
        }
    }
}
