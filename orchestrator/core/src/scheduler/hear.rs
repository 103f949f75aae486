//! What an input means to any run. Most end an attempt, and the run's machine decides what follows.

use serde_json::json;

use super::ledger::Activity;
use super::turn::{Turn, free};
use crate::run::{
    Action, Event, Input, Json, Outcome, RunError, RunErrorKind, RunId, RunStatus, Signal, SignalError, Slot,
    Usage, Wait, Work, WriteState,
};

type EndedAttempt = Option<(Slot, Outcome)>;

/// The slot that a person or a callback names.
pub fn addressee(input: &mut Input) -> Option<&mut Slot> {
    match input {
        Input::Signal(
            Signal::Approve { slot, .. } | Signal::Reject { slot, .. } | Signal::Callback { slot, .. },
        ) => Some(slot),
        Input::Signal(Signal::Resend { slot, .. }) => Some(slot),
        _ => None,
    }
}

/// Emits nothing if it rejects.
pub fn input(turn: &mut Turn, input: Input) -> Result<EndedAttempt, SignalError> {
    match input {
        Input::Clock | Input::Signal(Signal::Export { .. } | Signal::Continue { .. }) => Ok(None),
        Input::Signal(Signal::Post { .. }) => Ok(None),
        Input::Signal(Signal::PostResult { call, result }) => {
            Ok(turn.ledger.awaits_team(&call).then(|| (call, free(result))))
        }
        Input::Done { slot, attempt, outcome } => Ok(done(turn, slot, attempt, outcome)),
        Input::Postponed { slot, attempt } => {
            if is_calling(turn, &slot, attempt) {
                turn.emit(Event::Postponed { slot });
            }
            Ok(None)
        }
        Input::Signal(Signal::Approve { slot, by, data }) => answer(turn, slot, by, Answer::Approve(data)),
        Input::Signal(Signal::Reject { slot, by, reason }) => answer(turn, slot, by, Answer::Reject(reason)),
        Input::Signal(Signal::Callback { slot, by, data }) => answer(turn, slot, by, Answer::Data(data)),
        Input::Signal(Signal::Resend { slot, by, attempt }) => resend(turn, slot, by, attempt).map(|()| None),
        Input::Signal(Signal::Cancel { by }) => cancel(turn, &by).map(|()| None),
        Input::Signal(Signal::Expire { by }) => {
            turn.report();
            cancel(turn, &by).ok();
            Ok(None)
        }
        Input::Signal(Signal::Retry { by }) => retry(turn, by).map(|()| None),
        Input::Signal(Signal::Reopen { attempt }) => {
            reopen_for_parent(turn, attempt);
            Ok(None)
        }
        Input::Signal(Signal::Spent { slot, usage, unanswered }) => {
            count_childs_spending(turn, &slot, usage, unanswered);
            Ok(None)
        }
        Input::Signal(Signal::Child { slot, run, attempt, status, outcome, written }) => {
            note_childs_writes(turn, &slot, written);
            Ok(child(turn, slot, run, attempt, status, outcome))
        }
    }
}

