//! Clients' keys. Only the digests of their secrets are kept.

mod digest;
mod terms;

use std::sync::Arc;

pub use digest::Digest;
pub use terms::{Models, Moment, Terms};

use crate::budget::{Budgets, Limits, TaskBudget};
use crate::fingerprint::Fingerprint;

/// The name under which calls are reported while there are no keys.
pub const ANONYMOUS: &str = "anonymous";

#[derive(Debug, Default)]
pub struct Key {
    pub name: String,
    /// An issued key's identity, unless it was issued before keys had one. See [`Self::owner_id`].
    pub id: Option<String>,
    pub limits: Limits,
    pub budget: Budgets,
    pub task_budget: Option<TaskBudget>,
    pub team: Option<String>,
    pub models: Option<Models>,
    pub expires: Option<Moment>,
    pub unmetered: bool,
}

impl Key {
    pub fn new(
        name: String,
        Terms { team, models, expires, limits, budget, task_budget, unmetered }: Terms,
    ) -> Self {
        Self { name, id: None, limits, budget, task_budget, team, models, expires, unmetered }
    }

    /// Returns what this key's data is filed under. A rotation keeps it, and a new key with an old name gets another.
    pub fn owner_id(&self) -> &str {
        self.id.as_deref().unwrap_or(&self.name)
    }

    pub fn terms(&self) -> Terms {
        let (team, models, budget) = (self.team.clone(), self.models.clone(), self.budget.clone());
        Terms {
            team,
            models,
            expires: self.expires,
            limits: self.limits,
            budget,
            task_budget: self.task_budget,
            unmetered: self.unmetered,
        }
    }

    pub fn may_use(&self, model: &str) -> bool {
        self.models.as_ref().is_none_or(|models| models.include(model))
    }
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub key: Arc<Key>,
    /// With no keys configured, tells clients apart by the credential that they bring; otherwise 0.
    pub guest: u64,
}

impl Caller {
    /// Keeps this caller's cache entries apart from everyone else's.
    pub fn scope(&self) -> Fingerprint {
        Fingerprint::default().with(&(self.key.owner_id(), self.guest))
    }
}

#[derive(Default)]
pub struct Keys(foldhash::HashMap<Digest, Arc<Key>>);

impl Keys {
    /// Returns the key that already had this digest, if any.
    pub fn insert(&mut self, digest: Digest, key: Key) -> Option<Arc<Key>> {
        self.0.insert(digest, Arc::new(key))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Key> {
        self.0.values().map(Arc::as_ref)
    }

    pub fn named(&self, name: &str) -> Option<&Key> {
        self.iter().find(|key| key.name == name)
    }

    pub fn find(&self, digest: &Digest) -> Option<&Arc<Key>> {
        self.0.get(digest)
    }
}
