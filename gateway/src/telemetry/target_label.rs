//! Limits the values of the `target` label. Clients choose model names, so no tenant may use up the values.

use parking_lot::RwLock;

use crate::overload::Tenant;

const MAX_LABEL_VALUES: usize = 256;
const OVERFLOW_LABEL: &str = "other";

/// Each target that has a label, with the tenant that first used it.
#[derive(Default)]
pub struct TargetLabels(RwLock<foldhash::HashMap<String, Tenant>>);

impl TargetLabels {
    /// Returns `target`, or the overflow label if `tenant` has added too many.
    ///
    /// A tenant can add as many as it leaves free. For a target that has not answered it can add only a third of
    /// that, so its misspelled names leave room for its real ones.
    pub fn admit<'a>(&self, target: &'a str, tenant: Tenant, has_answered: bool) -> &'a str {
        if self.0.read().contains_key(target) {
            return target;
        }
        let mut labels = self.0.write();
        let free = MAX_LABEL_VALUES - 1 - labels.len();
        let added = labels.values().filter(|owner| **owner == tenant).count();
        if added >= if has_answered { free } else { free / 3 } {
            return OVERFLOW_LABEL;
        }
        labels.entry(target.to_owned()).or_insert(tenant);
        target
    }

    /// A breaker's name differs from its target's only in the provider, so it has a label if its model has one.
    pub fn of_breaker<'a>(&self, breaker: &'a str) -> &'a str {
        let has_model = |target: &String| target.find('/').is_some_and(|at| breaker.ends_with(&target[at..]));
        if self.0.read().keys().any(has_model) { breaker } else { OVERFLOW_LABEL }
    }
}
