//! A turn is the handling of one input. It collects the events and commands of a [`Step`].

use std::time::Duration;

use super::state::{Activity, RunState};
use crate::run::{
    Action, Command, Effect, EffectRequest, Event, Json, Millis, NodeStatus, Outcome, Parent, Retry,
    RunError, RunErrorKind, RunId, RunStatus, Scope, Signal, Slot, Step, Usage, WriteState,
};

/// This is about 136 years, which keeps every stored time a valid date.
const MAX_WAIT_MILLIS: Millis = u32::MAX as Millis * 1000;

/// A backoff stops doubling here, unless its first wait is longer.
const MAX_BACKOFF: Duration = Duration::from_secs(300);

pub struct Turn<'a> {
    pub state: &'a mut RunState,
    pub now: Millis,
    pub step: Step,
    /// How many of the events the machine has applied.
    seen: usize,
    /// The parent must be sent this run's status.
    must_report: bool,
    spent_before: (Usage, u64),
    written_before: WriteState,
}

impl<'a> Turn<'a> {
    pub fn new(state: &'a mut RunState, now: Millis) -> Self {
        let (spent_before, written_before) = (state.spending(), state.writes.in_all());
        Self { spent_before, written_before, state, now, step: Step::default(), seen: 0, must_report: false }
    }

    pub fn emit(&mut self, mut event: Event) {
        event.share_data();
        self.must_report |= matches!(event, Event::RunChanged { .. } | Event::RunEnded { .. });
        self.state.apply(&event, self.now);
        self.step.events.push(event);
    }

    /// Returns the events that the machine has not applied yet.
    pub fn take_new_events(&mut self) -> &[Event] {
        let seen = std::mem::replace(&mut self.seen, self.step.events.len());
        &self.step.events[seen..]
    }

    pub fn after(&self, wait: Duration) -> Millis {
        self.now.saturating_add(millis(wait))
    }

    pub fn send_signal(&mut self, run: RunId, signal: Signal) {
        self.step.commands.push(Command::Send { run, signal });
    }

    pub fn report(&mut self) {
        self.must_report = true;
    }

    pub fn resend_signals(&mut self) {
        self.report();
        for run in self.state.abandoned_children() {
            self.send_signal(run, self.cancellation());
        }
    }

    fn cancellation(&self) -> Signal {
        Signal::Cancel { by: format!("run {}", self.state.id) }
    }

    /// Returns the number of the attempt to start at `slot`. An attempt that is still open keeps its number.
    pub fn attempt_at(&self, slot: &Slot) -> u32 {
        let goes_on = |activity: &Activity| matches!(activity, Activity::Calling) || activity.has_child();
        self.state.record(slot).attempt + u32::from(!self.state.activity(slot).is_some_and(goes_on))
    }

    pub fn call(
        &mut self,
        slot: Slot,
        action: Action,
        input: Json,
        mut effect: Effect,
        timeout: Option<Duration>,
    ) {
        if let Effect::Model(call) = &mut effect {
            call.round = self.state.record(&slot).round;
        }
        let (attempt, again) = (self.attempt_at(&slot), self.state.record(&slot).unanswered);
        self.use_scope(effect.memory_call().map(|call| call.scope.clone()));
        self.emit(Event::Started { slot: slot.clone(), attempt, action, input });
        self.step.commands.push(Command::Perform(EffectRequest { slot, attempt, again, timeout, effect }));
    }

    /// Records that the run uses `scope`, unless it is outside the grant, where the call is refused.
    pub fn use_scope(&mut self, scope: Option<Scope>) {
        let scope = scope.filter(|scope| self.state.spec.grant.permits_scope(scope).is_ok());
        self.state.scopes.extend(scope);
    }

    /// Schedules the next attempt at `slot`.
    pub fn retry(&mut self, slot: Slot, retry: Retry, error: RunError, usage: Usage) {
        let wait = backoff(retry, self.state.record(&slot).retries, &self.state.id.idempotency_key(&slot));
        self.emit(Event::Retrying { slot, error, usage, until: self.after(wait) });
    }

    pub fn end_slot(&mut self, slot: Slot, Outcome { result, usage }: Outcome) {
        let (status, output, error) = match result {
            Ok(output) => (NodeStatus::Succeeded, output, None),
            Err(error) => (status_of(&error), Json::default(), Some(error)),
        };
        self.emit(Event::Ended { slot, status, output, error, usage });
    }

    /// Stops whatever is at work at `slot`, and ends it with `error`.
    pub fn abort_slot(&mut self, slot: Slot, error: RunError) {
        self.interrupt(&slot);
        self.end_slot(slot, free(Err(error)));
    }

