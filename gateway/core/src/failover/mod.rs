//! What follows a failed attempt: a retry, another target or an error. These rules do no I/O.

mod breaker;
mod error;
mod retry;
mod timeouts;

pub use breaker::{BreakerSettings, BreakerState, Breakers};
pub use error::{AttemptError, CallError, Remedy};
pub use retry::{RetrySettings, Step};
pub use timeouts::Timeouts;
