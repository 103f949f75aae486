//! Limits and budgets within one process. It is handed the time and does no I/O.
//!
//! Invariant: a call is admitted only if, in every budget over it, spent + held + its worst case fits.
//! A key is locked before its team.

use jiff::Timestamp;
use orkas_gateway_core::budget::{Amount, Team};
use orkas_gateway_core::error::GatewayError;

use super::account::{Account, Spend, TaskAccount};
use super::tasks::Tasks;
use crate::quota::alert::BudgetLevel;
use crate::quota::allowance::{Allowance, Grant};
use crate::quota::claim::{BudgetScope, Claim, TaskDigest};
use crate::quota::clock::Now;
use crate::quota::rate::{Rates, tokens_to_take};
use crate::quota::shards::Shards;
use crate::usage::Totals;

/// A row of the ledger as it is saved and loaded. The string names its key or team.
pub enum LedgerRow {
    Spend(BudgetScope, String, Spend),
    Task(String, TaskDigest, Option<TaskAccount>),
}

#[derive(Default)]
struct KeyRecord {
    rates: Rates,
    account: Account,
    tasks: Tasks,
}

#[derive(Default)]
pub struct Ledger {
    keys: Shards<KeyRecord>,
    teams: Shards<Account>,
}

impl Ledger {
    /// For a call under a budget, `record` runs before anything is taken. It returns the call's id, or refuses it.
    pub fn reserve(
        &self,
        claim: &Claim,
        now: Now,
        record: impl FnOnce(Allowance) -> Result<u64, GatewayError>,
    ) -> Result<Grant, GatewayError> {
        self.decide(claim, now, Some(record))
    }

    /// Decides as [`Self::reserve`] does, and takes nothing.
    pub fn check(&self, claim: &Claim, now: Now) -> Result<(), GatewayError> {
        self.decide(claim, now, None::<fn(_) -> _>).map(drop)
    }

    fn decide(
        &self,
        claim: &Claim,
        now: Now,
        record_call: Option<impl FnOnce(Allowance) -> Result<u64, GatewayError>>,
    ) -> Result<Grant, GatewayError> {
        let (key, rate_taken) = (&claim.caller.key, tokens_to_take(claim)?);
        self.with_accounts(claim, |record, mut team| {
            let mut task = claim.task_digest().map(|digest| record.tasks.touch(digest, now.wall));
            if let Some((account, task)) = task.as_mut().zip(claim.task.as_ref()) {
                account.lower_limits(task.budget);
            }
            let mut rooms = Vec::with_capacity(4);
            rooms.extend(record.account.rooms(BudgetScope::Key, &key.budget, now.wall));
            if let Some((team, account)) = &mut team {
                rooms.extend(account.rooms(BudgetScope::Team, &team.budget, now.wall));
            }
            if let Some(task) = &task {
                rooms.extend(task.rooms(claim.key_task_caps()));
            }
            let allowance = claim.allowance(rooms.into_iter())?;
            record.rates.check(key, rate_taken, claim.is_retry, now.monotonic)?;
            let mut grant = Grant { allowance, rate_taken, at: now.wall.as_second(), lease: None };
            let Some(record_call) = record_call else { return Ok(grant) };
            if allowance.output_cap.is_some() {
                grant.lease = Some(record_call(allowance)?);
            }

            record.rates.take(key, rate_taken, claim.is_retry, now.monotonic);
            let others = [team.map(|(_, account)| &mut account.holds), task.map(|task| &mut task.holds)];
            for holds in others.into_iter().flatten().chain([&mut record.account.holds]) {
                holds.add(allowance.held);
            }
            Ok(grant)
        })
    }

