//! One step in the making, and the moves that any kind of run can make in it.

use std::sync::Arc;
use std::time::Duration;

use super::budget::{Claim, NotStarted};
use super::ledger::{Activity, Ledger};
use crate::flow::{MAX_DEPTH, Retry};
use crate::run::Scope;
use crate::run::{
    Action, Command, Effect, EffectRequest, Event, Json, MemoryBinding, Millis, NodeStatus, Outcome, Parent,
    RunError, RunErrorKind, RunId, RunSpec, RunStatus, Signal, Slot, Step, Usage, Work, WriteState,
};

/// About 136 years, which keeps every stored time a date.
const LONGEST_WAIT: Millis = u32::MAX as Millis * 1000;

/// Doubling stops here, unless the first wait is longer.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

pub struct Turn<'a> {
    pub ledger: &'a mut Ledger,
    pub now: Millis,
    step: Step,
    /// How many of the events the machine has applied.
    seen: usize,
    /// The parent is owed this run's status.
    must_report: bool,
    spent_before: (Usage, u64),
    written_before: WriteState,
}

/// A run to start under a slot.
pub struct Child {
    pub name: String,
    pub work: Work,
    pub inputs: Json,
    /// The budget that its flow or agent sets.
    pub own_limit: Option<u64>,
    pub claim: Claim,
    pub timeout: Duration,
}

impl<'a> Turn<'a> {
    pub fn new(ledger: &'a mut Ledger, now: Millis) -> Self {
        let (spent_before, written_before) = (ledger.spending(), ledger.writes.in_all());
        Self { spent_before, written_before, ledger, now, step: Step::default(), seen: 0, must_report: false }
    }

    pub fn emit(&mut self, mut event: Event) {
        event.share_data();
        self.must_report |= matches!(event, Event::RunChanged { .. } | Event::RunEnded { .. });
        self.ledger.apply(&event, self.now);
        self.step.events.push(event);
    }

    /// The events since the last call, for the machine to apply.
    pub fn news(&mut self) -> &[Event] {
        let seen = std::mem::replace(&mut self.seen, self.step.events.len());
        &self.step.events[seen..]
    }

    pub fn after(&self, wait: Duration) -> Millis {
        self.now.saturating_add(millis(wait))
    }

    pub fn tell(&mut self, run: RunId, signal: Signal) {
        self.step.commands.push(Command::Send { run, signal });
    }

    pub fn report(&mut self) {
        self.must_report = true;
    }

    pub fn repeat_word_to_relatives(&mut self) {
        self.report();
        for run in self.ledger.dismissed_children() {
            self.step.commands.push(Command::Send { run, signal: self.cancellation() });
        }
    }

    fn cancellation(&self) -> Signal {
        Signal::Cancel { by: format!("run {}", self.ledger.id) }
    }

