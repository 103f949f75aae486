//! Bills that are yet to be stored, summed by caller, task, model and day.
//! Each thread has a table of its own, so settling never waits for another call.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use jiff::civil::Date;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::claim::Claim;
use crate::usage::Totals;
use orkas_gateway_core::budget::Amount;

/// Reached only in an outage. Past it, bills keep their key and team, and lose their task and model.
const MOST_CHARGES: usize = 50_000;

#[derive(Clone, Copy)]
pub struct Bill<'a> {
    pub model: &'a str,
    pub totals: Totals,
}

/// `T` is what else the store must know of these calls.
pub struct Charge<T> {
    /// One of the calls, which says whose they all are.
    pub claim: Claim,
    pub day: Date,
    pub model: String,
    pub totals: Totals,
    pub notes: T,
}

#[derive(Default)]
pub struct Charges<T: Send> {
    tables: ThreadLocal<Mutex<HashTable<Charge<T>>>>,
    hasher: foldhash::fast::RandomState,
}

#[derive(Hash, PartialEq)]
struct Line<'a> {
    /// By address, which the charge's claim keeps from being reused. A reload starts a new line.
    key: usize,
    team: Option<usize>,
    task: Option<(u64, &'a str)>,
    model: &'a str,
    day: Date,
}

impl<'a> Line<'a> {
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

impl<T> Charge<T> {
    fn line(&self) -> Line<'_> {
        Line::of(&self.claim, &self.model, self.day)
    }
}

impl From<Totals> for Amount {
    fn from(totals: Totals) -> Self {
        Self::new(totals.usage.total(), totals.cost)
    }
}

impl<T: Send + Default> Charges<T> {
    pub fn add(&self, claim: &Claim, bill: Bill<'_>, day: Date, note: impl FnOnce(&mut T)) {
        let mut table = self.tables.get_or_default().lock();
        let mut line = Line::of(claim, bill.model, day);
        if table.len() >= MOST_CHARGES
            && table.find(self.hasher.hash_one(&line), |c| c.line() == line).is_none()
        {
            (line.task, line.model) = (None, "");
        }
        let rehash = |charge: &Charge<T>| self.hasher.hash_one(charge.line());
        let entry = table.entry(self.hasher.hash_one(&line), |charge| charge.line() == line, rehash);
        let entry = entry.or_insert_with(|| {
            let mut claim = claim.clone();
            claim.task.take_if(|_| line.task.is_none());
            Charge {
                claim,
                day,
                model: line.model.to_owned(),
                totals: Totals::default(),
                notes: T::default(),
            }
        });
        let charge = entry.into_mut();
        charge.totals += bill.totals;
        note(&mut charge.notes);
    }

    pub fn take(&self) -> Vec<Charge<T>> {
        self.tables.iter().flat_map(|table| std::mem::take(&mut *table.lock())).collect()
    }

    pub fn requests(&self) -> u64 {
        self.tables.iter().map(|table| requests_in(table.lock().iter())).sum()
    }
}

pub fn requests_in<'a, T: 'a>(charges: impl IntoIterator<Item = &'a Charge<T>>) -> u64 {
    charges.into_iter().map(|charge| charge.totals.requests).sum()
}
