//! Bounds a metric label whose values clients can choose, or that grows with the keys issued.

use std::collections::HashSet;

use parking_lot::RwLock;

const MAX_VALUES: usize = 256;
const OVERFLOW: &str = "other";

#[derive(Default)]
pub struct BoundedLabel(RwLock<HashSet<String, foldhash::fast::RandomState>>);

impl BoundedLabel {
    /// Returns `value` if it is among the first values seen, and "other" otherwise.
    pub fn admit<'a>(&self, value: &'a str) -> &'a str {
        if self.0.read().contains(value) {
            return value;
        }
        let mut seen = self.0.write();
        if seen.len() + 1 >= MAX_VALUES {
            return OVERFLOW;
        }
        seen.insert(value.to_owned());
        value
    }
}
