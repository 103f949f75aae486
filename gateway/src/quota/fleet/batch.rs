//! The arguments of `sync.lua`: a replica's charges, the leases that it voids, and the leases that it renews.

use orkas_gateway_core::budget::{Amount, MAX_COUNT};
use orkas_shared::tokens::Tokens;
use serde::Serialize;

use super::script::{self, Lease, Owners};
use crate::quota::charges::Charge;
use crate::usage::Counters;

/// A lease, and the tokens that its call used.
#[derive(Serialize)]
pub struct EndedLease(Lease, u64);

impl EndedLease {
    pub fn new(lease: Lease, used: Tokens) -> Self {
        Self(lease, used.0.min(MAX_COUNT))
    }
}

#[derive(Default)]
pub struct Batch {
    pub number: u64,
    pub charges: Vec<Charge<Vec<EndedLease>>>,
    pub voids: Vec<Lease>,
    /// Even an empty list makes Redis expire the leases of dead replicas.
    pub renewals: Option<Vec<(Lease, Owners, Amount)>>,
}

#[derive(Serialize)]
struct SyncArgs<'a> {
    number: u64,
    charges: Vec<ChargeArgs<'a>>,
    voids: &'a [Lease],
    #[serde(skip_serializing_if = "Option::is_none")]
    renewals: Option<&'a [(Lease, Owners, Amount)]>,
}

#[derive(Serialize)]
struct ChargeArgs<'a> {
    owners: Owners,
    rates: [u64; 2],
    caps: Vec<[u64; 5]>,
    leases: &'a [EndedLease],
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
        script::json(&SyncArgs { number: self.number, charges, voids: &self.voids, renewals })
    }
}

fn entry(Charge { claim, day, model, totals, extra }: &Charge<Vec<EndedLease>>) -> ChargeArgs<'_> {
    let (key, day) = (&claim.caller.key, day.to_string());
    ChargeArgs {
        owners: Owners::of(claim),
        rates: script::rates(&key.limits),
        caps: script::caps(claim),
        leases: extra,
        used: Amount::from(*totals),
        task: claim.task.as_ref().map_or("", |task| &task.id),
        line: script::json(&[&day, &key.name, model]),
        day,
        counters: totals.counters().map(|count| count.min(MAX_COUNT)),
    }
}
