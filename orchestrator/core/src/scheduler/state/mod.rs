//! The state that every kind of run computes from its events: its status, its usage and its slots.

mod footprint;
mod slots;
mod stopwatch;
mod writes;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::run::{
    Action, Command, Event, Json, Millis, NodeStatus, Outcome, RunError, RunErrorKind, RunId, RunSpec,
    RunStatus, Scope, Signal, Slot, Usage, Wait,
};
pub use footprint::DEFAULT_MAX_BYTES;
use footprint::Footprint;
pub use slots::Activity;
use slots::OpenSlots;
use stopwatch::Stopwatch;
use writes::WriteLog;

pub struct RunState {
    pub id: RunId,
    pub spec: Arc<RunSpec>,
    /// The spec's inputs, with their large parts shared.
    pub inputs: Json,
    pub footprint: Footprint,
    pub status: RunStatus,
    /// It counts from 1, and rises when the run is reopened.
    pub attempt: u32,
    pub is_exported: bool,
    pub usage: Usage,
    /// The tokens charged for model calls that got no complete reply, including those of children.
    pub unanswered_tokens: u64,
    /// Stopped children whose tokens stay reserved until they report their usage. No event records this, so a restart
    /// cannot leave a run waiting for a report that was lost.
    pub expiring: BTreeSet<Slot>,
    /// Children that had not reported their usage when this run ended, and have not been started since.
    unsettled: BTreeSet<Slot>,
    pub writes: WriteLog,
    pub stopwatch: Stopwatch,
    /// The scope that owns the run, and those that it has used or is known to use.
    pub scopes: BTreeSet<Scope>,
    pub slots: OpenSlots,
    result: Option<Result<Json, RunError>>,
    records: HashMap<Slot, SlotRecord>,
}

/// What is known about a slot across its attempts.
#[derive(Clone, Debug, Default)]
pub struct SlotRecord {
    pub attempt: u32,
    /// Failed attempts since the slot last ended.
    pub retries: u32,
    /// The last attempt has no known result, so it may have had its effect.
    pub unanswered: bool,
    /// What `unanswered` was before the last attempt started.
    was_unanswered: bool,
    /// How many attempts got an answer, good or bad.
    pub round: u32,
    pub usage: Usage,
    /// The tokens reserved for its last model call, or for its child over all attempts.
    pub reserved: u64,
    pub unanswered_tokens: u64,
    /// Whether a person or a callback ended its wait. `answer` is the output that this produced.
    pub was_answered: bool,
    pub answer: Option<Json>,
    /// The run that it started, and that run's inputs.
    pub child: Option<(RunId, Json)>,
    pub ended: Option<NodeStatus>,
}

impl SlotRecord {
    /// Returns how many of its reserved tokens the child has not used.
    pub fn unused(&self) -> u64 {
        self.reserved.saturating_sub(self.usage.tokens()).saturating_sub(self.unanswered_tokens)
    }
}

impl RunState {
    pub fn new(id: RunId, spec: Arc<RunSpec>, max_bytes: usize) -> Self {
        let inputs = spec.inputs.clone().shared();
        Self {
            scopes: spec.scope().into_iter().cloned().collect(),
            footprint: Footprint::new(&spec, &inputs, max_bytes),
            inputs,
            id,
            spec,
            status: RunStatus::Running,
            attempt: 1,
            is_exported: false,
            usage: Usage::default(),
            unanswered_tokens: 0,
            expiring: BTreeSet::new(),
            unsettled: BTreeSet::new(),
            writes: WriteLog::default(),
            stopwatch: Stopwatch::default(),
            result: None,
            slots: OpenSlots::default(),
            records: HashMap::new(),
        }
    }