/// The next attempt that the time has ended.
pub fn clock(turn: &mut Turn) -> EndedAttempt {
    loop {
        let (_, slot) = turn.ledger.next_timer().filter(|(at, _)| *at <= turn.now)?.clone();
        let timed_out = |cause| Err(RunError::new(RunErrorKind::TimedOut, cause));
        let result = match turn.ledger.activity(&slot)? {
            Activity::Backoff { .. } => {
                turn.ledger.make_due(&slot);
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
    matches!(turn.ledger.activity(slot), Some(Activity::Calling))
        && turn.ledger.record(slot).attempt == attempt
}

/// A child reports its totals, over all its attempts.
fn count_childs_spending(turn: &mut Turn, slot: &Slot, usage: Usage, unanswered: u64) {
    if turn.ledger.status.has_ended() {
        return;
    }
    let record = turn.ledger.record(slot);
    let (usage, tokens) = (usage.beyond(record.usage), unanswered.saturating_sub(record.unanswered_tokens));
    if !usage.is_zero() {
        turn.emit(Event::Spent { slot: slot.clone(), usage });
    }
    if tokens > 0 {
        turn.emit(Event::Unanswered { slot: slot.clone(), tokens });
    }
}

fn note_childs_writes(turn: &mut Turn, slot: &Slot, written: WriteState) {
    if !turn.ledger.status.has_ended() && written != turn.ledger.writes.at(slot) {
        turn.emit(Event::Wrote { slot: slot.clone(), written });
    }
}

fn done(turn: &mut Turn, slot: Slot, attempt: u32, outcome: Outcome) -> EndedAttempt {
    if !is_calling(turn, &slot, attempt) {
        return None;
    }
    if outcome
        .result
        .as_ref()
        .is_err_and(|failure| failure.kind == RunErrorKind::TimedOut || failure.broke_off)
    {
        turn.charge_unanswered(&slot);
    }
    // An agent's model can look whether the write happened, so it hears first.
    let has_model = matches!(turn.ledger.spec.work, Work::Agent { .. });
    match outcome.result {
        Err(RunError { kind: RunErrorKind::Uncertain, cause, .. }) if !has_model => {
            turn.emit(Event::Waiting { slot, wait: Wait::Decision { cause, attempt } });
            None
        }
        Err(failure @ RunError { kind: RunErrorKind::SetAside, .. }) => {
            turn.end_run(Err(failure));
            None
        }
        _ => Some((slot, outcome)),
    }
}

enum Answer {
    Approve(Json),
    Reject(String),
    Data(Json),
}

impl Answer {
    /// Whether it says again what ended a wait with this output.
    fn repeats(&self, output: &Json) -> bool {
        match self {
            Self::Approve(data) => output.get("data") == Some(data),
            Self::Data(data) => data == output,
            Self::Reject(_) => false,
        }
    }
}

fn answer(turn: &mut Turn, slot: Slot, by: String, answer: Answer) -> Result<EndedAttempt, SignalError> {
    let conflict = |state: &str| Err(SignalError::Conflict(format!("node {:?} {state}", slot.to_string())));
    let wait = match (turn.ledger.activity(&slot), turn.ledger.record(&slot)) {
        (Some(Activity::Waiting(wait)), _) => wait,
        (Some(Activity::ChildWaiting { .. }), record) => {
            let run = record.child.map(|(run, _)| run.to_string()).unwrap_or_default();
            return conflict(&format!("waits for run {run}; answer the node that waits there"));
        }
        (Some(Activity::Group), _) => {
            return conflict(&format!("maps over a list; name an item, as in {slot}[0]"));
        }
        (Some(_), _) => return conflict("is running, and waits for no answer"),
        (None, record) => {
            return match (record.ended, record.answer.filter(|_| record.attempt == 0)) {
                (_, Some(output)) if answer.repeats(&output) => Ok(None),
                (_, Some(_)) => conflict("has already ended, with another answer"),
                (Some(_), _) => conflict("has already ended"),
                (None, _) if turn.ledger.status.has_ended() => {
                    conflict("never started, and its run has ended")
                }
                (None, _) => conflict("is not waiting yet"),
            };
        }
    };
    let result = match (wait, answer) {
        (Wait::Decision { .. }, Answer::Approve(_)) => None,
        (Wait::Approval { .. } | Wait::Question { .. }, Answer::Approve(data)) => {
            Some(Ok(Json::new(json!({"by": by, "data": data}))))
        }
        (Wait::Callback { .. } | Wait::Decision { .. }, Answer::Data(data)) => Some(Ok(data)),
        (Wait::Team, _) => return conflict("waits for its team, not an answer"),
        (Wait::Timer { .. } | Wait::Child { .. }, _) => return conflict("waits for a timer, not an answer"),
        (_, Answer::Reject(reason)) => {
            let reason = if reason.is_empty() { reason } else { format!(": {reason}") };
            Some(Err(RunError::new(RunErrorKind::Refused, format!("rejected by {by}{reason}"))))
        }
        (Wait::Approval { .. } | Wait::Question { .. }, Answer::Data(_)) => {
            return conflict("waits for an approval, not a callback");
        }
        (Wait::Callback { .. }, Answer::Approve(_)) => {
            return conflict("waits for a callback, not an approval");
        }
    };
    turn.emit(Event::Answered { slot: slot.clone(), by });
    Ok(result.map(|result| (slot, free(result))))
}

/// Two people who saw the same attempt in doubt, or one whose reply was lost, send the write once between them.
fn resend(turn: &mut Turn, slot: Slot, by: String, attempt: u32) -> Result<(), SignalError> {
    let state = match turn.ledger.activity(&slot) {
        Some(Activity::Waiting(Wait::Decision { attempt: doubtful, .. })) if *doubtful == attempt => {
            turn.emit(Event::Answered { slot, by });
            return Ok(());
        }
        Some(Activity::Waiting(Wait::Decision { attempt: doubtful, .. })) => {
            format!("is in doubt about attempt {doubtful}, not {attempt}")
        }
        _ => "has no write in doubt".to_owned(),
    };
    Err(SignalError::Conflict(format!("node {:?} {state}, so nothing was sent", slot.to_string())))
}

fn cancel(turn: &mut Turn, by: &str) -> Result<(), SignalError> {
    // A child that was set aside stays failed, so that its parent's retry finds it as it was.
    let is_set_aside = turn.ledger.spec.parent.is_none()
        && turn.ledger.failure().is_some_and(|failure| failure.kind == RunErrorKind::SetAside);
    match turn.ledger.status {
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
    if let Some(parent) = &turn.ledger.spec.parent {
        return Err(SignalError::Conflict(format!("run {} started this one; retry that", parent.run)));
    }
    if turn.ledger.status != RunStatus::Failed {
        return Err(SignalError::Conflict("only a run that has failed can be retried".into()));
    }
    turn.emit(Event::RunReopened { by, attempt: turn.ledger.attempt + 1 });
    turn.emit(Event::RunChanged { status: RunStatus::Running });
    Ok(())
}

fn reopen_for_parent(turn: &mut Turn, attempt: u32) {
    let Some(parent) = &turn.ledger.spec.parent else { return };
    if attempt > turn.ledger.attempt && turn.ledger.status != RunStatus::Succeeded {
        turn.emit(Event::RunReopened { by: format!("run {}", parent.run), attempt });
        turn.emit(Event::RunChanged { status: RunStatus::Running });
    }
    turn.report();
}

fn child(
    turn: &mut Turn,
    slot: Slot,
    run: RunId,
    attempt: u32,
    status: RunStatus,
    outcome: Option<Outcome>,
) -> EndedAttempt {
    if let Some(last) = outcome.as_ref().filter(|_| turn.ledger.expiring.remove(&slot)) {
        count_childs_spending(turn, &slot, last.usage, 0);
    }
    let record = turn.ledger.record(&slot);
    let activity = turn.ledger.activity(&slot).filter(|activity| activity.has_child())?;
    let (_, input) = record.child.filter(|(child, _)| *child == run)?;
    // A success is final, whichever attempt reached it.
    if attempt != record.attempt && status != RunStatus::Succeeded {
        return None;
    }
    match (activity, status) {
        (Activity::Supervising { .. }, RunStatus::Waiting) => {
            turn.emit(Event::Waiting { slot: slot.clone(), wait: Wait::Child { run } });
        }
        (Activity::ChildWaiting { left }, RunStatus::Running) => {
            let action = Action::Child { run, until: turn.now.saturating_add(*left) };
            turn.emit(Event::Started { slot: slot.clone(), attempt, action, input });
        }
        _ => {}
    }
    let Outcome { result, usage } = outcome?;
    // The child counts from its first attempt.
    let usage = usage.beyond(record.usage);
    let result = result.map_err(|failure| match failure.kind {
        RunErrorKind::Cancelled => RunError { kind: RunErrorKind::Refused, ..failure },
        _ => failure,
    });
    Some((slot, Outcome { result, usage }))
}
