//! One key's per-minute and concurrency limits. A call that one refuses uses up no other.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use governor::clock::{Clock, FakeRelativeClock, Reference};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use orkas_gateway_core::budget::Limits;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::{Caller, Key};
use orkas_shared::tokens::Tokens;

use super::claim::Claim;
use super::room::CONTENDED_RETRY_AFTER;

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
    /// Takes a slot, a request and `tokens`, or nothing. `now` is monotonic.
    pub fn admit(&mut self, key: &Key, tokens: Tokens, now: Duration) -> Result<(), GatewayError> {
        if key.limits.concurrent.is_some_and(|limit| self.in_flight >= limit.get()) {
            return Err(Limit::Concurrent.reached(key, CONTENDED_RETRY_AFTER));
        }
        if let Some(limit) = key.limits.tokens_per_minute {
            self.tokens.check(tokens, limit, now).map_err(|wait| Limit::Tokens.reached(key, wait))?;
        }
        // This limiter cannot give back what it took, so it is asked last.
        if let Some(limit) = key.limits.requests_per_minute {
            self.requests.take_if(|rate| rate.limit != limit);
            let rate = self.requests.get_or_insert_with(|| RequestRate::new(limit));
            rate.take(now).map_err(|wait| Limit::Requests.reached(key, wait))?;
        }
        self.tokens.adjust(Tokens::ZERO, tokens);
        self.take_slot();
        Ok(())
    }

    pub fn take_slot(&mut self) {
        self.in_flight += 1;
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
    limiter: RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
}

impl RequestRate {
    fn new(limit: NonZeroU32) -> Self {
        // The caller passes the time in, so this clock moves only when it is advanced.
        Self {
            limit,
            limiter: RateLimiter::direct_with_clock(Quota::per_minute(limit), FakeRelativeClock::default()),
        }
    }

    fn take(&self, now: Duration) -> Result<(), Duration> {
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
