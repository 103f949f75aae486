//! Identifies the caller by a key from the file or an issued key. While there are no keys, anyone is served.
//!
//! A known key is found in memory. The store is polled for changes, off the request path.

mod cross_site;
mod entry;
mod issued;
mod registry;
mod restore;
mod store;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use http::HeaderMap;
use jiff::Timestamp;
use orkas_gateway_core::config::{Config, ServerSettings};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::{ANONYMOUS, Caller, Digest, Key};
use orkas_gateway_core::provider::headers;
use orkas_gateway_core::settings::FieldError;
use tokio::sync::Mutex;

pub use entry::Listing;
pub use registry::{Changes, KeyError, Registry};
pub use store::KeyStore;

use crate::offload::offload_if;
use crate::state::{OpenError, State, StateError, Store};
use issued::{History, IssuedKeys};
use restore::KeyCopy;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum KeyringError {
    #[error(
        "anyone who can reach {0} could spend the providers' keys, since there are no client keys; \
         add one under `keys` or with `orkas-gateway keys create`, or pass --allow-anonymous"
    )]
    Unprotected(SocketAddr),
    #[error(transparent)]
    Open(#[from] OpenError),
}

pub struct Keyring {
    pub store: KeyStore,
    issued: ArcSwap<IssuedKeys>,
    /// When the last read of the store began, and its result.
    last_refresh: Mutex<(Instant, Result<(), StateError>)>,
    /// Only a gateway on Redis has one.
    copy: Option<Mutex<KeyCopy>>,
    anonymous: Arc<Key>,
    allow_anonymous: Option<bool>,
    is_loopback: bool,
}

impl Keyring {
    /// Fails rather than let a whole network spend the providers' keys.
    pub fn start(state: &State, config: &Config, server: &ServerSettings) -> Result<Arc<Self>, KeyringError> {
        let copy = match &state.store {
            Store::Redis(redis) => Some(Mutex::new(KeyCopy::load(redis.clone(), state.backup.clone())?)),
            Store::Folder(_) => None,
        };
        let keyring = Arc::new(Self {
            copy,
            store: KeyStore::open(&state.store)?,
            issued: ArcSwap::default(),
            last_refresh: Mutex::new((Instant::now(), Ok(()))),
            anonymous: Arc::new(Key { name: ANONYMOUS.to_owned(), ..Key::default() }),
            allow_anonymous: server.allow_anonymous,
            is_loopback: server.listen.ip().to_canonical().is_loopback(),
        });
        // Redis may be down. Callers that cannot be identified without it then get a 503.
        let _ = state.background.block_on(keyring.refresh());
        if keyring.is_unprotected(config) {
            return Err(KeyringError::Unprotected(server.listen));
        }
        let polled = keyring.clone();
        state.background.spawn_detached(async move {
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                let _ = polled.refresh().await;
            }
        });
        Ok(keyring)
    }

    /// A reload neither opens a gateway that had keys, nor locks out the guests of one that had none.
    pub fn check_reload(&self, old: &Config, new: &Config) -> Result<(), FieldError> {
        let opens = !old.keys.is_empty() && !self.has_issued() && self.admits_anyone(new);
        if opens && self.allow_anonymous.is_none() {
            return Err(FieldError::new(
                "keys",
                "with the last key gone, anyone would be served; restart to allow that",
            ));
        }
        if old.keys.is_empty() && self.is_unprotected(new) {
            return Err(FieldError::new(
                "keys",
                "providers' keys beyond loopback need a client key, or --allow-anonymous",
            ));
        }
        Ok(())
    }

    /// An issued key is taken out of `request`, since a provider may be set to get the client's credential.
    pub async fn identify(&self, config: &Config, request: &mut HeaderMap) -> Result<Caller, GatewayError> {
        let credential = headers::credential(request);
        let digest = Digest::of(credential);
        if let Some(key) = config.keys.find(&digest) {
            return unexpired_caller(key.clone());
        }
        if credential.starts_with(entry::PREFIX.as_bytes())
            && let Some(key) = self.find_issued(&digest).await?
        {
            headers::remove_credentials(request);
            return unexpired_caller(key);
        }
        match self.issued.load().history {
            History::NeverIssued if self.admits_anyone(config) => {
                if config.holds_provider_keys
                    && self.allow_anonymous.is_none()
                    && cross_site::is_from_another_site(request)
                {
                    return Err(ErrorKind::UnknownKey.error(
                        "a web page needs one of this gateway's keys; make one with `orkas-gateway keys create`",
                    ));
                }
                Ok(Caller { key: self.anonymous.clone(), guest: digest.short() })
            }
            History::Unknown if self.admits_anyone(config) => Err(StateError::Down(String::new()).into()),
            _ => Err(ErrorKind::UnknownKey.error("the API key is not one of this gateway's keys")),
        }
    }

    /// Whether this replica knows that a key was ever issued.
    pub fn has_issued(&self) -> bool {
        self.issued.load().history == History::SomeIssued
    }

    /// Loads every change that was made before this call. Concurrent callers share one read.
    pub async fn refresh(&self) -> Result<(), StateError> {
        let requested_at = Instant::now();
        let mut last = self.last_refresh.lock().await;
        if last.0 <= requested_at {
            let outcome = (Instant::now(), self.reload().await);
            if let (Ok(()), Err(error)) = (&last.1, &outcome.1) {
                tracing::warn!(cause = %error, "cannot read the issued keys; those known stay in force");
            }
            *last = outcome;
        }
        last.1.clone()
    }

    async fn reload(&self) -> Result<(), StateError> {
        let (revision, known) = (self.store.get(store::REVISION).await?, self.issued.load_full());
        if known.history == History::Unknown || revision != known.revision {
            let stored = match &self.copy {
                Some(copy) => copy.lock().await.read(revision).await?,
                None => self.store.all().await?,
            };
            let read = offload_if(true, move || IssuedKeys::read(stored, known.history)).await;
            self.issued.store(Arc::new(read.map_err(|error| StateError::Failed(error.message))?));
        } else if let Some(copy) = &self.copy {
            copy.lock().await.back_up().await;
        }
        Ok(())
    }

    /// A key that is not in memory may have just been created, so the store is read again.
    async fn find_issued(&self, digest: &Digest) -> Result<Option<Arc<Key>>, StateError> {
        if let Some(key) = self.issued.load().find(digest) {
            return Ok(Some(key));
        }
        Box::pin(self.refresh()).await?;
        Ok(self.issued.load().find(digest))
    }

    fn is_unprotected(&self, config: &Config) -> bool {
        let is_keyless = config.keys.is_empty() && self.issued.load().history == History::NeverIssued;
        is_keyless && self.allow_anonymous.is_none() && !self.admits_anyone(config)
    }

    fn admits_anyone(&self, config: &Config) -> bool {
        config.keys.is_empty()
            && self.allow_anonymous.unwrap_or(self.is_loopback || !config.holds_provider_keys)
    }
}

fn unexpired_caller(key: Arc<Key>) -> Result<Caller, GatewayError> {
    match key.expires.filter(|at| at.has_passed(Timestamp::now())) {
        Some(at) => Err(ErrorKind::UnknownKey.error(format!("the API key expired at {at}"))),
        None => Ok(Caller { key, guest: 0 }),
    }
}
