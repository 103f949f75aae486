//! Keeps a run within its tokens. Each model call and each child reserves its worst case before it starts,
//! so that what is charged and what is reserved together fit in the run's budget.

use orkas_shared::tokens::Encoding;
use serde_json::Value;

use super::state::RunState;
use super::turn::Turn;
use crate::run::{Event, ModelCall, RunBudget, RunError, RunErrorKind, Slot};

/// No model writes more in one answer, and the gateway assumes as much of a model that it does not know.
const MAX_OUTPUT_TOKENS: u64 = 128_000;
/// A reply shorter than this is not worth the cost of the call's input.
const MIN_OUTPUT_TOKENS: u64 = 16;
/// A share that leaves less than this for the reply is too small for its call.
const MIN_SHARED_OUTPUT_TOKENS: u64 = 64;
/// The output limit of a call whose share is too small, if the budget has room elsewhere.
const OVERDRAFT_OUTPUT_TOKENS: u64 = 1024;
/// An answer is not cut below this for the sake of other calls or of a retry.
const TYPICAL_OUTPUT_TOKENS: u64 = 4096;
/// A longer input may be compressed, so only the gateway can tell whether it fits.
const LONG_INPUT_TOKENS: u64 = 4096;
/// The estimate for an image, a sound or a file, whose size says nothing about its cost.
const MEDIA_TOKENS: u64 = 2000;
/// The estimate for the memory note, which is added after the reservation.
const NOTE_TOKENS: u64 = 1500;

/// What a model call or a child asks of the budget.
#[derive(Clone, Copy)]
pub struct BudgetClaim {
    /// Its fair share of the run's tokens, or `None` if the run has no budget.
    pub share: Option<u64>,
    /// It can start later, when others have given back what they did not use.
    pub can_wait: bool,
    /// A timeout would be followed by another attempt, which needs tokens too.
    pub will_retry: bool,
}

/// Why a model call or a child did not start.
pub enum StartError {
    /// Other slots have reserved the tokens that it needs.
    TokensHeld,
    Failed(RunError),
}

impl From<RunError> for StartError {
    fn from(error: RunError) -> Self {
        Self::Failed(error)
    }
}

impl StartError {
    /// Returns the error for a claim that cannot wait.
    pub fn into_error(self) -> RunError {
        match self {
            Self::TokensHeld => {
                RunError::new(RunErrorKind::BudgetSpent, "others hold the rest of the token budget")
            }
            Self::Failed(error) => error,
        }
    }
}

impl Turn<'_> {
    /// Reserves the most that the call can use, and sets its output limit to match.
    pub fn reserve_for_call(
        &mut self,
        slot: &Slot,
        call: &mut ModelCall,
        claim: BudgetClaim,
    ) -> Result<(), StartError> {
        let Some((left, share)) = self.state.tokens_left().zip(claim.share) else { return Ok(()) };
        let left = left.saturating_sub(self.state.unsettled_tokens(None));
        let input = input_tokens(call, &self.state.spec.budget);
        let reserved = self.state.record(slot).reserved;
        // A call that a restart interrupted still has its reservation.
        if self.state.slots.is_calling(slot) && reserved > input {
            call.max_output_tokens = Some(reserved - input);
            return Ok(());
        }
        let wanted = OutputRange::wanted(call.max_output_tokens, share, input, claim.will_retry);
        let held = self.state.tokens_held_by_others(slot);
        let room = left.saturating_sub(held).saturating_sub(input);
        if room < wanted.least && held > 0 && claim.can_wait {
            return Err(StartError::TokensHeld);
        }
        let room = if room < MIN_SHARED_OUTPUT_TOKENS {
            room.max(room_beyond_share(self.state, input))
        } else {
            room
        };
        if room < MIN_OUTPUT_TOKENS.min(wanted.most) {
            return Err(spent(self.state, input).into());
        }
        let output = wanted.most.min(room);
        call.max_output_tokens = Some(output);
        self.emit(Event::Reserved { slot: slot.clone(), tokens: input + output });
        Ok(())
    }

    /// Reserves a child's tokens, and returns its budget. `own_limit` is the limit that its flow or agent sets.
    pub fn reserve_for_child(
        &mut self,
        slot: &Slot,
        own_limit: Option<u64>,
        claim: BudgetClaim,
    ) -> Result<RunBudget, StartError> {
        let parent = self.state.spec.budget.clone();
        let has_inner_limit = parent.has_inner_limit || own_limit.is_some();
        let Some((left, share)) = self.state.tokens_left().zip(claim.share) else {
            return Ok(RunBudget { tokens: own_limit, ceiling: None, has_inner_limit, ..parent });
        };
        let left = left.saturating_sub(self.state.unsettled_tokens(Some(slot)));
        let (record, held) = (self.state.record(slot), self.state.tokens_held_by_others(slot));
        let (free, may_wait) = (left.saturating_sub(held), held > 0 && claim.can_wait);
        let tokens = if record.child.is_some() {
            // The child already exists, and keeps the budget that it was started with.
            let is_short = self.state.activity(slot).is_none() && record.unused() > free;
            match (is_short && parent.has_inner_limit, may_wait) {
                (true, true) => return Err(StartError::TokensHeld),
                (true, false) => return Err(spent(self.state, record.unused()).into()),
                (false, _) => record.reserved,
            }
        } else {
            let wanted = share.min(own_limit.unwrap_or(u64::MAX));
            if free < wanted.div_ceil(2) && may_wait {
                return Err(StartError::TokensHeld);
            }
            self.emit(Event::Reserved { slot: slot.clone(), tokens: wanted.min(free) });
            wanted.min(free)
        };
        let reach = parent.ceiling.or(parent.tokens).filter(|_| !parent.has_inner_limit);
        let ceiling =
            reach.map(|reach| reach.saturating_sub(self.state.charged()).min(own_limit.unwrap_or(u64::MAX)));
        Ok(RunBudget { tokens: Some(tokens), ceiling, has_inner_limit, ..parent })
    }

    /// Charges the model call in flight at `slot` all that it could have used, since the provider may bill that.
    pub fn charge_unanswered(&mut self, slot: &Slot) {
        let tokens = self.state.record(slot).reserved;
        if tokens > 0 && self.state.slots.is_calling(slot) {
            self.emit(Event::Unanswered { slot: slot.clone(), tokens });
        }
    }
}

