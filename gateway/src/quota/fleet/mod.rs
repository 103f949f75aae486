//! Many replicas: Redis admits each call in one script, and learns how calls ended from numbered batches.
//!
//! Invariant: a lease is released in the same script that charges its call, so a call always counts as held or spent.
//! A lease that expires becomes an unconfirmed charge, which is taken back if the call is settled after all.

mod admission;
mod batch;
mod report;
mod restore;
mod script;
mod sync;
mod unsent;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use orkas_gateway_core::budget::{Amount, MAX_COUNT, WithoutRedis};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::Key;
use orkas_shared::tokens::Tokens;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::alert::Alerter;
use super::allowance::Grant;
use super::charges::{CallUsage, Charges};
use super::claim::{Claim, TaskDigest};
use super::clock::Clock;
use super::metrics::QuotaMetrics;
use super::rate::{Rates, tokens_to_take};
use super::receipt::Receipt;
use super::shards::Shards;
use crate::state::{self, Backup, OpenError, Redis, StateError};
use crate::usage::Totals;
use admission::Admission;
use batch::{EndedLease, Renewal};
use restore::{Checkpoint, SpendCopy};
use script::{AccountNames, LeaseId, UnconfirmedCharge, UsageLine};

const MAX_CACHED_TASKS: usize = 50_000;
/// This is reached only while Redis is up and refuses every write. Any further lease is left to expire.
const MAX_VOIDS: usize = 50_000;

pub struct Fleet {
    redis: Redis,
    /// This process's name, which is new at each start.
    replica: String,
    leases_issued: AtomicU64,
    running: Mutex<foldhash::HashMap<LeaseId, Renewal>>,
    /// Leases that Redis may have granted, though no call got to use them.
    voids: Mutex<Vec<LeaseId>>,
    charges: Charges<Vec<EndedLease>>,
    /// How many leases have ended here, and how many of those Redis is known to have released.
    leases_ended: AtomicU64,
    leases_released: AtomicU64,
    queue: tokio::sync::Mutex<sync::BatchQueue>,
    sync_needed: Notify,
    /// Those of stopped replicas whose usage this one has yet to send.
    inherited_requests: AtomicU64,
    /// This replica's own rate limits, which replace Redis's in an outage.
    own_rates: Shards<Rates>,
    /// Marks the keys that Redis last refused, or reported as spent.
    is_at_limit: Shards<bool>,
    budgeted_tasks: quick_cache::sync::Cache<(String, TaskDigest), ()>,
    checkpoint: ArcSwapOption<Checkpoint>,
    copy: Mutex<SpendCopy>,
    backup: Backup,
    backup_turn: tokio::sync::Mutex<()>,
    is_backup_failing: AtomicBool,
    clock: Clock,
    alerter: Alerter,
    metrics: QuotaMetrics,
}

/// Voids its lease if dropped, as when Redis is late or the client hangs up while it is asked.
struct PendingLease<'a>(&'a Fleet, LeaseId);

impl Drop for PendingLease<'_> {
    fn drop(&mut self) {
        let mut voids = self.0.voids.lock();
        if voids.len() < MAX_VOIDS {
            voids.push(self.1);
            self.0.end_lease();
        }
    }
}

impl Fleet {
    pub fn new(
        redis: Redis,
        backup: Backup,
        clock: Clock,
        alerter: Alerter,
        metrics: QuotaMetrics,
    ) -> Result<Self, OpenError> {
        let replica = u64::from_le_bytes(state::random()?);
        let (copy, checkpoint) = SpendCopy::load(&backup)?;
        Ok(Self {
            redis,
            checkpoint: ArcSwapOption::from_pointee(checkpoint),
            copy: Mutex::new(copy),
            backup,
            backup_turn: Default::default(),
            is_backup_failing: AtomicBool::new(false),
            replica: format!("{replica:016x}"),
            leases_issued: AtomicU64::new(0),
            running: Mutex::default(),
            voids: Mutex::default(),
            charges: Charges::default(),
            leases_ended: AtomicU64::new(0),
            leases_released: AtomicU64::new(0),
            queue: Default::default(),
            sync_needed: Notify::new(),
            inherited_requests: AtomicU64::new(0),
            own_rates: Shards::default(),
            is_at_limit: Shards::default(),
            budgeted_tasks: quick_cache::sync::Cache::new(MAX_CACHED_TASKS),
            clock,
            alerter,
            metrics,
        })
    }

    /// Returns whether this replica has a reason to think that the key is at a limit.
    pub fn may_refuse(&self, key: &Key) -> bool {
        self.is_at_limit.with(&key.name, |is_at_limit| *is_at_limit) || self.check_own_rates(key).is_err()
    }

    /// Asks Redis whether it would admit the claim, and takes nothing.
    pub async fn check(&self, claim: &Claim) -> Result<(), GatewayError> {
        let key = &claim.caller.key;
        let dry_run = || async {
            Ok(self.admit(claim, &AccountNames::of(claim), None, Tokens::ZERO).await?.allowance.map(drop))
        };
        match self.retry_if_behind(dry_run).await {
            Ok(decision) => {
                self.is_at_limit.with(&key.name, |is_at_limit| *is_at_limit = decision.is_err());
                decision
            }
            Err(_) => self.check_own_rates(key).inspect_err(|_| {
                self.metrics.without_redis.with_label_values(&["refused"]).inc();
            }),
        }
    }

    fn check_own_rates(&self, key: &Key) -> Result<(), GatewayError> {
        self.own_rates
            .with(&key.name, |rates| rates.check(key, Tokens::ZERO, false, self.clock.now().monotonic))
    }

