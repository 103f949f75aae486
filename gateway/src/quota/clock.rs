//! The clock of limits and budgets, which tests can replace.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub monotonic: Duration,
    pub wall: Timestamp,
}

impl Now {
    pub fn day(self) -> Date {
        Offset::UTC.to_datetime(self.wall).date()
    }
}

#[derive(Clone)]
pub enum Clock {
    System(Instant),
    /// This clock also replaces Redis's own.
    #[cfg(test)]
    Manual(std::sync::Arc<parking_lot::Mutex<Now>>),
}

impl Clock {
    pub fn system() -> Self {
        Self::System(Instant::now())
    }

    pub fn now(&self) -> Now {
        match self {
            Self::System(started) => Now { monotonic: started.elapsed(), wall: Timestamp::now() },
            #[cfg(test)]
            Self::Manual(now) => *now.lock(),
        }
    }

    /// Returns the time for a script in microseconds, or `None` if the script should read Redis's clock.
    pub fn for_redis(&self) -> Option<i64> {
        match self {
            Self::System(_) => None,
            #[cfg(test)]
            Self::Manual(now) => Some(now.lock().wall.as_microsecond()),
        }
    }
}
