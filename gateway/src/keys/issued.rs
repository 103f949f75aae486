//! The issued keys as one replica holds them in memory.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use orkas_gateway_core::key::{Digest, Key, Moment};

use super::entry::StoredKey;
use super::store::REVISION;

#[derive(Default)]
pub struct IssuedKeys {
    pub revision: Option<String>,
    pub history: History,
    /// A secret that was rotated out comes with the time at which it stops working.
    by_digest: HashMap<Digest, (Arc<Key>, Option<Moment>), foldhash::fast::RandomState>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum History {
    /// The store has not answered yet.
    #[default]
    Unknown,
    NeverIssued,
    /// This stays true even if every key was revoked, or the store has lost them.
    SomeIssued,
}

impl IssuedKeys {
    pub fn read(mut stored: BTreeMap<String, String>, before: History) -> Self {
        let has_issued = !stored.is_empty() || before == History::SomeIssued;
        let history = if has_issued { History::SomeIssued } else { History::NeverIssued };
        let mut issued = Self { revision: stored.remove(REVISION), history, ..Self::default() };
        for (name, text) in stored {
            match StoredKey::parse(&name, &text) {
                Ok(StoredKey { id, sha256, previous, terms, .. }) => {
                    let key = Arc::new(Key { id, ..Key::new(name, terms) });
                    issued.by_digest.extend(previous.map(|(old, until)| (old, (key.clone(), Some(until)))));
                    issued.by_digest.insert(sha256, (key, None));
                }
                Err(error) => tracing::error!(cause = %error, "a key is not served"),
            }
        }
        issued
    }

    pub fn find(&self, digest: &Digest) -> Option<Arc<Key>> {
        let (key, until) = self.by_digest.get(digest)?;
        (!until.is_some_and(|at| at.has_passed(Timestamp::now()))).then(|| key.clone())
    }
}
