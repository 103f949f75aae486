//! One run in memory: its core, and what the core has decided that is not yet durable.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use orkas_core::run::{
    Command, EffectRequest, Entry, Event, Input, Millis, RunId, RunSpec, Scope, Signal, SignalError, Slot,
    Step, Usage,
};
use orkas_core::scheduler::{Core, RunLimit};
use serde::{Deserialize, Serialize};

use super::tally::Tally;
use super::values::Values;
use super::{PendingApproval, RunSummary};
use crate::clock::now;

/// A restore blocks a thread while other threads read its large values, so restores must not take them all.
pub const RESTORES_AT_ONCE: usize = 4;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Start(Arc<RunSpec>),
    Signal(Signal),
    Import(Vec<Entry>),
}

impl Message {
    pub fn reopens(&self) -> bool {
        matches!(self, Self::Signal(Signal::Retry { .. } | Signal::Reopen { .. }))
    }
}

pub struct Live {
    id: RunId,
    core: Core,
    tally: Tally,
    /// Each with whether it belongs in the audit log.
    entries: Vec<(Entry, bool)>,
    letters: Vec<(RunId, Message)>,
    calls: Calls,
    /// Entries up to this one happened elsewhere, and were reported there.
    imported: u64,
    earliest: Millis,
    /// Those of the core's scopes that the index has.
    indexed_scopes: BTreeSet<Scope>,
}

/// What follows from a commit.
pub struct Stored {
    /// For the observer.
    pub news: Vec<Entry>,
    pub letters: Vec<(RunId, Message)>,
    /// These come before the orders.
    pub abandoned: Vec<Slot>,
    pub orders: Vec<EffectRequest>,
}

/// A call that is ordered and abandoned in one commit is never made.
#[derive(Default)]
struct Calls {
    abandoned: Vec<Slot>,
    orders: Vec<Option<EffectRequest>>,
    places: HashMap<Slot, usize>,
}

impl Calls {
    /// A resumed run orders its calls again, and may hear how one ended before that order is durable.
    fn withdraw(&mut self, slot: &Slot, attempt: u32) {
        if let Some(place) = self.places.get(slot) {
            self.orders[*place].take_if(|order| order.attempt == attempt);
        }
    }
}

impl Live {
    /// `None` for a message that needs the run to exist.
    pub fn begin(id: RunId, message: Message, bound: RunLimit) -> Result<Option<Self>, SignalError> {
        Ok(match message {
            Message::Start(spec) => {
                let now = now();
                let (core, step) = Core::begin(id.clone(), spec, now, bound);
                let mut live = Self::new(id, core, Tally::default());
                live.record(step, now);
                Some(live)
            }
            Message::Import(entries) => {
                let core =
                    Core::restore(id.clone(), entries.iter().cloned()).map_err(SignalError::Conflict)?;
                let mut live = Self::new(id, core, Tally::default());
                live.append_imported(entries);
                Some(live)
            }
            Message::Signal(_) => None,
        })
    }

