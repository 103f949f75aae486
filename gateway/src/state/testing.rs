//! Both stores for unit tests, with the real Redis of the black-box tests.

#[path = "../../../tests/harness/port.rs"]
mod port;
#[allow(dead_code, reason = "the black-box tests use the rest")]
#[path = "../../../tests/harness/redis.rs"]
pub mod redis;

use orkas_gateway_core::config::StateSettings;
use tempfile::TempDir;

use super::State;

pub struct Stores {
    /// On a data folder, and on Redis.
    pub states: [State; 2],
    _servers: (TempDir, redis::Redis),
}

impl Stores {
    pub fn start() -> Self {
        let (folder, redis) = (TempDir::new().unwrap(), redis::Redis::start());
        let shared = serde_json::json!({ "redis": redis.url(), "timeout": "10s" });
        let settings = [StateSettings::default(), serde_json::from_value(shared).unwrap()];
        let states = settings.map(|settings| State::open(&settings, folder.path()).unwrap());
        Self { states, _servers: (folder, redis) }
    }
}
