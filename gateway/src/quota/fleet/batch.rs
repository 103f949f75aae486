//! The arguments of `sync.lua`: a replica's charges, the leases that it voids, and the leases that it renews.

use orkas_gateway_core::budget::{Amount, MAX_COUNT};
use serde::Serialize;

use super::script::{self, AccountNames, LeaseId, UnconfirmedCharge, UsageLine};
use crate::quota::charges::UsageCharge;
use crate::usage::Counters;

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum EndedLease {
    /// A lease of this replica, and the tokens that its call used.
    Own(LeaseId, u64),
    /// The full name of another process's lease.
    Inherited(String, u64),
}

/// A lease, and all that Redis needs to hold it again: its owners, its hold and its charge on expiry.
pub type Renewal = (LeaseId, AccountNames, Amount, UnconfirmedCharge);

#[derive(Default)]
pub struct Batch {
    pub number: u64,
    pub charges: Vec<UsageCharge<Vec<EndedLease>>>,
    pub voids: Vec<LeaseId>,
    /// Even an empty list makes Redis expire the leases of dead replicas.
    pub renewals: Option<Vec<Renewal>>,
}

#[derive(Serialize)]
struct SyncArgs<'a> {
    number: u64,
    charges: Vec<ChargeArgs<'a>>,
    voids: &'a [LeaseId],
    #[serde(skip_serializing_if = "Option::is_none")]
    renewals: Option<&'a [Renewal]>,
}

#[derive(Serialize)]
struct ChargeArgs<'a> {
    owners: AccountNames,
    rates: [u64; 2],
    caps: Vec<[u64; 5]>,
    leases: &'a [EndedLease],
    used: Amount,
    #[serde(flatten)]
    line: UsageLine,
    counters: Counters,
}

impl Batch {
    pub fn json(&self) -> String {
        let (charges, renewals) = (self.charges.iter().map(entry).collect(), self.renewals.as_deref());
        script::json(&SyncArgs { number: self.number, charges, voids: &self.voids, renewals })
    }
}

fn entry(UsageCharge { claim, day, model, totals, extra }: &UsageCharge<Vec<EndedLease>>) -> ChargeArgs<'_> {
    ChargeArgs {
        owners: AccountNames::of(claim),
        rates: script::rates(&claim.caller.key.limits),
        caps: script::caps(claim),
        leases: extra,
        used: Amount::from(*totals),
        line: UsageLine::of(claim, *day, model),
        counters: totals.counters().map(|count| count.min(MAX_COUNT)),
    }
}
