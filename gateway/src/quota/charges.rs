//! Usage that is not stored yet, summed by caller, task, model and day.
//! Each thread has a table of its own, so settling never waits for another call.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use jiff::civil::Date;
use orkas_gateway_core::budget::Amount;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::claim::Claim;
use crate::usage::Totals;

/// This is reached only in an outage. Further charges keep their key and team, and lose their task and model.
const MAX_CHARGES: usize = 50_000;

#[derive(Clone, Copy)]
pub struct CallUsage<'a> {
    pub model: &'a str,
    pub totals: Totals,
}

/// The summed usage of some calls. `T` holds whatever else the store needs to know about them.
#[derive(Clone)]
pub struct UsageCharge<T> {
    /// One of the calls, which says whose they all are.
    pub claim: Claim,
    pub day: Date,
    pub model: String,
    pub totals: Totals,
    pub extra: T,
}

#[derive(Default)]
pub struct Charges<T: Send> {
    tables: ThreadLocal<Mutex<HashTable<UsageCharge<T>>>>,
    hasher: foldhash::fast::RandomState,
}

#[derive(Hash, PartialEq)]
struct ChargeKey<'a> {
    /// The key's address, which cannot be reused while the charge holds the claim. A reload starts a new charge.
    key: usize,
    team: Option<usize>,
    task: Option<(u64, &'a str)>,
    model: &'a str,
    day: Date,
}

impl<'a> ChargeKey<'a> {
    fn of(claim: &'a Claim, model: &'a str, day: Date) -> Self {
        Self {
            key: Arc::as_ptr(&claim.caller.key).addr(),
            team: claim.team.as_ref().map(|team| Arc::as_ptr(team).addr()),
            task: claim.task.as_ref().map(|task| (claim.caller.guest, task.id.as_str())),
            model,
            day,
        }
    }
}

impl<T> UsageCharge<T> {
    fn line(&self) -> ChargeKey<'_> {
        ChargeKey::of(&self.claim, &self.model, self.day)
    }
}

/// Budgets are charged both the reported and the unconfirmed usage.
impl From<Totals> for Amount {
    fn from(totals: Totals) -> Self {
        Self::new(totals.usage.total(), totals.cost)
            + Self::new(totals.unconfirmed_tokens, totals.unconfirmed_cost)
    }
}

impl<T: Send + Default> Charges<T> {
    pub fn add(&self, claim: &Claim, usage: CallUsage<'_>, day: Date, update_extra: impl FnOnce(&mut T)) {
        let mut table = self.tables.get_or_default().lock();
        let mut line = ChargeKey::of(claim, usage.model, day);
        if table.len() >= MAX_CHARGES
            && table.find(self.hasher.hash_one(&line), |c| c.line() == line).is_none()
        {
            (line.task, line.model) = (None, "");
        }
        let rehash = |charge: &UsageCharge<T>| self.hasher.hash_one(charge.line());
        let entry = table.entry(self.hasher.hash_one(&line), |charge| charge.line() == line, rehash);
        let entry = entry.or_insert_with(|| {
            let mut claim = claim.clone();
            claim.task.take_if(|_| line.task.is_none());
            UsageCharge {
                claim,
                day,
                model: line.model.to_owned(),
                totals: Totals::default(),
                extra: T::default(),
            }
        });
        let charge = entry.into_mut();
        charge.totals += usage.totals;
        update_extra(&mut charge.extra);
    }

    pub fn take(&self) -> Vec<UsageCharge<T>> {
        self.tables.iter().flat_map(|table| std::mem::take(&mut *table.lock())).collect()
    }

    pub fn copy(&self) -> Vec<UsageCharge<T>>
    where
        T: Clone,
    {
        self.tables.iter().flat_map(|table| table.lock().clone()).collect()
    }

    pub fn requests(&self) -> u64 {
        self.tables.iter().map(|table| requests_in(table.lock().iter())).sum()
    }
}

pub fn requests_in<'a, T: 'a>(charges: impl IntoIterator<Item = &'a UsageCharge<T>>) -> u64 {
    charges.into_iter().map(|charge| charge.totals.requests).sum()
}
