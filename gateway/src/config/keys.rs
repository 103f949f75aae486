//! A client's key, and those that the file declares. Only their digests are kept.

use std::collections::HashSet;
use std::sync::Arc;

use super::file::KeyEntry;
use super::{Fault, Models, Moment, Terms, check_name};
use crate::keys::Digest;
use crate::quota::{Budgets, Limits};
use orkas_gateway_core::fingerprint::Fingerprint;

/// The name under which calls are reported while there are no keys.
pub const ANONYMOUS: &str = "anonymous";

#[derive(Debug, Default)]
pub struct Key {
    pub name: String,
    pub limits: Limits,
    pub budget: Budgets,
    pub team: Option<String>,
    pub models: Option<Models>,
    pub expires: Option<Moment>,
    pub unmetered: bool,
}

impl Key {
    pub fn new(name: String, Terms { team, models, expires, limits, budget, unmetered }: Terms) -> Self {
        Self { name, limits, budget, team, models, expires, unmetered }
    }

    pub fn terms(&self) -> Terms {
        let (team, models, budget) = (self.team.clone(), self.models.clone(), self.budget.clone());
        Terms { team, models, expires: self.expires, limits: self.limits, budget, unmetered: self.unmetered }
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
        Fingerprint::default().with(&(&self.key.name, self.guest))
    }
}

pub struct Keys(foldhash::HashMap<Digest, Arc<Key>>);

impl Keys {
    pub(super) fn check(entries: Vec<KeyEntry>) -> Result<Self, Fault> {
        let (mut by_digest, mut names) = (foldhash::HashMap::default(), HashSet::new());
        for (index, entry) in entries.into_iter().enumerate() {
            let KeyEntry { name, key, limits, budget, team, models, expires, unmetered } = entry;
            let at = |field: &str| format!("keys[{index}].{field}");
            check_name(at("name"), &name)?;
            if !names.insert(name.clone()) {
                return Err((at("name"), format!("two keys are named {name:?}")));
            }
            if key.expose().is_empty() {
                return Err((at("key"), "is empty".to_owned()));
            }
            let entry = Arc::new(Key { name, limits, budget, team, models, expires, unmetered });
            if let Some(twin) = by_digest.insert(Digest::of(key.expose()), entry) {
                return Err((at("key"), format!("is the same as the key of {:?}", twin.name)));
            }
        }
        Ok(Self(by_digest))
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
