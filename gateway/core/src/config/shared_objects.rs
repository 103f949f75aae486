//! The objects at providers that the operator lets every key use.

use std::collections::HashSet;

use serde::Deserialize;
use wildmatch::WildMatch;

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct SharedObjects {
    ids: HashSet<String>,
    patterns: Vec<WildMatch>,
}

impl SharedObjects {
    /// An id that is listed in full is shared whoever owns it.
    pub fn lists(&self, id: &str) -> bool {
        self.ids.contains(id)
    }

    /// A pattern shares only objects that have no owner. It matches no id that a provider could read as another.
    pub fn matches(&self, id: &str) -> bool {
        let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte));
        is_plain && self.patterns.iter().any(|pattern| pattern.matches(id))
    }
}

impl TryFrom<Vec<String>> for SharedObjects {
    type Error = &'static str;

    fn try_from(entries: Vec<String>) -> Result<Self, Self::Error> {
        let mut shared = Self::default();
        for entry in entries.iter().map(|entry| entry.trim()) {
            if entry.is_empty() {
                return Err("must have no blank entry");
            } else if entry.contains(['*', '?']) {
                shared.patterns.push(WildMatch::new(entry));
            } else {
                shared.ids.insert(entry.to_owned());
            }
        }
        Ok(shared)
    }
}
