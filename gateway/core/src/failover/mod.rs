//! What follows a failed attempt: a retry, a changed request, another target or an error.

mod breaker;
mod error;
mod policy;
mod timeouts;

pub use breaker::{BreakerKey, BreakerSettings, BreakerState, Breakers, Permit};
pub use error::{AttemptError, Blame, CallError, Remedy, Rewrite};
pub use policy::{Failover, NextStep, RetrySettings, Situation};
pub use timeouts::Timeouts;
