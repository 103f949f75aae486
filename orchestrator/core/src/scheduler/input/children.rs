//! What a parent does when a child reports its usage or its status.

use super::EndedAttempt;
use crate::run::{Action, Event, Outcome, RunError, RunErrorKind, RunId, RunStatus, Slot, Usage, Wait};
use crate::scheduler::state::Activity;
use crate::scheduler::turn::Turn;

/// A child reports its totals over all attempts, so only the increase is recorded.
pub fn record_usage(turn: &mut Turn, slot: &Slot, usage: Usage, unanswered: u64) {
    if turn.state.status.has_ended() {
        return;
    }
    let record = turn.state.record(slot);
    let (usage, tokens) = (usage.beyond(record.usage), unanswered.saturating_sub(record.unanswered_tokens));
    if !usage.is_zero() {
        turn.emit(Event::Spent { slot: slot.clone(), usage });
    }
    if tokens > 0 {
        turn.emit(Event::Unanswered { slot: slot.clone(), tokens });
    }
}

pub fn on_status(
    turn: &mut Turn,
    slot: Slot,
    run: RunId,
    attempt: u32,
    status: RunStatus,
    outcome: Option<Outcome>,
) -> EndedAttempt {
    if let Some(last) = outcome.as_ref().filter(|_| turn.state.expiring.remove(&slot)) {
        record_usage(turn, &slot, last.usage, 0);
    }
    let record = turn.state.record(&slot);
    let activity = turn.state.activity(&slot).filter(|activity| activity.has_child())?;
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
    // The child's usage includes its earlier attempts.
    let usage = usage.beyond(record.usage);
    let result = result.map_err(|error| match error.kind {
        RunErrorKind::Cancelled => RunError { kind: RunErrorKind::Refused, ..error },
        _ => error,
    });
    Some((slot, Outcome { result, usage }))
}
