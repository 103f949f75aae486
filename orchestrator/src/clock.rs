//! The wall clock.

use std::time::SystemTime;

use orkas_core::run::Millis;

#[cfg(test)]
thread_local! {
    /// The crash simulation sets this to replace the wall clock on its thread.
    pub static SIMULATED_TIME: std::cell::Cell<Option<Millis>> = const { std::cell::Cell::new(None) };
}

pub fn now() -> Millis {
    #[cfg(test)]
    if let Some(time) = SIMULATED_TIME.get() {
        return time;
    }
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis
}