    /// The number of the attempt to start at `slot`. One that is still open keeps its own.
    pub fn attempt_at(&self, slot: &Slot) -> u32 {
        let goes_on = |activity: &Activity| matches!(activity, Activity::Calling) || activity.has_child();
        self.ledger.record(slot).attempt + u32::from(!self.ledger.activity(slot).is_some_and(goes_on))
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
            call.round = self.ledger.record(&slot).round;
        }
        let (attempt, again) = (self.attempt_at(&slot), self.ledger.record(&slot).unanswered);
        self.use_scope(effect.memory_call().map(|call| call.scope.clone()));
        self.emit(Event::Started { slot: slot.clone(), attempt, action, input });
        self.step.commands.push(Command::Perform(EffectRequest { slot, attempt, again, timeout, effect }));
    }

    /// A call to a scope outside the grant is refused, and so uses nothing.
    pub fn use_scope(&mut self, scope: Option<Scope>) {
        let scope = scope.filter(|scope| self.ledger.spec.grant.permits_scope(scope).is_ok());
        self.ledger.scopes.extend(scope);
    }

    /// Every attempt at a slot has the same child, which a later attempt reopens.
    pub fn start_child(&mut self, slot: Slot, child: Child) -> Result<(), RunError> {
        self.start_child_with(slot, child, self.ledger.spec.memory.clone()).map_err(NotStarted::into_failure)
    }

    pub fn start_child_with(
        &mut self,
        slot: Slot,
        child: Child,
        memory: MemoryBinding,
    ) -> Result<(), NotStarted> {
        let (id, own) = (self.ledger.id.clone(), self.ledger.spec.clone());
        let depth = own.parent.as_ref().map_or(0, |parent| parent.depth) + 1;
        if depth >= MAX_DEPTH {
            return Err(RunError::new(
                RunErrorKind::Refused,
                format!("runs nest more than {MAX_DEPTH} deep"),
            )
            .into());
        }
        let budget = self.reserve_for_child(&slot, child.own_limit, child.claim)?;
        let (run, attempt) = (id.child(&slot, 1), self.attempt_at(&slot));
        // After a restart, a running child has its whole limit again: the time down was not its own.
        if !matches!(self.ledger.activity(&slot), Some(Activity::ChildWaiting { .. })) {
            let action = Action::Child { run: run.clone(), until: self.after(child.timeout) };
            self.emit(Event::Started { slot: slot.clone(), attempt, action, input: child.inputs.clone() });
        }
        let spec = RunSpec {
            name: child.name,
            work: child.work,
            inputs: child.inputs,
            budget,
            trace: own.trace.under(&id, &slot),
            memory,
            request: None,
            parent: Some(Parent { run: id, slot, depth }),
            ..RunSpec::clone(&own)
        };
        self.step.commands.push(Command::Start { run: run.clone(), spec: Arc::new(spec) });
        if attempt > 1 {
            self.step.commands.push(Command::Send { run, signal: Signal::Reopen { attempt } });
        }
        Ok(())
    }

    /// Sets the next attempt at `slot`.
    pub fn retry(&mut self, slot: Slot, retry: Retry, error: RunError, usage: Usage) {
        let wait = backoff(retry, self.ledger.record(&slot).retries, &self.ledger.id.idempotency_key(&slot));
        self.emit(Event::Retrying { slot, error, usage, until: self.after(wait) });
    }

    pub fn end_slot(&mut self, slot: Slot, Outcome { result, usage }: Outcome) {
        let (status, output, error) = match result {
            Ok(output) => (NodeStatus::Succeeded, output, None),
            Err(error) => (status_of(&error), Json::default(), Some(error)),
        };
        self.emit(Event::Ended { slot, status, output, error, usage });
    }

    /// Ends a slot that has no result.
    pub fn pass_over(&mut self, slot: Slot, status: NodeStatus) {
        self.interrupt(&slot);
        self.emit(Event::Ended {
            slot,
            status,
            output: Json::default(),
            error: None,
            usage: Usage::default(),
        });
    }

    /// Stops the call or the child at `slot`. Its model calls in flight count against the budget.
    pub fn interrupt(&mut self, slot: &Slot) {
        let record = self.ledger.record(slot);
        match (self.ledger.activity(slot), record.child.clone()) {
            (Some(Activity::Calling), _) => self.abandon(slot),
            (Some(Activity::Supervising { .. }), Some((run, _))) => {
                self.tell(run, Signal::Expire { by: format!("run {}", self.ledger.id) });
                if record.unused() > 0 {
                    self.ledger.expiring.insert(slot.clone());
                }
            }
            (Some(Activity::ChildWaiting { .. }), Some((run, _))) => self.tell(run, self.cancellation()),
            _ => {}
        }
    }

    /// A model call that this very step started is never sent, and so is free.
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

    /// Machines call this between their decisions, so a run passes its limit by one value at most.
    pub fn end_if_too_large(&mut self) {
        if let (Err(failure), false) = (self.ledger.footprint.check(), self.ledger.status.has_ended()) {
            self.end_run(Err(failure));
        }
    }

    /// Cancels whatever is still open.
    pub fn end_run(&mut self, result: Result<Json, RunError>) {
        for slot in self.ledger.open_slots() {
            self.pass_over(slot, NodeStatus::Cancelled);
        }
        for slot in std::mem::take(&mut self.ledger.expiring) {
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
        let status = if self.ledger.is_busy() { RunStatus::Running } else { RunStatus::Waiting };
        if !self.ledger.status.has_ended() && status != self.ledger.status {
            self.emit(Event::RunChanged { status });
        }
        let (usage, unanswered) = self.ledger.spending();
        // The report of a success has the usage in it. A charge is told again, since a parent that had ended missed it.
        let has_news = unanswered != self.spent_before.1
            || (unanswered > 0 && self.must_report)
            || (usage != self.spent_before.0 && self.ledger.status != RunStatus::Succeeded);
        if let Some(Parent { run, slot, .. }) = self.ledger.spec.parent.as_ref().filter(|_| has_news) {
            let signal = Signal::Spent { slot: slot.clone(), usage, unanswered };
            self.step.commands.push(Command::Send { run: run.clone(), signal });
        }
        if self.must_report || self.ledger.writes.in_all() != self.written_before {
            self.step.commands.extend(self.ledger.report());
        }
        self.step
    }
}

/// Rounded up, so that a limit is never none at all.
pub fn millis(time: Duration) -> Millis {
    time.as_nanos().div_ceil(1_000_000).min(LONGEST_WAIT.into()) as Millis
}

/// Up to a quarter is added, by `key`, so that items which failed together do not come back together.
fn backoff(retry: Retry, retries: u32, key: &str) -> Duration {
    let doubled = retry.backoff.saturating_mul(2_u32.saturating_pow(retries));
    let wait = doubled.min(LONGEST_BACKOFF.max(retry.backoff));
    let spread = key.bytes().fold(0_u8, |mixed, byte| mixed.wrapping_mul(31).wrapping_add(byte));
    wait.saturating_add(wait / 1024 * u32::from(spread))
}

pub fn status_of(failure: &RunError) -> NodeStatus {
    if failure.kind == RunErrorKind::TimedOut { NodeStatus::TimedOut } else { NodeStatus::Failed }
}

/// An outcome that cost nothing.
pub fn free(result: Result<Json, RunError>) -> Outcome {
    Outcome { result, usage: Usage::default() }
}
