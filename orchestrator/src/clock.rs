//! The wall clock.

use std::time::SystemTime;

use orkas_core::run::Millis;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}