    pub fn settle(&self, claim: &Claim, grant: Grant, totals: Totals, now: Now) -> Vec<BudgetLevel> {
        let used = Amount::from(totals);
        let (key, held, mut levels) = (&claim.caller.key, grant.allowance.held, Vec::new());
        self.with_accounts(claim, |record, team| {
            record.rates.release(&key.limits, grant.rate_taken, totals.usage.total(), now.monotonic);
            let of_team = team.map(|(team, account)| (BudgetScope::Team, &team.budget, account));
            for (scope, budgets, account) in
                of_team.into_iter().chain([(BudgetScope::Key, &key.budget, &mut record.account)])
            {
                account.holds.release(held);
                account.add_spend(used, now.wall);
                levels.extend(account.levels(scope, budgets));
            }
            if let Some(task) = claim.task_digest().map(|digest| record.tasks.touch(digest, now.wall)) {
                task.holds.release(held);
                task.spent += used;
            }
        });
        levels
    }

    /// Charges calls that reserved nothing.
    pub fn add_spend(&self, key: &str, used: Amount, now: Timestamp) {
        self.keys.with(key, |key| key.account.add_spend(used, now));
    }

    /// Charges a call of an earlier process, which holds nothing here.
    pub fn charge(&self, claim: &Claim, used: Amount, at: Timestamp) {
        self.with_accounts(claim, |record, team| {
            for account in team.map(|(_, account)| account).into_iter().chain([&mut record.account]) {
                account.add_spend(used, at);
            }
            if let Some((digest, task)) = claim.task_digest().zip(claim.task.as_ref()) {
                let account = record.tasks.touch(digest, at);
                account.lower_limits(task.budget);
                account.spent += used;
            }
        });
    }

    /// Takes back what [`Self::charge`] charged for the same time.
    pub fn refund(&self, claim: &Claim, amount: Amount, at: Timestamp) {
        self.with_accounts(claim, |record, team| {
            for account in team.map(|(_, account)| account).into_iter().chain([&mut record.account]) {
                account.refund(amount, at);
            }
            if let Some(task) = claim.task_digest().map(|digest| record.tasks.touch(digest, at)) {
                task.spent = task.spent - amount;
            }
        });
    }

    /// Returns the rows that have changed since the last call.
    pub fn take_unsaved(&self) -> Vec<LedgerRow> {
        let spend = |scope, name: &str, account: &mut Account| {
            std::mem::take(&mut account.is_unsaved)
                .then(|| LedgerRow::Spend(scope, name.to_owned(), account.spend))
        };
        let mut records = Vec::new();
        self.keys.for_each(|name, key| {
            records.extend(spend(BudgetScope::Key, name, &mut key.account));
            records.extend(
                key.tasks.take_unsaved().map(|(id, task)| LedgerRow::Task(name.to_owned(), id, task)),
            );
        });
        self.teams.for_each(|name, team| records.extend(spend(BudgetScope::Team, name, team)));
        records
    }

    pub fn restore(&self, record: LedgerRow) {
        match record {
            LedgerRow::Spend(BudgetScope::Team, name, spend) => {
                self.teams.with(&name, |team| team.spend = spend)
            }
            LedgerRow::Spend(_, name, spend) => self.keys.with(&name, |key| key.account.spend = spend),
            LedgerRow::Task(key, digest, task) => {
                self.keys.with(&key, |key| key.tasks.restore(digest, task.unwrap_or_default()));
            }
        }
    }

    pub fn forget_excess_tasks(&self) {
        self.keys.for_each(|_, key| key.tasks.forget_excess());
    }

    pub fn forget_expired_tasks(&self, now: Timestamp) {
        self.keys.for_each(|_, key| key.tasks.forget_expired(now));
    }

    fn with_accounts<R>(
        &self,
        claim: &Claim,
        work: impl FnOnce(&mut KeyRecord, Option<(&Team, &mut Account)>) -> R,
    ) -> R {
        self.keys.with(&claim.caller.key.name, |key| match &claim.team {
            Some(team) => self.teams.with(&team.name, |account| work(key, Some((team, account)))),
            None => work(key, None),
        })
    }
}
