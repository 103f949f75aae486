//! The arithmetic that decides whether a call's budgets have room. `fleet/reserve.lua` decides the same way.

use std::time::Duration;

use orkas_shared::tokens::Tokens;

use super::claim::{Claim, Scope};
use orkas_gateway_core::budget::{Amount, MAX_COUNT, Unit};
use orkas_gateway_core::budget::{Cap, Period};
use orkas_gateway_core::catalogue::ServiceTier;
use orkas_gateway_core::error::{ErrorKind, GatewayError};

/// An answer is not cut below this only because other calls hold the rest; it waits for them.
pub const SHORTEST_CROWDED_ANSWER: Tokens = Tokens(4096);
/// Calls hold even in a unit that has no budget, in case one is set while they run. This keeps sums exact.
pub const LARGEST_FREE_HOLD: u64 = 1 << 36;
/// When calls in flight will end is unknown.
pub const WAIT_FOR_OTHERS: Duration = Duration::from_secs(1);

/// One budget as it stands.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub scope: Scope,
    pub unit: Unit,
    pub per: Period,
    pub limit: u64,
    pub spent: u64,
    pub held: u64,
}

/// What a call's budgets allow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// The most that each answer may hold, if a budget covers the call.
    pub output_cap: Option<Tokens>,
    pub held: Amount,
}

/// What was reserved for an admitted call.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub allowance: Allowance,
    pub rate_taken: Tokens,
    /// If Redis holds it.
    pub lease: Option<u64>,
}

impl Claim {
    /// Its budgets as they would stand if nothing had been spent.
    pub fn untouched_rooms(&self) -> impl Iterator<Item = Room> {
        let of_task = self.task.iter().flat_map(|task| task.budget.caps()).map(|cap| (Scope::Task, cap));
        self.caps().chain(of_task).map(|(scope, Cap { unit, per, limit, .. })| Room {
            scope,
            unit,
            per,
            limit,
            spent: 0,
            held: 0,
        })
    }

    /// A refusal that no wait would mend goes before one that a wait might.
    pub fn allowance(&self, rooms: impl Iterator<Item = Room>) -> Result<Allowance, GatewayError> {
        let (mut output_cap, mut crowded, mut bounded) = (None::<Tokens>, None, [false; 2]);
        for room in rooms {
            bounded[room.unit as usize] = true;
            match self.answer_within(room) {
                Ok(each) => output_cap = Some(output_cap.map_or(each, |cap| cap.min(each))),
                Err(refusal) if refusal.retry_after.is_some() => crowded = crowded.or(Some(refusal)),
                Err(refusal) => return Err(refusal),
            }
        }
        let worst = self.worst_case(output_cap.unwrap_or(self.largest_answer()));
        let held = Amount::from_fn(|unit| {
            worst[unit].min(if bounded[unit as usize] { MAX_COUNT } else { LARGEST_FREE_HOLD })
        });
        crowded.map_or(Ok(Allowance { output_cap, held }), Err)
    }

    /// How long each answer may be within `room`.
    fn answer_within(&self, room: Room) -> Result<Tokens, GatewayError> {
        let (unit, shortest) = (room.unit, self.shortest_answer());
        if let Some((target, tier)) = self.unpriced.as_ref().filter(|_| unit == Unit::Usd) {
            let (word, rates) = (tier.word(), "{ input: 1.25, output: 10 }");
            let (price, facts) = match tier {
                ServiceTier::Standard => ("price".to_owned(), format!("price: {rates}")),
                _ => (format!("{word} price"), format!("service_tiers: {{ {word}: {rates} }}")),
            };
            return Err(ErrorKind::Unpriced.error(format!(
                "{} is in usd, and {target:?} has no {price}; add one to the gateway's configuration, in usd \
                 for a million tokens: models: {{ {target:?}: {{ {facts} }} }}",
                self.name_of(room.scope, room.per)
            )));
        }
        let (left, needed) = (room.limit.saturating_sub(room.spent), self.worst_case(shortest)[unit]);
        if left < needed {
            let [left, limit, needed] = [left, room.limit, needed].map(|count| unit.show(count));
            let budget = self.name_of(room.scope, room.per);
            let message = format!("{budget} has {left} of {limit} left, and this call may need {needed}");
            return Err(ErrorKind::BudgetSpent.error(message));
        }
        let share = |count: u64| {
            let each = (count - self.base[unit]).checked_div(self.step[unit]);
            each.map_or(Tokens::MAX, Tokens).min(self.largest_answer())
        };
        let worth_having = share(left).min(SHORTEST_CROWDED_ANSWER).max(shortest);
        let free = left.saturating_sub(room.held);
        if free < self.worst_case(worth_having)[unit] {
            let (held, left, budget) =
                (unit.show(room.held), unit.show(left), self.name_of(room.scope, room.per));
            let message = format!("calls in flight hold {held} of the {left} left in {budget}");
            return Err(ErrorKind::RateLimited.error(message).retry_after(WAIT_FOR_OTHERS));
        }
        Ok(share(free))
    }
}