    /// Ends a slot that has no result.
    pub fn close_slot(&mut self, slot: Slot, status: NodeStatus) {
        self.interrupt(&slot);
        let (output, usage) = Default::default();
        self.emit(Event::Ended { slot, status, output, error: None, usage });
    }

    /// Stops the call or the child at `slot`. Its model calls in flight count against the budget.
    pub fn interrupt(&mut self, slot: &Slot) {
        let record = self.state.record(slot);
        match (self.state.activity(slot), record.child.clone()) {
            (Some(Activity::Calling), _) => self.abandon(slot),
            (Some(Activity::Supervising { .. }), Some((run, _))) => {
                self.send_signal(run, Signal::Expire { by: format!("run {}", self.state.id) });
                if record.unused() > 0 {
                    self.state.expiring.insert(slot.clone());
                }
            }
            (Some(Activity::ChildWaiting { .. }), Some((run, _))) => {
                self.send_signal(run, self.cancellation())
            }
            _ => {}
        }
    }

    /// A model call that this same turn started is never sent, and so costs nothing.
    fn abandon(&mut self, slot: &Slot) {
        let unsent = self.step.commands.iter().rposition(|command| {
            matches!(command, Command::Perform(EffectRequest { slot: at, effect: Effect::Model(_), again: false, .. }) if at == slot)
        });
        match unsent {
            Some(at) => _ = self.step.commands.remove(at),
            None => {
                self.charge_unanswered(slot);
                self.step.commands.push(Command::Abandon(slot.clone()));
            }
        }
    }

    /// Machines call this between decisions, so a run exceeds its memory limit by one value at most.
    pub fn end_if_too_large(&mut self) {
        if let (Err(error), false) = (self.state.footprint.check(), self.state.status.has_ended()) {
            self.end_run(Err(error));
        }
    }

    /// Ends the run, and cancels its open slots.
    pub fn end_run(&mut self, result: Result<Json, RunError>) {
        for slot in self.state.slots.all() {
            self.close_slot(slot, NodeStatus::Cancelled);
        }
        for slot in std::mem::take(&mut self.state.expiring) {
            self.emit(Event::Unsettled { slot });
        }
        let (status, output, error) = match result {
            Ok(output) => (RunStatus::Succeeded, output, None),
            Err(error) if error.kind == RunErrorKind::Cancelled => {
                (RunStatus::Cancelled, Json::default(), Some(error))
            }
            Err(error) => (RunStatus::Failed, Json::default(), Some(error)),
        };
        self.emit(Event::RunEnded { status, output, error });
    }

    pub fn finish(mut self) -> Step {
        let status = if self.state.is_busy() { RunStatus::Running } else { RunStatus::Waiting };
        if !self.state.status.has_ended() && status != self.state.status {
            self.emit(Event::RunChanged { status });
        }
        let (usage, unanswered) = self.state.spending();
        // The report of a success includes the usage. A charge for unanswered calls is sent again with every report,
        // since a parent that had ended missed it.
        let must_send_usage = unanswered != self.spent_before.1
            || (unanswered > 0 && self.must_report)
            || (usage != self.spent_before.0 && self.state.status != RunStatus::Succeeded);
        if let Some(Parent { run, slot, .. }) = self.state.spec.parent.as_ref().filter(|_| must_send_usage) {
            self.send_signal(run.clone(), Signal::Spent { slot: slot.clone(), usage, unanswered });
        }
        if self.must_report || self.state.writes.in_all() != self.written_before {
            self.step.commands.extend(self.state.report());
        }
        self.step
    }
}

/// Rounds up, so that a short limit does not become zero.
pub fn millis(time: Duration) -> Millis {
    time.as_nanos().div_ceil(1_000_000).min(MAX_WAIT_MILLIS.into()) as Millis
}

/// Adds up to 25% of jitter, derived from `key`, so that items which failed together do not retry together.
fn backoff(retry: Retry, retries: u32, key: &str) -> Duration {
    let doubled = retry.backoff.saturating_mul(2_u32.saturating_pow(retries));
    let wait = doubled.min(MAX_BACKOFF.max(retry.backoff));
    let spread = key.bytes().fold(0_u8, |mixed, byte| mixed.wrapping_mul(31).wrapping_add(byte));
    wait.saturating_add(wait / 1024 * u32::from(spread))
}

pub fn status_of(error: &RunError) -> NodeStatus {
    if error.kind == RunErrorKind::TimedOut { NodeStatus::TimedOut } else { NodeStatus::Failed }
}

/// Returns an outcome that used no tokens.
pub fn free(result: Result<Json, RunError>) -> Outcome {
    Outcome { result, usage: Usage::default() }
}
