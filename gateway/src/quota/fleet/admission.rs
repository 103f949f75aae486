//! Runs `reserve.lua` for a call, and turns its reply into an allowance or an error.

use std::sync::LazyLock;
use std::time::Duration;

use orkas_gateway_core::budget::{Amount, MAX_COUNT, MAX_UNCONFIRMED_OUTPUT, Period, Unit};
use orkas_gateway_core::error::GatewayError;
use orkas_shared::tokens::Tokens;
use redis::Script;
use serde::Serialize;

use super::Fleet;
use super::restore::restoring;
use super::script::{self, AccountNames, LeaseId, UnconfirmedCharge, unreadable};
use crate::quota::allowance::{
    Allowance, BudgetState, MAX_UNBUDGETED_HOLD, MAX_UNSHARED_OUTPUT_TOKENS, MIN_CONTENDED_OUTPUT_TOKENS,
    OUTPUT_SHARE_DIVISOR, SPARE_OUTPUT_TOKENS,
};
use crate::quota::claim::{BudgetScope, Claim};
use crate::quota::rate::Limit;
use crate::state::StateError;

static RESERVE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("common.lua"), include_str!("reserve.lua"))));

const GRANTED: u64 = 0;
const NO_ROOM: u64 = 1;
const LIMITED: u64 = 2;

#[derive(Serialize)]
struct ReserveArgs<'a> {
    /// A dry run has no lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    lease: Option<LeaseId>,
    owners: &'a AccountNames,
    base: Amount,
    step: Amount,
    possible: Amount,
    /// The smallest output limit, the largest, and the smallest while other calls hold the budget.
    answers: [Tokens; 3],
    /// The three figures of `Claim::fair_output`.
    sharing: (Tokens, Tokens, u64),
    caps: Vec<[u64; 5]>,
    /// -1 where the call sets none.
    task_limits: [i64; 2],
    /// For each unit, whether no budget in it can cover the call.
    unpriced: [bool; 2],
    max_unbudgeted_hold: u64,
    concurrent: u32,
    rates: [u64; 2],
    tokens: u64,
    requests: u64,
    /// The script fills in its amount.
    #[serde(skip_serializing_if = "Option::is_none")]
    unconfirmed: Option<&'a UnconfirmedCharge>,
    max_unconfirmed_output: Tokens,
}

pub struct Admission {
    pub allowance: Result<Allowance, GatewayError>,
    pub task_has_budget: bool,
}

impl Fleet {
    pub(super) async fn admit(
        &self,
        claim: &Claim,
        owners: &AccountNames,
        lease: Option<(LeaseId, &UnconfirmedCharge)>,
        rate_taken: Tokens,
    ) -> Result<Admission, StateError> {
        let (limits, mut task_limits) = (&claim.caller.key.limits, [-1; 2]);
        for cap in claim.task.iter().flat_map(|task| task.budget.caps()) {
            task_limits[cap.unit as usize] = cap.limit.cast_signed();
        }
        let mut caps = script::caps(claim);
        caps.extend(claim.key_task_caps().map(|cap| script::cap(BudgetScope::Task, cap)));
        let request = script::json(&ReserveArgs {
            lease: lease.map(|(lease, _)| lease),
            unconfirmed: lease.map(|(_, unconfirmed)| unconfirmed),
            max_unconfirmed_output: MAX_UNCONFIRMED_OUTPUT,
            owners,
            base: claim.base,
            step: claim.step,
            possible: claim.possible,
            answers: [claim.min_output(), claim.max_output(), MIN_CONTENDED_OUTPUT_TOKENS],
            sharing: (MAX_UNSHARED_OUTPUT_TOKENS, SPARE_OUTPUT_TOKENS, OUTPUT_SHARE_DIVISOR),
            caps,
            task_limits,
            unpriced: Unit::ALL.map(|unit| claim.unpriced.as_ref().is_some_and(|it| it.rules_out(unit))),
            max_unbudgeted_hold: MAX_UNBUDGETED_HOLD,
            concurrent: limits.concurrent.filter(|_| !claim.is_retry).map_or(0, Into::into),
            rates: script::rates(limits),
            tokens: rate_taken.0.min(MAX_COUNT),
            requests: u64::from(!claim.is_retry),
        });
        let Some(reply): Option<Vec<u64>> = self.run(&RESERVE, &request).await? else {
            self.sync_needed.notify_one();
            return Err(restoring());
        };
        read(claim, &reply).ok_or_else(unreadable)
    }
}

fn read(claim: &Claim, reply: &[u64]) -> Option<Admission> {
    fn pick<T: Copy>(all: &[T], place: u64) -> Option<T> {
        all.get(usize::try_from(place.checked_sub(1)?).ok()?).copied()
    }
    let (task_has_budget, reply) = reply.split_first()?;
    let allowance = match *reply {
        [GRANTED, budgets, each, tokens, cost] => Ok(Allowance {
            output_cap: (budgets > 0).then_some(Tokens(each)),
            held: Amount::from_fn(|unit| [tokens, cost][unit as usize]),
        }),
        [NO_ROOM, scope, unit, per, limit, spent, held] => {
            let (scope, unit, per) =
                (pick(&BudgetScope::ALL, scope)?, pick(&Unit::ALL, unit)?, pick(&Period::ALL, per)?);
            Err(claim.allowance([BudgetState { scope, unit, per, limit, spent, held }].into_iter()).err()?)
        }
        [LIMITED, limit, wait] => {
            Err(pick(&Limit::ALL, limit)?.reached(&claim.caller.key, Duration::from_micros(wait)))
        }
        _ => return None,
    };
    Some(Admission { allowance, task_has_budget: *task_has_budget == 1 })
}
