//! Applies an input to any kind of run. Most inputs end an attempt, and the run's machine decides what follows.

mod children;
mod waits;

use super::state::Activity;
use super::turn::{Turn, free};
use crate::run::{
    Event, Input, Json, Outcome, RunError, RunErrorKind, RunStatus, Signal, SignalError, Slot, Wait, Work,
};
use waits::{WaitResponse, respond};

type EndedAttempt = Option<(Slot, Outcome)>;

/// Returns the slot that a person or a callback addresses.
pub fn target_slot(input: &mut Input) -> Option<&mut Slot> {
    match input {
        Input::Signal(Signal::Approve { slot, .. } | Signal::Reject { slot, .. }) => Some(slot),
        Input::Signal(Signal::Callback { slot, .. } | Signal::Resend { slot, .. }) => Some(slot),
        _ => None,
    }
}

/// Returns the attempt that the input has ended, if any. Emits nothing if it fails.
pub fn apply(turn: &mut Turn, input: Input) -> Result<EndedAttempt, SignalError> {
    match input {
        Input::Signal(signal) => return on_signal(turn, signal),
        Input::Done { slot, attempt, outcome } => return Ok(on_call_ended(turn, slot, attempt, outcome)),
        Input::Postponed { slot, attempt } if is_calling(turn, &slot, attempt) => {
            turn.emit(Event::Postponed { slot })
        }
        Input::Postponed { .. } | Input::Clock => {}
    }
    Ok(None)
}

fn on_signal(turn: &mut Turn, signal: Signal) -> Result<EndedAttempt, SignalError> {
    match signal {
        Signal::Export { .. } | Signal::Continue { .. } | Signal::Post { .. } => {}
        Signal::PostResult { call, result } => {
            return Ok(turn.state.slots.awaits_team(&call).then(|| (call, free(result))));
        }
        Signal::Approve { slot, by, data } => return respond(turn, slot, by, WaitResponse::Approve(data)),
        Signal::Reject { slot, by, reason } => return respond(turn, slot, by, WaitResponse::Reject(reason)),
        Signal::Callback { slot, by, data } => return respond(turn, slot, by, WaitResponse::Data(data)),
        Signal::Resend { slot, by, attempt } => waits::resend(turn, slot, by, attempt)?,
        Signal::Cancel { by } => cancel(turn, &by)?,
        Signal::Expire { by } => {
            turn.report();
            cancel(turn, &by).ok();
        }
        Signal::Retry { by } => retry(turn, by)?,
        Signal::Reopen { attempt } => reopen_for_parent(turn, attempt),
        Signal::Spent { slot, usage, unanswered } => children::record_usage(turn, &slot, usage, unanswered),
        Signal::Child { slot, run, attempt, status, outcome, written } => {
            if !turn.state.status.has_ended() && written != turn.state.writes.at(&slot) {
                turn.emit(Event::Wrote { slot: slot.clone(), written });
            }
            return Ok(children::on_status(turn, slot, run, attempt, status, outcome));
        }
    }
    Ok(None)
}

/// Returns the next attempt whose timer has expired.
pub fn next_expired(turn: &mut Turn) -> EndedAttempt {
    loop {
        let (_, slot) = turn.state.slots.next_timer().filter(|(at, _)| *at <= turn.now)?.clone();
        let timed_out = |cause| Err(RunError::timed_out(cause));
        let result = match turn.state.activity(&slot)? {
            Activity::Backoff { .. } => {
                // This needs no event, since a restored core reads it off the clock again.
                turn.state.slots.set(&slot, Some(Activity::Due));
                continue;
            }
            Activity::Waiting(Wait::Timer { .. }) => Ok(Json::default()),
            Activity::Waiting(Wait::Approval { .. } | Wait::Question { .. }) => {
                timed_out("nobody answered in time")
            }
            Activity::Waiting(_) => timed_out("no callback came in time"),
            _ => timed_out("the child run did not end in time"),
        };
        turn.interrupt(&slot);
        return Some((slot, free(result)));
    }
}

fn is_calling(turn: &Turn, slot: &Slot, attempt: u32) -> bool {
    turn.state.slots.is_calling(slot) && turn.state.record(slot).attempt == attempt
}

fn on_call_ended(turn: &mut Turn, slot: Slot, attempt: u32, outcome: Outcome) -> EndedAttempt {
    if !is_calling(turn, &slot, attempt) {
        return None;
    }
    if outcome.result.as_ref().is_err_and(|error| error.kind == RunErrorKind::TimedOut || error.broke_off) {
        turn.charge_unanswered(&slot);
    }
    // An agent's model can check whether the write happened, so it gets the error before any person does.
    let has_model = matches!(turn.state.spec.work, Work::Agent { .. });
    match outcome.result {
        Err(RunError { kind: RunErrorKind::Uncertain, cause, .. }) if !has_model => {
            turn.emit(Event::Waiting { slot, wait: Wait::Decision { cause, attempt } });
            None
        }
        Err(error @ RunError { kind: RunErrorKind::SetAside, .. }) => {
            turn.end_run(Err(error));
            None
        }
        _ => Some((slot, outcome)),
    }
}

fn cancel(turn: &mut Turn, by: &str) -> Result<(), SignalError> {
    // A child that was set aside stays failed, so that its parent's retry finds it as it was.
    let is_set_aside = turn.state.spec.parent.is_none()
        && turn.state.error().is_some_and(|error| error.kind == RunErrorKind::SetAside);
    match turn.state.status {
        RunStatus::Succeeded | RunStatus::Failed if !is_set_aside => {
            return Err(SignalError::Conflict("the run has already ended".into()));
        }
        RunStatus::Cancelled => {}
        _ => {
            turn.end_run(Err(RunError::new(RunErrorKind::Cancelled, format!("cancelled by {by}"))));
        }
    }
    Ok(())
}

fn retry(turn: &mut Turn, by: String) -> Result<(), SignalError> {
    if let Some(parent) = &turn.state.spec.parent {
        return Err(SignalError::Conflict(format!("run {} started this one; retry that", parent.run)));
    }
    if turn.state.status != RunStatus::Failed {
        return Err(SignalError::Conflict("only a run that has failed can be retried".into()));
    }
    turn.emit(Event::RunReopened { by, attempt: turn.state.attempt + 1 });
    turn.emit(Event::RunChanged { status: RunStatus::Running });
    Ok(())
}

fn reopen_for_parent(turn: &mut Turn, attempt: u32) {
    let Some(parent) = &turn.state.spec.parent else { return };
    if attempt > turn.state.attempt && turn.state.status != RunStatus::Succeeded {
        turn.emit(Event::RunReopened { by: format!("run {}", parent.run), attempt });
        turn.emit(Event::RunChanged { status: RunStatus::Running });
    }
    turn.report();
}