    /// Blocks. It unpacks one entry at a time, so that a large value in many of them is in memory once.
    pub fn restore<'a>(
        values: &Values,
        id: RunId,
        packed: impl IntoIterator<Item = &'a String>,
        bound: RunLimit,
    ) -> Result<Self, String> {
        let runtime = tokio::runtime::Handle::current();
        let (mut tally, mut damage) = (Tally::default(), None);
        let entries = packed.into_iter().map_while(|body| {
            let seq = tally.seq + 1;
            let unpacked = match bound {
                RunLimit::MaxBytes(_) => runtime.block_on(values.unpack_entry(body)),
                RunLimit::SetAside => runtime.block_on(values.unpack_entry_without_data(body)),
            };
            let entry = match unpacked {
                Ok(entry) if entry.seq == seq => Ok(entry),
                Ok(_) => Err(format!("entry {seq} of run {id} is missing")),
                Err(error) => Err(format!("entry {seq} of run {id} is unreadable: {error}")),
            };
            let entry = entry.map_err(|cause| damage = Some(cause)).ok()?;
            tally.note(&entry);
            Some(entry)
        });
        let core =
            Core::restore_within(id.clone(), entries, bound).map_err(|cause| format!("run {id}: {cause}"));
        let core = damage.map_or(core, Err)?;
        Ok(Self { indexed_scopes: core.scopes().clone(), ..Self::new(id, core, tally) })
    }

    /// Blocks. Of a damaged run it gives the start alone, which still says whose run it is, and false.
    pub fn restore_or_start(values: &Values, id: RunId, packed: &[&String]) -> (Option<Self>, bool) {
        match Self::restore(values, id.clone(), packed.iter().copied(), RunLimit::default()) {
            Ok(live) => (Some(live), true),
            Err(error) => {
                tracing::error!(run = %id, error, "a run is indexed only in part until it can be read");
                (Self::restore(values, id, packed.first().copied(), RunLimit::default()).ok(), false)
            }
        }
    }

    fn new(id: RunId, core: Core, tally: Tally) -> Self {
        let (entries, letters, calls, imported, earliest, indexed_scopes) = Default::default();
        Self { id, core, tally, entries, letters, calls, imported, earliest, indexed_scopes }
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn core(&self) -> &Core {
        &self.core
    }

    pub fn length(&self) -> u64 {
        self.tally.seq
    }

    pub fn usage(&self) -> Usage {
        self.tally.usage
    }

    pub fn ended_at(&self) -> Option<Millis> {
        self.core.status().has_ended().then_some(self.tally.at)
    }

    pub fn summary(&self) -> RunSummary {
        let start = RunSummary::at_start(self.id.clone(), self.core.spec(), self.tally.started_at);
        RunSummary { status: self.core.status(), ended_at: self.ended_at(), usage: self.usage(), ..start }
    }

    pub fn asks(&self) -> Vec<PendingApproval> {
        self.tally.asks.values().copied().collect()
    }

    /// Whether an entry that is not yet stored has changed them.
    pub fn have_asks_changed(&self) -> bool {
        self.entries.first().is_some_and(|(first, _)| first.seq <= self.tally.asks_changed)
    }

    /// The scopes that it has come to use since its last commit.
    pub fn unstored_scopes(&self) -> Vec<Scope> {
        if self.core.scopes().len() == self.indexed_scopes.len() {
            return Vec::new();
        }
        self.core.scopes().difference(&self.indexed_scopes).cloned().collect()
    }

    pub fn hear(&mut self, message: Message, is_from_a_run: bool) -> Result<(), SignalError> {
        match message {
            Message::Signal(signal) => self.step(Input::Signal(signal))?,
            Message::Import(entries) => self.extend(entries)?,
            Message::Start(_) if is_from_a_run => self.record(self.core.report(), self.now()),
            Message::Start(_) => {}
        }
        Ok(())
    }

    pub fn step(&mut self, input: Input) -> Result<(), SignalError> {
        if let Input::Done { slot, attempt, .. } = &input {
            self.calls.withdraw(slot, *attempt);
        }
        let now = self.now();
        self.core.step(input, now).map(|step| self.record(step, now))
    }

    /// For a run that has lost its calls in flight.
    pub fn resume(&mut self) {
        let now = self.now();
        let step = self.core.resume(now);
        self.record(step, now);
    }

    /// For a run that was restored to be set aside: ends it, unless it has ended.
    pub fn end_as_set_aside(&mut self) {
        self.step(Input::Clock).ok();
    }

    /// Whether anything that is not yet stored is more than the start of a call.
    pub fn has_got_further(&self) -> bool {
        let is_result = |event: &Event| matches!(event, Event::Ended { .. } | Event::Retrying { .. });
        self.core.is_idle() || self.entries.iter().any(|(entry, _)| is_result(&entry.event))
    }

    pub fn look_at_clock(&mut self) {
        if self.core.wake_at().is_some_and(|due| due <= self.now()) {
            self.step(Input::Clock).ok();
        }
    }

    #[cfg(feature = "temporal")]
    pub fn set_clock_to_at_least(&mut self, time: Millis) {
        self.earliest = time;
    }

    /// Each entry comes with whether it belongs in the audit log.
    pub fn unstored(&self) -> &[(Entry, bool)] {
        &self.entries
    }

    pub fn unsent(&self) -> &[(RunId, Message)] {
        &self.letters
    }

    pub fn take_stored(&mut self) -> Stored {
        self.indexed_scopes.extend(self.unstored_scopes());
        let entries = self.entries.drain(..).map(|(entry, _)| entry);
        let Calls { abandoned, orders, .. } = std::mem::take(&mut self.calls);
        Stored {
            news: entries.filter(|entry| entry.seq > self.imported).collect(),
            letters: std::mem::take(&mut self.letters),
            abandoned,
            orders: orders.into_iter().flatten().collect(),
        }
    }

    /// Takes what happened elsewhere since the run left. It keeps the spec that is stored here.
    fn extend(&mut self, mut entries: Vec<Entry>) -> Result<(), SignalError> {
        if entries.len() as u64 <= self.length() {
            return Ok(());
        }
        if !self.core.is_at_rest() {
            return Err(SignalError::Conflict(format!("run {} is going on here", self.id)));
        }
        entries[0].event = Event::RunStarted { spec: self.core.spec().clone() };
        self.core = Core::restore(self.id.clone(), entries.iter().cloned()).map_err(SignalError::Conflict)?;
        self.append_imported(entries.split_off(self.length() as usize));
        Ok(())
    }

    fn append_imported(&mut self, entries: Vec<Entry>) {
        entries.into_iter().for_each(|entry| self.append(entry));
        self.imported = self.length();
    }

    fn append(&mut self, entry: Entry) {
        let is_audited = self.tally.note(&entry);
        self.entries.push((entry, is_audited));
    }

    /// A run's time never goes back, though the system's may.
    fn now(&self) -> Millis {
        now().max(self.tally.at).max(self.earliest)
    }

    fn record(&mut self, step: Step, at: Millis) {
        for event in step.events {
            self.append(Entry { seq: self.tally.seq + 1, at, event });
        }
        let Calls { abandoned, orders, places } = &mut self.calls;
        for command in step.commands {
            match command {
                Command::Start { run, spec } => self.letters.push((run, Message::Start(spec))),
                Command::Send { run, signal } => self.letters.push((run, Message::Signal(signal))),
                Command::Perform(order) => {
                    places.insert(order.slot.clone(), orders.len());
                    orders.push(Some(order));
                }
                Command::Abandon(slot) => {
                    places.remove(&slot).and_then(|place| orders[place].take());
                    abandoned.push(slot);
                }
            }
        }
    }
}
