//! Ends a wait with an approval, a rejection or a callback, or says why the slot does not take it.

use serde_json::json;

use super::EndedAttempt;
use crate::run::{Event, Json, RunError, SignalError, Slot, Wait};
use crate::scheduler::state::Activity;
use crate::scheduler::turn::{Turn, free};

pub enum WaitResponse {
    Approve(Json),
    Reject(String),
    Data(Json),
}

impl WaitResponse {
    /// Returns whether this repeats the response that ended a wait with `output`.
    fn repeats(&self, output: &Json) -> bool {
        match self {
            Self::Approve(data) => output.get("data") == Some(data),
            Self::Data(data) => data == output,
            Self::Reject(_) => false,
        }
    }
}

pub fn respond(
    turn: &mut Turn,
    slot: Slot,
    by: String,
    response: WaitResponse,
) -> Result<EndedAttempt, SignalError> {
    let conflict = |state: &str| Err(SignalError::Conflict(format!("node {:?} {state}", slot.to_string())));
    let wait = match (turn.state.activity(&slot), turn.state.record(&slot)) {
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
                (_, Some(output)) if response.repeats(&output) => Ok(None),
                (_, Some(_)) => conflict("has already ended, with another answer"),
                (Some(_), _) => conflict("has already ended"),
                (None, _) if turn.state.status.has_ended() => {
                    conflict("never started, and its run has ended")
                }
                (None, _) => conflict("is not waiting yet"),
            };
        }
    };
    let result = match (wait, response) {
        (Wait::Decision { .. }, WaitResponse::Approve(_)) => None,
        (Wait::Approval { .. } | Wait::Question { .. }, WaitResponse::Approve(data)) => {
            Some(Ok(Json::new(json!({"by": by, "data": data}))))
        }
        (Wait::Callback { .. } | Wait::Decision { .. }, WaitResponse::Data(data)) => Some(Ok(data)),
        (Wait::Team, _) => return conflict("waits for its team, not an answer"),
        (Wait::Timer { .. } | Wait::Child { .. }, _) => return conflict("waits for a timer, not an answer"),
        (_, WaitResponse::Reject(reason)) => {
            let reason = if reason.is_empty() { reason } else { format!(": {reason}") };
            Some(Err(RunError::refused(format!("rejected by {by}{reason}"))))
        }
        (Wait::Approval { .. } | Wait::Question { .. }, WaitResponse::Data(_)) => {
            return conflict("waits for an approval, not a callback");
        }
        (Wait::Callback { .. }, WaitResponse::Approve(_)) => {
            return conflict("waits for a callback, not an approval");
        }
    };
    turn.emit(Event::Answered { slot: slot.clone(), by });
    Ok(result.map(|result| (slot, free(result))))
}

/// Sends an uncertain write again. It names the attempt, so that two people, or one who retries, send it only once.
pub fn resend(turn: &mut Turn, slot: Slot, by: String, attempt: u32) -> Result<(), SignalError> {
    let state = match turn.state.activity(&slot) {
        Some(Activity::Waiting(Wait::Decision { attempt: in_doubt, .. })) if *in_doubt == attempt => {
            turn.emit(Event::Answered { slot, by });
            return Ok(());
        }
        Some(Activity::Waiting(Wait::Decision { attempt: in_doubt, .. })) => {
            format!("is in doubt about attempt {in_doubt}, not {attempt}")
        }
        _ => "has no write in doubt".to_owned(),
    };
    Err(SignalError::Conflict(format!("node {:?} {state}, so nothing was sent", slot.to_string())))
}