    pub fn apply(&mut self, event: &Event, at: Millis) {
        let follows_a_crash = matches!(event, Event::Started { slot, .. }
            if self.activity(slot).is_some_and(Activity::is_in_flight));
        self.stopwatch.apply(event, at, self.slots.in_flight() > 0 && !follows_a_crash);
        self.footprint.apply(event);
        self.writes.apply(event);
        self.is_exported = matches!(event, Event::RunExported { .. });
        match event {
            Event::RunStarted { .. } | Event::RunExported { .. } | Event::RunContinued { .. } => {}
            Event::AgentChanged { .. } | Event::MessageAdded { .. } | Event::Stalled { .. } => {}
            Event::Delivered { .. } | Event::Corrected { .. } | Event::Wrote { .. } => {}
            Event::Unsettled { slot } => _ = self.unsettled.insert(slot.clone()),
            Event::Postponed { slot } => {
                let record = self.record_mut(slot);
                record.unanswered = record.was_unanswered;
            }
            Event::Reserved { slot, tokens } => self.record_mut(slot).reserved = *tokens,
            Event::Unanswered { slot, tokens } => {
                let record = self.record_mut(slot);
                record.unanswered_tokens = record.unanswered_tokens.saturating_add(*tokens);
                if record.child.is_none() {
                    record.reserved = 0;
                }
                self.unanswered_tokens = self.unanswered_tokens.saturating_add(*tokens);
            }
            Event::RunChanged { status } => self.status = *status,
            Event::RunReopened { attempt, .. } => (self.attempt, self.result) = (*attempt, None),
            Event::RunEnded { status, output, error } => {
                self.status = *status;
                self.result = Some(error.clone().map_or_else(|| Ok(output.clone()), Err));
            }
            Event::Started { slot, attempt, action, input } => {
                let record = self.records.entry(slot.clone()).or_default();
                (record.attempt, record.ended) = (*attempt, None);
                let activity = match action {
                    Action::Tool { .. } | Action::Model { .. } => {
                        record.was_unanswered = std::mem::replace(&mut record.unanswered, true);
                        Activity::Calling
                    }
                    Action::Child { run, until } => {
                        self.unsettled.remove(slot);
                        record.child = Some((run.clone(), input.clone()));
                        Activity::Supervising { until: *until }
                    }
                    Action::Map { .. } | Action::Message(_) => Activity::Group,
                };
                self.slots.set(slot, Some(activity));
            }
            Event::Waiting { slot, wait } => {
                let activity = match (wait, self.activity(slot)) {
                    (Wait::Child { .. }, Some(Activity::Supervising { until })) => {
                        Activity::ChildWaiting { left: until.saturating_sub(at) }
                    }
                    _ => Activity::Waiting(wait.clone()),
                };
                self.slots.set(slot, Some(activity));
            }
            Event::Retrying { slot, usage, until, error } => {
                let record = self.add_usage(slot, *usage);
                record.round +=
                    u32::from(!matches!(error.kind, RunErrorKind::TimedOut | RunErrorKind::Unavailable));
                (record.retries, record.unanswered) = (record.retries + 1, false);
                self.slots.set(slot, Some(Activity::Backoff { until: *until }));
            }
            Event::Spent { slot, usage } => _ = self.add_usage(slot, *usage),
            Event::Answered { slot, .. } => {
                let record = self.record_mut(slot);
                (record.unanswered, record.was_answered) = (false, true);
                self.slots.set(slot, Some(Activity::Due));
            }
            Event::Ended { slot, status, usage, output, .. } => {
                let record = self.add_usage(slot, *usage);
                record.round += 1;
                record.answer =
                    (record.was_answered && *status == NodeStatus::Succeeded).then(|| output.clone());
                (record.retries, record.ended) = (0, Some(*status));
                record.unanswered &= *status == NodeStatus::Cancelled;
                self.slots.set(slot, None);
            }
        }
    }

    fn record_mut(&mut self, slot: &Slot) -> &mut SlotRecord {
        self.records.entry(slot.clone()).or_default()
    }

    fn add_usage(&mut self, slot: &Slot, usage: Usage) -> &mut SlotRecord {
        self.usage += usage;
        let record = self.record_mut(slot);
        record.usage += usage;
        record
    }