/// The range of output limits that a call accepts.
struct OutputRange {
    least: u64,
    most: u64,
}

impl OutputRange {
    fn wanted(max_tokens: Option<u64>, share: u64, input: u64, will_retry: bool) -> Self {
        if let Some(most) = max_tokens {
            return Self { least: most.min(TYPICAL_OUTPUT_TOKENS), most };
        }
        let most = match share.saturating_sub(input) {
            room if room < MIN_SHARED_OUTPUT_TOKENS => OVERDRAFT_OUTPUT_TOKENS,
            room if will_retry => (room / 2).max(room.min(TYPICAL_OUTPUT_TOKENS)),
            room => room,
        };
        Self { least: (most / 2).min(TYPICAL_OUTPUT_TOKENS), most: most.min(MAX_OUTPUT_TOKENS) }
    }
}

/// Returns the output limit for a call that does not fit in the run's own tokens. This relies on the gateway to enforce
/// the task's limit, so it is 0 once any call has gone unanswered.
fn room_beyond_share(state: &RunState, input: u64) -> u64 {
    let left = state.tokens_left().unwrap_or_default();
    match state.spec.budget.ceiling {
        _ if left == 0 || state.spending().1 > 0 => 0,
        Some(ceiling) => {
            ceiling.saturating_sub(state.charged()).saturating_sub(input).min(TYPICAL_OUTPUT_TOKENS)
        }
        None if state.spec.parent.is_some() => 0,
        None if input > LONG_INPUT_TOKENS => OVERDRAFT_OUTPUT_TOKENS,
        // The gateway's exact count may be as little as half of the estimate.
        None => left.saturating_sub(input / 2).min(OVERDRAFT_OUTPUT_TOKENS),
    }
}

fn spent(state: &RunState, needed: u64) -> RunError {
    let mut cause = "the run's token budget is spent".to_owned();
    if let Some(left @ 1..) = state.tokens_left() {
        cause += &format!(": {left} tokens are left, and this needs more than {needed}");
    }
    if let (_, unanswered @ 1..) = state.spending() {
        cause += &format!("; calls that timed out or were cut short count as {unanswered} tokens");
    }
    RunError::new(RunErrorKind::BudgetSpent, cause)
}

/// Overestimates: JSON has more tokens than its text, and the gateway reserves a quarter more when it estimates.
fn input_tokens(call: &ModelCall, budget: &RunBudget) -> u64 {
    let count = |json: &Value| Encoding::O200k.count(&json.to_string()).0;
    let count_part = |part: &Value| if part["text"].is_string() { count(part) } else { MEDIA_TOKENS };
    let count_message = |message: &Value| match message["content"].as_array() {
        Some(parts) => parts.iter().map(count_part).sum::<u64>() + count(&message["tool_calls"]),
        None => count(message),
    };
    let counted: u64 = call.messages.iter().chain(&call.tools).map(|part| count_message(part)).sum();
    // The gateway counts the note itself against the task's limit.
    let note = if call.note.is_some() && budget.has_inner_limit { NOTE_TOKENS } else { 0 };
    (counted + 3) * 5 / 4 + note
}

#[cfg(test)]
mod tests;