    /// The client's last call may be what is in the way, and may have ended here before Redis was told.
    async fn retry_if_behind<T, F>(&self, decide: impl Fn() -> F) -> F::Output
    where
        F: Future<Output = Result<Result<T, GatewayError>, StateError>>,
    {
        let is_behind =
            self.leases_released.load(Ordering::Acquire) < self.leases_ended.load(Ordering::Acquire);
        let answer = decide().await;
        let is_limited = matches!(&answer, Ok(Err(error)) if error.kind == ErrorKind::RateLimited);
        if is_behind && is_limited && self.sync().await.is_ok() { decide().await } else { answer }
    }

    pub async fn reserve(&self, claim: &Claim) -> Result<Grant, GatewayError> {
        let rate_taken = tokens_to_take(claim)?;
        let answer = self.retry_if_behind(|| self.reserve_in_redis(claim, rate_taken)).await;
        if let Ok(Err(_)) = answer {
            self.is_at_limit.with(&claim.caller.key.name, |is_at_limit| *is_at_limit = true);
        }
        answer.unwrap_or_else(|error| {
            let decision = self.reserve_without_redis(claim, rate_taken, error);
            let outcome = if decision.is_ok() { "served" } else { "refused" };
            self.metrics.without_redis.with_label_values(&[outcome]).inc();
            decision
        })
    }

    async fn reserve_in_redis(
        &self,
        claim: &Claim,
        rate_taken: Tokens,
    ) -> Result<Result<Grant, GatewayError>, StateError> {
        let (lease, owners) = (self.leases_issued.fetch_add(1, Ordering::Relaxed), AccountNames::of(claim));
        let line = UsageLine::of(claim, self.clock.now().day(), "");
        let unconfirmed = UnconfirmedCharge { line, amount: Amount::default() };
        let pending = PendingLease(self, lease);
        let admission = self.admit(claim, &owners, Some((lease, &unconfirmed)), rate_taken).await;
        if !matches!(admission, Err(StateError::Failed(_))) {
            std::mem::forget(pending);
        }
        let Admission { allowance, task_has_budget } = admission?;
        let key = &claim.caller.key.name;
        if let Some(digest) = claim.task_digest().filter(|_| task_has_budget) {
            self.budgeted_tasks.insert((key.clone(), digest), ());
        }
        Ok(allowance.map(|allowance| {
            let unconfirmed =
                UnconfirmedCharge { amount: claim.unconfirmed_amount(allowance), ..unconfirmed };
            self.running.lock().insert(lease, (lease, owners, allowance.held, unconfirmed));
            let now = self.clock.now();
            self.own_rates.with(key, |rates| {
                rates.take(&claim.caller.key, Tokens::ZERO, claim.is_retry, now.monotonic)
            });
            Grant { allowance, rate_taken, at: now.wall.as_second(), lease: Some(lease) }
        }))
    }

    fn reserve_without_redis(
        &self,
        claim: &Claim,
        rate_taken: Tokens,
        error: StateError,
    ) -> Result<Grant, GatewayError> {
        let key = &claim.caller.key;
        let is_under_budget = claim.unspent_rooms().next().is_some()
            || claim
                .task_digest()
                .is_some_and(|task| self.budgeted_tasks.get(&(key.name.clone(), task)).is_some());
        if is_under_budget && claim.settings.without_redis == WithoutRedis::Refuse {
            return Err(error.into());
        }
        // What was spent is unknown, but no one call may pass a whole budget or go unpriced.
        let allowance = claim.allowance(claim.unspent_rooms())?;
        let now = self.clock.now();
        self.own_rates.with(&key.name, |rates| {
            rates.check(key, rate_taken, claim.is_retry, now.monotonic)?;
            rates.take(key, rate_taken, claim.is_retry, now.monotonic);
            Ok(Grant { allowance, rate_taken, at: now.wall.as_second(), lease: None })
        })
    }

    pub fn settle(&self, claim: &Claim, grant: Option<Grant>, usage: CallUsage<'_>) {
        let (day, used) = (self.clock.now().day(), usage.totals.usage.total());
        // This comes first, so that no batch renews a lease that it or an earlier one has released.
        if let Some(grant) = grant {
            self.stop_tracking(claim, grant, used);
        }
        let Some(lease) = grant.and_then(|grant| grant.lease) else {
            return self.charges.add(claim, usage, day, |_| {});
        };
        self.charges
            .add(claim, usage, day, |ended| ended.push(EndedLease::Own(lease, used.0.min(MAX_COUNT))));
        self.end_lease();
    }

    /// Frees the call's slot in this replica, and stops renewing its lease.
    pub fn stop_tracking(&self, claim: &Claim, grant: Grant, used: Tokens) {
        let (key, now) = (&claim.caller.key, self.clock.now().monotonic);
        let (taken, used) = if grant.lease.is_some() { Default::default() } else { (grant.rate_taken, used) };
        self.own_rates.with(&key.name, |rates| rates.release(&key.limits, taken, used, now));
        if let Some(lease) = grant.lease {
            self.running.lock().remove(&lease);
        }
    }

    pub fn confirm(&self, receipt: &Receipt, totals: Totals) {
        let usage = CallUsage { model: &receipt.model, totals };
        let lease = receipt.lease.clone().map(|name| EndedLease::Inherited(name, 0));
        self.charges.add(&receipt.payer.claim(), usage, self.clock.now().day(), |ended| ended.extend(lease));
        self.end_lease();
    }

    fn end_lease(&self) {
        self.leases_ended.fetch_add(1, Ordering::Release);
        self.sync_needed.notify_one();
    }
}
