//! An issued key as it is stored, and any key as it is shown.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use orkas_gateway_core::key::{Digest, Key, Moment, Terms};
use serde::{Deserialize, Serialize};

use crate::state::{self, StateError};

/// Tells an issued key from a provider's, for the gateway and for secret scanners.
pub const PREFIX: &str = "sk-orkas-";
const HINT_CHARS: usize = 4;

/// A field that this version does not know may be a restriction, so such a key is not served.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredKey {
    /// `NAME~RANDOM`. A key that was stored without one is identified by its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub sha256: Digest,
    pub hint: String,
    pub created: Moment,
    /// The secret before the last rotation, and the end of its grace.
    pub previous: Option<(Digest, Moment)>,
    pub terms: Terms,
}

impl StoredKey {
    /// Returns a new key and its secret, which is never stored.
    pub fn generate(name: &str, terms: Terms) -> Result<(Self, String), StateError> {
        let secret = format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(state::random::<32>()?));
        let hint = secret[secret.len() - HINT_CHARS..].to_owned();
        let created = Moment(Timestamp::now());
        let id = Some(format!("{name}~{:016x}", u64::from_le_bytes(state::random()?)));
        Ok((Self { id, sha256: Digest::of(&secret), hint, created, previous: None, terms }, secret))
    }

    pub fn parse(name: &str, text: &str) -> Result<Self, StateError> {
        serde_json::from_str(text).map_err(|error| {
            StateError::Failed(format!("the stored key {name:?} cannot be read by this version: {error}"))
        })
    }

    pub fn listing(self, name: &str, key: Option<String>) -> Listing {
        let (status, hint, created) = (status(&self.terms), Some(self.hint), Some(self.created));
        let previous_until =
            self.previous.map(|(_, until)| until).filter(|until| !until.has_passed(Timestamp::now()));
        let (name, terms) = (name.to_owned(), self.terms);
        Listing {
            id: self.id.unwrap_or_else(|| name.clone()),
            name,
            key,
            source: "issued",
            status,
            hint,
            created,
            previous_until,
            terms,
        }
    }
}

#[derive(Default, Serialize)]
pub struct Listing {
    pub name: String,
    /// The key's [`Key::owner_id`].
    pub id: String,
    /// The secret, which is shown only when it is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub source: &'static str,
    pub status: &'static str,
    /// The secret's last letters.
    pub hint: Option<String>,
    pub created: Option<Moment>,
    pub previous_until: Option<Moment>,
    #[serde(flatten)]
    pub terms: Terms,
}

impl Listing {
    pub fn configured(key: &Key) -> Self {
        let (name, terms) = (key.name.clone(), key.terms());
        Self { id: name.clone(), name, source: "config", status: status(&terms), terms, ..Self::default() }
    }

    pub fn stored(name: &str, text: &str) -> Self {
        let unreadable =
            |_| Self { name: name.to_owned(), source: "issued", status: "unreadable", ..Self::default() };
        StoredKey::parse(name, text).map_or_else(unreadable, |entry| entry.listing(name, None))
    }
}

fn status(terms: &Terms) -> &'static str {
    if terms.expires.is_some_and(|at| at.has_passed(Timestamp::now())) { "expired" } else { "active" }
}
