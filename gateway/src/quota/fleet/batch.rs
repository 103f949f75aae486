//! What a replica tells `sync.lua`: bills, leases that it gave up on, and leases that it still needs.

use orkas_shared::tokens::Tokens;
use serde::Serialize;

use super::script::{self, Lease, Owners};
use crate::quota::charges::Charge;
use crate::usage::Counters;
use orkas_gateway_core::budget::{Amount, MAX_COUNT};

/// A lease, and the tokens that its call used.
#[derive(Serialize)]
pub struct Ended(Lease, u64);

impl Ended {
    pub fn new(lease: Lease, used: Tokens) -> Self {
        Self(lease, used.0.min(MAX_COUNT))
    }
}

#[derive(Default)]
pub struct Batch {
    pub number: u64,
    pub charges: Vec<Charge<Vec<Ended>>>,
    pub voids: Vec<Lease>,
    /// Even an empty list has Redis take back the leases of replicas that died.
    pub renewals: Option<Vec<(Lease, Owners, Amount)>>,
}

#[derive(Serialize)]
struct Request<'a> {
    number: u64,
    charges: Vec<Entry<'a>>,
    voids: &'a [Lease],
    #[serde(skip_serializing_if = "Option::is_none")]
    renewals: Option<&'a [(Lease, Owners, Amount)]>,
}

#[derive(Serialize)]
struct Entry<'a> {
    owners: Owners,
    rates: [u64; 2],
    caps: Vec<[u64; 5]>,
    leases: &'a [Ended],
    used: Amount,
    day: String,
    task: &'a str,
    /// The day, key and model, as JSON.
    line: String,
    counters: Counters,
}

impl Batch {
    pub fn json(&self) -> String {
        let (charges, renewals) = (self.charges.iter().map(entry).collect(), self.renewals.as_deref());
        script::json(&Request { number: self.number, charges, voids: &self.voids, renewals })
    }
}

fn entry(Charge { claim, day, model, totals, notes }: &Charge<Vec<Ended>>) -> Entry<'_> {
    let (key, day) = (&claim.caller.key, day.to_string());
    Entry {
        owners: Owners::of(claim),
        rates: script::rates(&key.limits),
        caps: script::caps(claim),
        leases: notes,
        used: Amount::from(*totals),
        task: claim.task.as_ref().map_or("", |task| &task.id),
        line: script::json(&[&day, &key.name, model]),
        day,
        counters: totals.counters().map(|count| count.min(MAX_COUNT)),
    }
}
