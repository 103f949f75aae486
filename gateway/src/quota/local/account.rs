//! What a key, a team or a task has spent and holds.

use jiff::Timestamp;
use orkas_gateway_core::budget::{Amount, Unit};
use orkas_gateway_core::budget::{Budget, Budgets, Cap, Period};
use serde::{Deserialize, Serialize};

use crate::quota::alert::BudgetLevel;
use crate::quota::allowance::BudgetState;
use crate::quota::claim::{BudgetScope, TASK_LIFETIME};

/// For each kind of period, the latest one and the spend in it. All are kept whichever budgets there
/// are, so that a budget added later knows what its period has already cost.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spend([(i64, Amount); 4]);

impl Spend {
    /// A clock that steps back never reopens an earlier period.
    fn roll(&mut self, now: Timestamp) {
        if self.0[Period::Hour as usize].0 >= Period::Hour.containing(now) {
            return;
        }
        for (window, current) in self.0.iter_mut().zip(Period::ALL.map(|per| per.containing(now))) {
            if window.0 < current {
                *window = (current, Amount::default());
            }
        }
    }

    fn during(&self, per: Period) -> Amount {
        self.0[per as usize].1
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Holds {
    calls: u32,
    amount: Amount,
}

impl Holds {
    pub fn add(&mut self, amount: Amount) {
        *self = Self { calls: self.calls + 1, amount: self.amount + amount };
    }

    pub fn release(&mut self, amount: Amount) {
        *self = Self { calls: self.calls - 1, amount: self.amount - amount };
    }

    pub fn is_empty(&self) -> bool {
        self.calls == 0
    }
}

/// The account of a key or a team.
#[derive(Default)]
pub struct Account {
    pub spend: Spend,
    pub holds: Holds,
    pub is_unsaved: bool,
}

impl Account {
    pub fn rooms(
        &mut self,
        scope: BudgetScope,
        budgets: &Budgets,
        now: Timestamp,
    ) -> impl Iterator<Item = BudgetState> {
        self.spend.roll(now);
        budgets.caps().map(move |cap| BudgetState {
            scope,
            unit: cap.unit,
            per: cap.per,
            limit: cap.limit,
            spent: self.spend.during(cap.per)[cap.unit],
            held: self.holds.amount[cap.unit],
        })
    }

    pub fn add_spend(&mut self, used: Amount, now: Timestamp) {
        self.spend.roll(now);
        self.spend.0.iter_mut().for_each(|(_, spent)| *spent += used);
        self.is_unsaved = true;
    }

    /// Periods that began after `charged_at` keep their spend.
    pub fn refund(&mut self, amount: Amount, charged_at: Timestamp) {
        for ((period, spent), per) in self.spend.0.iter_mut().zip(Period::ALL) {
            if *period == per.containing(charged_at) {
                *spent = *spent - amount;
            }
        }
        self.is_unsaved = true;
    }

    pub fn levels(&self, scope: BudgetScope, budgets: &Budgets) -> impl Iterator<Item = BudgetLevel> {
        budgets.caps().map(move |cap| BudgetLevel { scope, cap, spent: self.spend.during(cap.per)[cap.unit] })
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TaskAccount {
    limits: [Option<u64>; 2],
    pub spent: Amount,
    /// In Unix seconds.
    pub last_seen: i64,
    #[serde(skip)]
    pub holds: Holds,
}

impl TaskAccount {
    pub fn lower_limits(&mut self, budget: Budget) {
        for cap in budget.caps() {
            let limit = &mut self.limits[cap.unit as usize];
            *limit = Some(limit.map_or(cap.limit, |limit| limit.min(cap.limit)));
        }
    }

    pub fn rooms(&self, of_key: impl Iterator<Item = Cap>) -> impl Iterator<Item = BudgetState> {
        let own = Unit::ALL.into_iter().zip(self.limits).filter_map(|(unit, limit)| Some((unit, limit?)));
        of_key.map(|cap| (cap.unit, cap.limit)).chain(own).map(|(unit, limit)| {
            let (spent, held) = (self.spent[unit], self.holds.amount[unit]);
            BudgetState { scope: BudgetScope::Task, unit, per: Period::Total, limit, spent, held }
        })
    }

    pub fn has_budget(&self) -> bool {
        self.limits != [None; 2]
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.holds.is_empty() && now.as_second() - self.last_seen > TASK_LIFETIME.as_secs().cast_signed()
    }
}
