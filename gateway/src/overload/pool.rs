//! A limit that tenants share. One tenant may use all of it, so the others have a reserve on top.
//!
//! The counts are atomics that are checked and then added to, so threads that race can pass a limit by a little.

use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::fast::RandomState;
use orkas_gateway_core::key::Caller;

/// A key, or a guest of a gateway that has no keys.
///
/// It is a secret hash of the name, so the counts need no lock and have a fixed size. Two tenants have the same
/// hash, and so one share between them, with a chance of 1 in 65,536.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tenant(pub u16);

impl Tenant {
    pub fn of(caller: &Caller) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        Self(HASHER.hash_one((&caller.key.name, caller.guest)) as u16)
    }
}

pub struct Pool {
    limit: AtomicUsize,
    reserve: AtomicUsize,
    used: AtomicUsize,
    /// The part of `used` that came from the reserve.
    reserve_used: AtomicUsize,
    /// How many tenants hold anything.
    tenants: AtomicUsize,
    by_tenant: [AtomicUsize; 1 << u16::BITS],
}

impl Pool {
    pub(crate) const fn new() -> Self {
        Self {
            limit: AtomicUsize::new(0),
            reserve: AtomicUsize::new(0),
            used: AtomicUsize::new(0),
            reserve_used: AtomicUsize::new(0),
            tenants: AtomicUsize::new(0),
            by_tenant: [const { AtomicUsize::new(0) }; _],
        }
    }

    pub fn set_limit(&self, limit: usize, reserve: usize) {
        self.limit.store(limit, Relaxed);
        self.reserve.store(reserve, Relaxed);
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Returns a lease that holds nothing yet.
    pub fn lease(&'static self, tenant: Tenant) -> PoolShare {
        PoolShare { pool: self, tenant, amount: 0, from_reserve: 0 }
    }

    pub fn try_take_one(&'static self, tenant: Tenant) -> Option<PoolShare> {
        let mut lease = self.lease(tenant);
        if !lease.can_grow_to(1) {
            return None;
        }
        lease.grow_to(1);
        Some(lease)
    }

    /// Whether the limit is exceeded, and `tenant` holds more than its share.
    pub fn is_exceeded_by(&self, tenant: Tenant) -> bool {
        self.used() > self.limit() && self.held_by(tenant).load(Relaxed) > self.fair_share()
    }

    fn fair_share(&self) -> usize {
        self.limit() / self.tenants.load(Relaxed).max(1)
    }

    fn held_by(&self, tenant: Tenant) -> &AtomicUsize {
        &self.by_tenant[usize::from(tenant.0)]
    }
}

/// A part of a pool, which is returned when the lease is dropped.
pub struct PoolShare {
    pool: &'static Pool,
    tenant: Tenant,
    amount: usize,
    from_reserve: usize,
}

impl PoolShare {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn can_grow_to(&self, amount: usize) -> bool {
        let more = amount.saturating_sub(self.amount);
        let free_reserve =
            self.pool.reserve.load(Relaxed).saturating_sub(self.pool.reserve_used.load(Relaxed));
        let excess = self.excess(more);
        excess == 0 || (excess <= free_reserve && self.may_use_reserve(more))
    }

    /// Grows even if there is no room. What a tenant takes beyond its share never uses up the reserve.
    pub fn grow_to(&mut self, amount: usize) {
        let Some(more @ 1..) = amount.checked_sub(self.amount) else { return };
        let excess = self.excess(more);
        if excess > 0 && self.may_use_reserve(more) {
            self.from_reserve += excess;
            self.pool.reserve_used.fetch_add(excess, Relaxed);
        }
        self.amount = amount;
        self.pool.used.fetch_add(more, Relaxed);
        if self.pool.held_by(self.tenant).fetch_add(more, Relaxed) == 0 {
            self.pool.tenants.fetch_add(1, Relaxed);
        }
    }

    pub fn release(&mut self) {
        let amount @ 1.. = std::mem::take(&mut self.amount) else { return };
        if self.from_reserve > 0 {
            self.pool.reserve_used.fetch_sub(std::mem::take(&mut self.from_reserve), Relaxed);
        }
        self.pool.used.fetch_sub(amount, Relaxed);
        if self.pool.held_by(self.tenant).fetch_sub(amount, Relaxed) == amount {
            self.pool.tenants.fetch_sub(1, Relaxed);
        }
    }

    /// How much of `more` would be over the pool's limit.
    fn excess(&self, more: usize) -> usize {
        self.pool.used().saturating_add(more).saturating_sub(self.pool.limit()).min(more)
    }

    /// The reserve is for a tenant that stays within its share, or whose only lease would fit in it.
    fn may_use_reserve(&self, more: usize) -> bool {
        let (held, reserve) = (self.pool.held_by(self.tenant).load(Relaxed), self.pool.reserve.load(Relaxed));
        held + more
            <= if held == self.amount { reserve.max(self.pool.fair_share()) } else { self.pool.fair_share() }
    }
}

impl Drop for PoolShare {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(pool: &'static Pool, tenant: u16, amount: usize) -> Option<PoolShare> {
        let mut lease = pool.lease(Tenant(tenant));
        lease.can_grow_to(amount).then(|| lease.grow_to(amount)).map(|()| lease)
    }

    #[test]
    fn a_lone_tenant_gets_the_whole_limit_and_others_get_the_reserve() {
        static POOL: Pool = Pool::new();
        POOL.set_limit(100, 25);
        let greedy = [(); 4].map(|()| take(&POOL, 1, 25).unwrap());
        assert!(take(&POOL, 1, 1).is_none());

        let others = [take(&POOL, 2, 10).unwrap(), take(&POOL, 2, 10).unwrap(), take(&POOL, 3, 5).unwrap()];
        assert!(take(&POOL, 4, 1).is_none());

        drop((greedy, others));
        assert_eq!([&POOL.used, &POOL.reserve_used, &POOL.tenants].map(|count| count.load(Relaxed)), [0; 3]);
    }

    #[test]
    fn what_a_tenant_takes_by_force_leaves_the_reserve_to_others() {
        static POOL: Pool = Pool::new();
        POOL.set_limit(100, 25);
        let mut greedy = POOL.lease(Tenant(1));
        (1..=30).for_each(|step| greedy.grow_to(10 * step));

        assert!(POOL.is_exceeded_by(Tenant(1)) && !POOL.is_exceeded_by(Tenant(2)));
        assert!(take(&POOL, 2, 25).is_some() && take(&POOL, 2, 26).is_none());
    }

    #[test]
    fn two_greedy_tenants_end_with_equal_shares() {
        static POOL: Pool = Pool::new();
        POOL.set_limit(100, 25);
        let fill = |tenant| std::iter::from_fn(move || take(&POOL, tenant, 1));
        let (mut first, mut second): (Vec<_>, Vec<_>) = (fill(1).collect(), fill(2).collect());
        for _ in 0..200 {
            // The first tenant always asks first for what its own calls gave back.
            first.remove(0);
            first.extend(fill(1));
            second.remove(0);
            second.extend(fill(2));
        }
        assert_eq!((first.len(), second.len()), (50, 50));
    }
}
