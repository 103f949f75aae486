//! Which key owns each file, container, job or other object that a provider keeps, and so who may reach it.
//!
//! A record is the key's `owner_id`, and may go on with a line of [`Details`] as JSON. It never changes.

use std::sync::Arc;
use std::time::Duration;

use orkas_gateway_core::config::Config;
use orkas_gateway_core::key::{Caller, Key};
use orkas_gateway_core::protocol::references::{Reference, ReferenceKind, is_fine_tuned};
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use crate::state::records::{Namespace, Records};
use crate::state::{OpenError, StateError, Store};

/// It has no bound, so that no key's uploads can push another key's records out.
const NAMESPACE: Namespace = Namespace { name: "objects", format: 1, disk_bytes: u64::MAX };
const MAX_CACHED_OWNERS: usize = 20_000;
/// The owner of a shared object that no key made. No key has this id.
const OPERATOR: &str = "";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// The `id` of the provider that keeps the object.
    pub deployment: Option<String>,
    /// Set for a file whose lines were checked as a batch's when it was uploaded: the models that they name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_models: Option<Vec<String>>,
    /// Whether the provider wrote this file as a batch's results.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_batch_output: bool,
}

impl Details {
    pub fn at(deployment: &str) -> Self {
        Self { deployment: Some(deployment.to_owned()), ..Self::default() }
    }
}

#[derive(Clone)]
struct Owner {
    id: String,
    details: Arc<Details>,
}

pub enum Access {
    Own(Arc<Details>),
    /// The operator shares it.
    Shared(Arc<Details>),
    /// No key owns it, and the operator does not share it.
    Unowned,
    AnotherKeys,
}

pub struct Owners {
    stored: Records,
    recent: Cache<String, Owner>,
}

impl Owners {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Ok(Self { stored: Records::open(store, NAMESPACE)?, recent: Cache::new(MAX_CACHED_OWNERS) })
    }

    pub async fn access(&self, config: &Config, key: &Key, object: &Reference) -> Result<Access, StateError> {
        let is_listed = config.shares_by_name(&object.id);
        let owner = match self.find(object).await {
            Err(_) if is_listed => None,
            found => found?,
        };
        Ok(match owner {
            Some(Owner { id, details }) if id == key.owner_id() => Access::Own(details),
            Some(Owner { details, .. }) if is_listed => Access::Shared(details),
            Some(Owner { id, .. }) if id != OPERATOR => Access::AnotherKeys,
            _ if is_listed || config.shared_objects.matches(&object.id) => Access::Shared(Arc::default()),
            _ => Access::Unowned,
        })
    }

    pub async fn is_anothers(&self, key: &Key, object: &Reference) -> Result<bool, StateError> {
        Ok(self.find(object).await?.is_some_and(|owner| owner.id != key.owner_id()))
    }

    /// A fine-tuned model is an object like any other.
    pub async fn may_use_model(&self, config: &Config, caller: &Caller, model: &str) -> bool {
        if caller.guest != 0 || !is_fine_tuned(model) {
            return true;
        }
        let access = self.access(config, &caller.key, &Reference::new(ReferenceKind::Object, model)).await;
        matches!(access, Ok(Access::Own(_) | Access::Shared(_)))
    }

    /// Makes `key` the owner, unless the object has one.
    pub async fn record(&self, key: &Key, object: &Reference, details: &Details) -> Result<(), StateError> {
        self.write(key.owner_id(), object, details).await
    }

    /// Like [`Self::record`], for a reply that was paid for and must reach the client even if the store fails.
    pub async fn record_or_remember(&self, key: &Key, object: &Reference, details: &Details) {
        if self.record(key, object, details).await.is_err()
            && matches!(self.find(object).await, Ok(None) | Err(_))
        {
            let owner = Owner { id: key.owner_id().to_owned(), details: details.clone().into() };
            self.recent.insert(record_name(object), owner);
        }
    }

    /// Keeps a shared object from becoming the property of a key in whose reply its id comes back.
    pub async fn record_shared(&self, object: &Reference) -> Result<(), StateError> {
        self.write(OPERATOR, object, &Details::default()).await
    }

    async fn find(&self, object: &Reference) -> Result<Option<Owner>, StateError> {
        let name = record_name(object);
        if let Some(owner) = self.recent.get(&name) {
            return Ok(Some(owner));
        }
        let Some(record) = self.stored.get(name.as_bytes()).await? else { return Ok(None) };
        let owner = decode(&record.value);
        self.recent.insert(name, owner.clone());
        Ok(Some(owner))
    }

    async fn write(&self, owner: &str, object: &Reference, details: &Details) -> Result<(), StateError> {
        let name = record_name(object);
        if self.recent.contains_key(&name) {
            return Ok(());
        }
        let value = format!("{owner}\n{}", serde_json::json!(details));
        let written =
            self.stored.put_if_absent(name.as_bytes(), value.as_bytes(), lifetime(object.kind)).await;
        let log = |error: &StateError| {
            tracing::warn!(key = owner, object = object.id, cause = %error, "an object's owner was not stored");
        };
        self.recent.insert(name, decode(&written.inspect_err(log)?));
        Ok(())
    }
}

/// Some servers let a client choose the id of a request, a reply or an item, so those are kept apart from objects' ids.
fn record_name(object: &Reference) -> String {
    let prefix = match object.kind {
        ReferenceKind::Reply => "reply\n",
        ReferenceKind::ImageRequest => "request\n",
        ReferenceKind::History(_) => "item\n",
        _ => "",
    };
    [prefix, &object.id.to_ascii_lowercase()].concat()
}

/// Each is longer than providers keep what the id stands for.
fn lifetime(kind: ReferenceKind) -> Duration {
    Duration::from_hours(match kind {
        ReferenceKind::Reply => 24,
        ReferenceKind::ImageRequest | ReferenceKind::History(_) => 31 * 24,
        _ => 10 * 365 * 24,
    })
}

fn decode(value: &[u8]) -> Owner {
    let text = String::from_utf8_lossy(value);
    let (id, details) = text.split_once('\n').unwrap_or((&text, ""));
    Owner { id: id.to_owned(), details: serde_json::from_str(details).unwrap_or_default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Folder;

    #[tokio::test]
    async fn a_record_that_holds_only_a_keys_name_stays_that_keys() {
        let data = tempfile::tempdir().unwrap();
        let owners = Owners::open(&Store::Folder(Folder::open(data.path()).unwrap())).unwrap();
        let [ann, bob] = ["ann", "bob"].map(|name| Key { name: name.into(), ..Key::default() });
        let file = Reference::new(ReferenceKind::Object, "file-A");
        owners.stored.put(b"file-a", b"ann", Duration::from_hours(1)).await.unwrap();

        owners.record(&bob, &file, &Details::default()).await.unwrap();

        assert_eq!(owners.is_anothers(&ann, &file).await, Ok(false));
        assert_eq!(owners.is_anothers(&bob, &file).await, Ok(true));
    }
}
