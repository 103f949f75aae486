//! One key's per-minute and concurrency limits. A call that one refuses uses up no other.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use governor::clock::{Clock, FakeRelativeClock, Reference};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed, StateStore};
use governor::{Quota, RateLimiter};
use orkas_gateway_core::budget::Limits;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::{Caller, Key};
use orkas_shared::tokens::Tokens;

use super::allowance::CONTENDED_RETRY_AFTER;
use super::claim::Claim;

const MINUTE_NANOS: u128 = 60_000_000_000;

#[derive(Default)]
pub struct Rates {
    in_flight: u32,
    requests: Option<RequestRate>,
    tokens: TokenDebt,
}

/// One of a key's limits.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Concurrent,
    Tokens,
    Requests,
}

impl Limit {
    pub const ALL: [Self; 3] = [Self::Concurrent, Self::Tokens, Self::Requests];

    pub fn reached(self, key: &Key, wait: Duration) -> GatewayError {
        let (limit, what) = match self {
            Self::Concurrent => (key.limits.concurrent.map(NonZeroU64::from), "concurrent calls"),
            Self::Tokens => (key.limits.tokens_per_minute, "tokens a minute"),
            Self::Requests => (key.limits.requests_per_minute.map(NonZeroU64::from), "requests a minute"),
        };
        let message =
            format!("key {:?} is at its limit of {} {what}", key.name, limit.map_or(0, NonZeroU64::get));
        ErrorKind::RateLimited.error(message).retry_after(wait)
    }
}

/// Returns what the call takes from its key's `tokens_per_minute` up front.
pub fn tokens_to_take(claim: &Claim) -> Result<Tokens, GatewayError> {
    let Claim { input, caller: Caller { key, .. }, .. } = claim;
    match key.limits.tokens_per_minute {
        None => Ok(Tokens::ZERO),
        Some(limit) if input.0 <= limit.get() => Ok(claim.expected().min(Tokens(limit.get()))),
        Some(limit) => Err(ErrorKind::OverRate.error(format!(
            "this call's {input} input tokens are more than the {limit} a minute of key {:?}",
            key.name
        ))),
    }
}

impl Rates {
    /// Checks that the key has a slot, a request and `tokens` to spare. `now` is monotonic.
    pub fn check(
        &mut self,
        key: &Key,
        tokens: Tokens,
        is_retry: bool,
        now: Duration,
    ) -> Result<(), GatewayError> {
        if !is_retry && key.limits.concurrent.is_some_and(|limit| self.in_flight >= limit.get()) {
            return Err(Limit::Concurrent.reached(key, CONTENDED_RETRY_AFTER));
        }
        if let Some(limit) = key.limits.tokens_per_minute {
            self.tokens.check(tokens, limit, now).map_err(|wait| Limit::Tokens.reached(key, wait))?;
        }
        match self.request_rate(key).filter(|_| !is_retry) {
            Some(rate) => rate.check(now).map_err(|wait| Limit::Requests.reached(key, wait)),
            None => Ok(()),
        }
    }

    /// Takes a slot, `tokens` and, unless the call is a retry, a request.
    pub fn take(&mut self, key: &Key, tokens: Tokens, is_retry: bool, now: Duration) {
        if let Some(rate) = self.request_rate(key).filter(|_| !is_retry) {
            rate.take(now);
        }
        self.tokens.adjust(Tokens::ZERO, tokens);
        self.in_flight += 1;
    }

    fn request_rate(&mut self, key: &Key) -> Option<&RequestRate> {
        let limit = key.limits.requests_per_minute?;
        self.requests.take_if(|rate| rate.limit != limit);
        Some(self.requests.get_or_insert_with(|| RequestRate::new(limit)))
    }

    pub fn release(&mut self, limits: &Limits, taken: Tokens, used: Tokens, now: Duration) {
        self.in_flight -= 1;
        if let Some(limit) = limits.tokens_per_minute {
            self.tokens.refill(limit, now);
            self.tokens.adjust(taken, used);
        }
    }
}

struct RequestRate {
    limit: NonZeroU32,
    limiter: RateLimiter<NotKeyed, LimiterState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    is_dry_run: Arc<AtomicBool>,
}

/// `governor` has no check that takes nothing, so during a dry run this state discards the update.
struct LimiterState {
    state: InMemoryState,
    is_dry_run: Arc<AtomicBool>,
}

impl StateStore for LimiterState {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, key: &NotKeyed, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let is_dry_run = self.is_dry_run.load(Ordering::Relaxed);
        self.state.measure_and_replace(key, |old| {
            let (decision, new) = decide(old)?;
            Ok((decision, if is_dry_run { old.unwrap_or_default() } else { new }))
        })
    }
}

impl RequestRate {
    fn new(limit: NonZeroU32) -> Self {
        let is_dry_run = Arc::<AtomicBool>::default();
        let state = LimiterState { state: InMemoryState::default(), is_dry_run: is_dry_run.clone() };
        // The caller passes the time in, so this clock moves only when it is advanced.
        let limiter = RateLimiter::new(Quota::per_minute(limit), state, FakeRelativeClock::default());
        Self { limit, limiter, is_dry_run }
    }

    fn check(&self, now: Duration) -> Result<(), Duration> {
        self.decide(now, true)
    }

    fn take(&self, now: Duration) {
        // This fails only for a call that Redis admitted, which there is then no room to count here.
        let _ = self.decide(now, false);
    }

    fn decide(&self, now: Duration, is_dry_run: bool) -> Result<(), Duration> {
        self.is_dry_run.store(is_dry_run, Ordering::Relaxed);
        let clock = self.limiter.clock();
        clock.advance(Nanos::from(now).duration_since(clock.now()).into());
        self.limiter.check().map_err(|refused| refused.wait_time_from(clock.now()))
    }
}

/// Tokens used and not yet refilled, in token-nanoseconds. Unlike `governor`, it can be corrected afterwards.
#[derive(Default)]
struct TokenDebt {
    owed: u128,
    as_of: Duration,
}

impl TokenDebt {
    fn refill(&mut self, limit: NonZeroU64, now: Duration) {
        let refilled = now.saturating_sub(self.as_of).as_nanos().saturating_mul(limit.get().into());
        self.owed = self.owed.saturating_sub(refilled);
        self.as_of = self.as_of.max(now);
    }

    fn check(&mut self, tokens: Tokens, limit: NonZeroU64, now: Duration) -> Result<(), Duration> {
        self.refill(limit, now);
        let limit = u128::from(limit.get());
        match self
            .owed
            .saturating_add(u128::from(tokens.0) * MINUTE_NANOS)
            .saturating_sub(limit * MINUTE_NANOS)
        {
            0 => Ok(()),
            excess => Err(Duration::from_nanos(excess.div_ceil(limit).try_into().unwrap_or(u64::MAX))),
        }
    }

    fn adjust(&mut self, returned: Tokens, taken: Tokens) {
        let scaled = |tokens: Tokens| u128::from(tokens.0) * MINUTE_NANOS;
        self.owed = self.owed.saturating_add(scaled(taken)).saturating_sub(scaled(returned));
    }
}
