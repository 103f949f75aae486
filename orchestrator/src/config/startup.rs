//! The settings that are read only at the start, so that a reload can name those that wait for a restart.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

const SECTIONS: [&str; 4] = ["server", "runs", "memory", "gateway"];
const RELOADED: [&str; 2] = ["gateway.key", "runs.max_bytes"];

/// The file's values by key, such as `server.listen`.
pub struct StartupSettings(BTreeMap<String, Value>);

impl StartupSettings {
    pub fn of(file: &Value) -> Self {
        let mut settings = BTreeMap::new();
        for section in SECTIONS {
            for (key, value) in file[section].as_object().into_iter().flatten() {
                settings.insert(format!("{section}.{key}"), value.clone());
            }
        }
        settings.retain(|key, _| !RELOADED.contains(&key.as_str()));
        Self(settings)
    }

    pub fn changes_in<'a>(&'a self, newer: &'a Self) -> Vec<&'a str> {
        let keys: BTreeSet<_> = self.0.keys().chain(newer.0.keys()).collect();
        keys.into_iter().filter(|key| self.0.get(*key) != newer.0.get(*key)).map(String::as_str).collect()
    }
}
