//! The arithmetic that decides whether a call's budgets have room. `fleet/reserve.lua` decides the same way.

use std::time::Duration;

use orkas_gateway_core::budget::{Amount, MAX_COUNT, MAX_UNCONFIRMED_OUTPUT, Unit};
use orkas_gateway_core::budget::{Cap, Period};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_shared::tokens::Tokens;

use super::claim::{BudgetScope, Claim};

/// If other calls' holds would push an output limit below this, the call is told to retry instead.
pub const MIN_CONTENDED_OUTPUT_TOKENS: Tokens = Tokens(4096);
/// A limit up to this is granted whole if it fits. A call that runs alone gets at least this much of a larger one.
pub const MAX_UNSHARED_OUTPUT_TOKENS: Tokens = Tokens(16_384);
/// A call that runs alone gets a larger limit whole if this much is then left for others.
pub const SPARE_OUTPUT_TOKENS: Tokens = Tokens(32_768);
/// Otherwise it gets a quarter of what is free.
pub const OUTPUT_SHARE_DIVISOR: u64 = 4;
/// Calls also hold in a unit that has no budget, in case one is added. This bound keeps those sums from overflowing.
pub const MAX_UNBUDGETED_HOLD: u64 = 1 << 36;
/// This is a guess, because nobody knows when the calls in flight will end.
pub const CONTENDED_RETRY_AFTER: Duration = Duration::from_secs(1);
/// A call with unforeseen input may have to wait for a whole other call, and Codex tries only five times.
const UNFORESEEN_RETRY_AFTER: Duration = Duration::from_secs(10);

/// One budget's limit, and how much of it is spent and held.
#[derive(Clone, Copy, Debug)]
pub struct BudgetState {
    pub scope: BudgetScope,
    pub unit: Unit,
    pub per: Period,
    pub limit: u64,
    pub spent: u64,
    pub held: u64,
}

/// What a call's budgets allow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// The output limit of each answer, or `None` if no budget covers the call.
    pub output_cap: Option<Tokens>,
    pub held: Amount,
}

/// What was reserved for an admitted call.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub allowance: Allowance,
    pub rate_taken: Tokens,
    /// When the call was admitted, in Unix seconds.
    pub at: i64,
    /// The number of the call's lease in Redis, or of its entry in the journal.
    pub lease: Option<u64>,
}

impl Claim {
    /// Returns what the call is charged if the gateway dies while it runs: its hold, with the output bounded.
    pub fn unconfirmed_amount(&self, allowance: Allowance) -> Amount {
        let output = allowance.output_cap.unwrap_or(self.max_output());
        allowance.held - self.step * output.0.saturating_sub(MAX_UNCONFIRMED_OUTPUT.0)
    }

    /// Returns the call's budgets as if nothing were spent or held.
    pub fn unspent_rooms(&self) -> impl Iterator<Item = BudgetState> {
        let of_task = self.task.iter().flat_map(|task| task.budget.caps());
        let of_task = of_task.chain(self.key_task_caps()).map(|cap| (BudgetScope::Task, cap));
        self.caps().chain(of_task).map(|(scope, Cap { unit, per, limit, .. })| BudgetState {
            scope,
            unit,
            per,
            limit,
            spent: 0,
            held: 0,
        })
    }

    /// An exhausted budget is reported before one that is only held by other calls.
    pub fn allowance(&self, rooms: impl Iterator<Item = BudgetState>) -> Result<Allowance, GatewayError> {
        let (mut output_cap, mut contended, mut bounded) = (None::<Tokens>, None, [false; 2]);
        for room in rooms {
            bounded[room.unit as usize] = true;
            match self.output_within(room) {
                Ok(each) => output_cap = Some(output_cap.map_or(each, |cap| cap.min(each))),
                Err(error) if error.retry_after.is_some() => contended = contended.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        let worst = self.worst_case(output_cap.unwrap_or(self.max_output())) + self.possible;
        let held = Amount::from_fn(|unit| {
            worst[unit].min(if bounded[unit as usize] { MAX_COUNT } else { MAX_UNBUDGETED_HOLD })
        });
        contended.map_or(Ok(Allowance { output_cap, held }), Err)
    }

    /// Returns the output limit that `room` allows.
    fn output_within(&self, room: BudgetState) -> Result<Tokens, GatewayError> {
        let (unit, min_output) = (room.unit, self.min_output());
        if let Some(unpriced) = self.unpriced.as_ref().filter(|it| it.rules_out(unit)) {
            return Err(unpriced.error(&self.budget_name(room.scope, room.per)));
        }
        let (left, needed) = (room.limit.saturating_sub(room.spent), self.worst_case(min_output)[unit]);
        if left < needed {
            let [left, limit, needed] = [left, room.limit, needed].map(|count| unit.show(count));
            let budget = self.budget_name(room.scope, room.per);
            let message = format!("{budget} has {left} of {limit} left, and this call may need {needed}");
            return Err(ErrorKind::BudgetSpent.error(message));
        }
        let output_for =
            |count: u64| (count - self.base[unit]).checked_div(self.step[unit]).map_or(Tokens::MAX, Tokens);
        let min_useful_output =
            output_for(left).min(self.max_output()).min(MIN_CONTENDED_OUTPUT_TOKENS).max(min_output);
        let (free, is_alone) = (left.saturating_sub(room.held), room.held == 0);
        let has_room = free >= (self.worst_case(min_useful_output) + self.possible)[unit];
        if !has_room && !is_alone {
            let (held, left, budget) =
                (unit.show(room.held), unit.show(left), self.budget_name(room.scope, room.per));
            let message = format!("calls in flight hold {held} of the {left} left in {budget}");
            let wait = if self.possible == Amount::default() {
                CONTENDED_RETRY_AFTER
            } else {
                UNFORESEEN_RETRY_AFTER
            };
            return Err(ErrorKind::RateLimited.error(message).retry_after(wait));
        }
        let affordable = output_for(if has_room { free - self.possible[unit] } else { free });
        Ok(self.fair_output(affordable, is_alone).max(min_useful_output))
    }

    /// Most calls write a small part of a large limit, so one call does not hold all that is `affordable`.
    fn fair_output(&self, affordable: Tokens, is_alone: bool) -> Tokens {
        let max = self.max_output();
        if max <= MAX_UNSHARED_OUTPUT_TOKENS || (is_alone && affordable >= max + SPARE_OUTPUT_TOKENS) {
            return max.min(affordable);
        }
        let floor = if is_alone { MAX_UNSHARED_OUTPUT_TOKENS } else { Tokens::ZERO };
        (affordable / OUTPUT_SHARE_DIVISOR).max(floor).min(affordable).min(max)
    }
}