    pub fn activity(&self, slot: &Slot) -> Option<&Activity> {
        self.slots.open.get(slot)
    }

    pub fn record(&self, slot: &Slot) -> SlotRecord {
        self.records.get(slot).cloned().unwrap_or_default()
    }

    /// Returns the children that this run no longer waits for, and that did not succeed.
    pub fn abandoned_children(&self) -> BTreeSet<RunId> {
        let dismissed = self.records.iter().filter(|(slot, record)| {
            record.ended != Some(NodeStatus::Succeeded)
                && !self.activity(slot).is_some_and(Activity::has_child)
        });
        dismissed.filter_map(|(_, record)| Some(record.child.as_ref()?.0.clone())).collect()
    }

    pub fn error(&self) -> Option<&RunError> {
        self.result.as_ref()?.as_ref().err()
    }

    /// Returns whether the run will make progress without a signal or a timer node.
    pub fn is_busy(&self) -> bool {
        self.slots.in_flight() + self.slots.pauses + self.expiring.len() > 0
    }

    pub fn worked(&self, now: Millis) -> Millis {
        self.stopwatch.read(now, self.slots.in_flight() > 0)
    }

    /// Returns when the run will have worked for `limit` in total, if anything is in flight.
    pub fn deadline(&self, limit: Millis) -> Option<Millis> {
        let moved_at = self.stopwatch.moved_at;
        (self.slots.in_flight() > 0).then(|| moved_at + limit.saturating_sub(self.worked(moved_at)))
    }

    /// Returns what is left of this run's share of the budget.
    pub fn tokens_left(&self) -> Option<u64> {
        self.spec.budget.tokens.map(|tokens| tokens.saturating_sub(self.charged()))
    }

    pub fn charged(&self) -> u64 {
        self.usage.tokens().saturating_add(self.unanswered_tokens)
    }

    /// Returns the tokens that unsettled children may have used, apart from the child at `except`.
    pub fn unsettled_tokens(&self, except: Option<&Slot>) -> u64 {
        let others = self.unsettled.iter().filter(|slot| Some(*slot) != except);
        others.map(|slot| self.record(slot).unused()).fold(0, u64::saturating_add)
    }

    /// Returns the known usage, and how many more tokens may have been used.
    pub fn spending(&self) -> (Usage, u64) {
        (self.usage, self.unanswered_tokens.saturating_add(self.unsettled_tokens(None)))
    }

    /// Returns the tokens that the model calls and children at other slots may still use.
    pub fn tokens_held_by_others(&self, slot: &Slot) -> u64 {
        let held = |(other, activity): (&Slot, &Activity)| {
            let record =
                self.records.get(other).filter(|_| other != slot && !self.expiring.contains(other))?;
            match activity {
                Activity::Calling => Some(record.reserved),
                Activity::Supervising { .. } => Some(record.unused()),
                // A child may wait for days. Where the gateway keeps the limit, others can use its tokens meanwhile.
                Activity::ChildWaiting { .. } | Activity::Backoff { .. } if record.child.is_some() => {
                    self.spec.budget.has_inner_limit.then(|| record.unused())
                }
                _ => None,
            }
        };
        let expiring =
            self.expiring.iter().filter(|other| *other != slot).map(|other| self.record(other).unused());
        self.slots.open.iter().filter_map(held).chain(expiring).fold(0, u64::saturating_add)
    }

    /// Returns the command that reports this run's status to its parent.
    pub fn report(&self) -> Option<Command> {
        let parent = self.spec.parent.as_ref()?;
        let signal = Signal::Child {
            slot: parent.slot.clone(),
            run: self.id.clone(),
            attempt: self.attempt,
            status: self.status,
            outcome: self.result.clone().map(|result| Outcome { result, usage: self.usage }),
            written: self.writes.in_all(),
        };
        Some(Command::Send { run: parent.run.clone(), signal })
    }
}
