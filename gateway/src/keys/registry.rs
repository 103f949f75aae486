//! Creates, changes and revokes keys, for the command line and the admin port alike.

use std::time::Duration;

use jiff::Timestamp;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::key::{ANONYMOUS, Moment, Terms};
use orkas_gateway_core::settings::check_name;
use serde_json::{Map, Value, json};

use super::entry::{Listing, StoredKey};
use super::store::{KeyStore, MAX_KEYS, REVISION, WriteOutcome};
use crate::state::StateError;

const MAX_TERMS_BYTES: usize = 4096;
/// Each lost race is another writer's success, so this many writers of one key all get through.
const MAX_ATTEMPTS: usize = 32;

/// A JSON merge patch of [`Terms`], in which `expires` may also be a duration from now.
pub type Changes = Map<String, Value>;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no key named {0:?}")]
    Missing(String),
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    State(#[from] StateError),
}

pub struct Registry<'a> {
    pub store: &'a KeyStore,
    pub config: &'a Config,
}

impl Registry<'_> {
    pub async fn list(&self) -> Result<Vec<Listing>, KeyError> {
        let mut stored = self.store.all().await?;
        stored.remove(REVISION);
        let issued = stored.iter().map(|(name, text)| Listing::stored(name, text));
        let mut keys: Vec<_> = self.config.keys.iter().map(Listing::configured).chain(issued).collect();
        keys.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(keys)
    }

    pub async fn show(&self, name: &str) -> Result<Listing, KeyError> {
        match self.config.keys.named(name) {
            Some(key) => Ok(Listing::configured(key)),
            None => Ok(Listing::stored(name, &self.stored(name).await?)),
        }
    }

    pub async fn create(&self, name: &str, changes: &Changes) -> Result<Listing, KeyError> {
        check_name("name", name).map_err(|error| KeyError::Invalid(error.cause))?;
        if name == ANONYMOUS || name.chars().all(|letter| letter == '.') {
            return Err(KeyError::Invalid(format!("the name {name:?} is reserved")));
        }
        let taken = || KeyError::Conflict(format!("a key named {name:?} exists already"));
        if self.config.keys.named(name).is_some() {
            return Err(taken());
        }
        let (entry, secret) = StoredKey::generate(name, self.apply_changes(&Terms::default(), changes)?)?;
        match self.store.swap(name, [None, Some(to_json(&entry)?)]).await? {
            WriteOutcome::Done => Ok(entry.listing(name, Some(secret))),
            WriteOutcome::Conflict => Err(taken()),
            WriteOutcome::Full => {
                Err(KeyError::Conflict(format!("there are {MAX_KEYS} keys already; revoke some")))
            }
        }
    }

    pub async fn update(&self, name: &str, changes: &Changes) -> Result<Listing, KeyError> {
        self.edit(name, |old| {
            Ok((StoredKey { terms: self.apply_changes(&old.terms, changes)?, ..old }, None))
        })
        .await
    }

    /// The old secret works for `grace` longer. The key keeps its identity, terms and spend.
    pub async fn rotate(&self, name: &str, grace: Duration) -> Result<Listing, KeyError> {
        let until = from_now(grace)?;
        let rotated = |old: StoredKey| {
            let previous = (!grace.is_zero()).then_some((old.sha256, until));
            let (new, secret) = StoredKey::generate(name, old.terms)?;
            Ok((StoredKey { id: old.id, previous, created: old.created, ..new }, Some(secret)))
        };
        self.edit(name, rotated).await
    }

    pub async fn revoke(&self, name: &str) -> Result<Listing, KeyError> {
        for _ in 0..MAX_ATTEMPTS {
            let before = self.stored(name).await?;
            let listing =
                Listing { status: "revoked", previous_until: None, ..Listing::stored(name, &before) };
            if let WriteOutcome::Done = self.store.swap(name, [Some(before), None]).await? {
                return Ok(listing);
            }
        }
        Err(too_many_conflicts(name))
    }

    async fn edit(
        &self,
        name: &str,
        change: impl Fn(StoredKey) -> Result<(StoredKey, Option<String>), KeyError>,
    ) -> Result<Listing, KeyError> {
        for _ in 0..MAX_ATTEMPTS {
            let before = self.stored(name).await?;
            let (after, secret) = change(StoredKey::parse(name, &before)?)?;
            if let WriteOutcome::Done = self.store.swap(name, [Some(before), Some(to_json(&after)?)]).await? {
                return Ok(after.listing(name, secret));
            }
        }
        Err(too_many_conflicts(name))
    }

    async fn stored(&self, name: &str) -> Result<String, KeyError> {
        let found = self.store.get(name).await?.filter(|_| name != REVISION);
        found.ok_or_else(|| match self.config.keys.named(name) {
            Some(_) => {
                KeyError::Conflict(format!("the key {name:?} is in the configuration file; change it there"))
            }
            None => KeyError::Missing(name.to_owned()),
        })
    }

    fn apply_changes(&self, terms: &Terms, changes: &Changes) -> Result<Terms, KeyError> {
        let mut merged = json!(terms);
        merge(&mut merged, changes);
        if let Some(Ok(span)) = changes.get("expires").and_then(Value::as_str).map(humantime::parse_duration)
        {
            merged["expires"] = json!(from_now(span)?);
        }
        let terms: Terms =
            serde_path_to_error::deserialize(merged).map_err(|error| KeyError::Invalid(error.to_string()))?;
        if let Some(past) =
            terms.expires.filter(|at| changes.contains_key("expires") && at.has_passed(Timestamp::now()))
        {
            return Err(KeyError::Invalid(format!("expires: {past} has passed")));
        }
        if let Some(team) = terms.team.as_ref().filter(|_| changes.contains_key("team")) {
            self.config.teams.find(team).map_err(|cause| KeyError::Invalid(format!("the key {cause}")))?;
        }
        Ok(terms)
    }
}

/// RFC 7396, but a budget, which is stored as a list, is always replaced whole.
fn merge(target: &mut Value, changes: &Changes) {
    let Some(fields) = target.as_object_mut() else { return };
    for (field, change) in changes {
        match (fields.get_mut(field), change) {
            (Some(inner @ Value::Object(_)), Value::Object(changes)) => merge(inner, changes),
            (Some(_), Value::Null) => drop(fields.remove(field)),
            _ => drop(fields.insert(field.clone(), change.clone())),
        }
    }
}

fn from_now(span: Duration) -> Result<Moment, KeyError> {
    let too_long = |_| KeyError::Invalid(format!("{} is too long", humantime::format_duration(span)));
    Timestamp::now().checked_add(span).map(Moment).map_err(too_long)
}

fn to_json(entry: &StoredKey) -> Result<String, KeyError> {
    if json!(entry.terms).to_string().len() > MAX_TERMS_BYTES {
        return Err(KeyError::Invalid(format!("a key's terms can take at most {MAX_TERMS_BYTES} bytes")));
    }
    Ok(json!(entry).to_string())
}

fn too_many_conflicts(name: &str) -> KeyError {
    KeyError::Conflict(format!("others keep changing the key {name:?}; try again"))
}
