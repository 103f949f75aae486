//! Who is calling: a key from the file, an issued key or, while there are none, anyone.
//!
//! A known key is found in memory. The store is polled for changes, off the request path.

mod entry;
mod issued;
mod origin;
mod registry;
mod shelf;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use http::HeaderMap;
use jiff::Timestamp;
use tokio::sync::Mutex;

pub use entry::Listing;
pub use registry::{Changes, KeyError, Registry};
pub use shelf::Shelf;

use crate::offload::offload_if;
use crate::state::{State, StateError};
use issued::{History, Issued};
use orkas_gateway_core::config::{Config, ServerSettings};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::Digest;
use orkas_gateway_core::key::{ANONYMOUS, Caller, Key};
use orkas_gateway_core::provider::headers;

const POLL: Duration = Duration::from_millis(250);

pub struct Keyring {
    pub shelf: Shelf,
    issued: ArcSwap<Issued>,
    /// When the last look at the store began, and how it went.
    last_look: Mutex<(Instant, Result<(), StateError>)>,
    anonymous: Arc<Key>,
    allow_anonymous: Option<bool>,
    is_loopback: bool,
}

impl Keyring {
    /// Fails rather than let a whole network spend the providers' keys.
    pub fn start(state: &State, config: &Config, server: &ServerSettings) -> Result<Arc<Self>, String> {
        let keyring = Arc::new(Self {
            shelf: Shelf::open(&state.store)?,
            issued: ArcSwap::default(),
            last_look: Mutex::new((Instant::now(), Ok(()))),
            anonymous: Arc::new(Key { name: ANONYMOUS.to_owned(), ..Key::default() }),
            allow_anonymous: server.allow_anonymous,
            is_loopback: server.listen.ip().to_canonical().is_loopback(),
        });
        // Redis may be down, and then callers that only it could vouch for get a 503.
        let _ = state.background.block_on(keyring.refresh());
        if keyring.is_unprotected(config) {
            return Err(format!(
                "anyone who can reach {} could spend the providers' keys, since there are no client keys; \
                 add one under `keys` or with `orkas-gateway keys create`, or pass --allow-anonymous",
                server.listen
            ));
        }
        let polled = keyring.clone();
        state.background.spawn_detached(async move {
            loop {
                tokio::time::sleep(POLL).await;
                let _ = polled.refresh().await;
            }
        });
        Ok(keyring)
    }

    /// A reload neither opens a gateway that had keys, nor locks out the guests of one that had none.
    pub fn check_reload(&self, old: &Config, new: &Config) -> Result<(), String> {
        let opens = !old.keys.is_empty() && !self.has_issued() && self.admits_anyone(new);
        if opens && self.allow_anonymous.is_none() {
            return Err(
                "keys: with the last key gone, anyone would be served; restart to allow that".to_owned()
            );
        }
        if old.keys.is_empty() && self.is_unprotected(new) {
            return Err(
                "keys: providers' keys beyond loopback need a client key, or --allow-anonymous".to_owned()
            );
        }
        Ok(())
    }

    /// An issued key is taken out of `request`, since a provider may be set to get the client's credential.
    pub async fn identify(&self, config: &Config, request: &mut HeaderMap) -> Result<Caller, GatewayError> {
        let credential = headers::credential(request);
        let digest = Digest::of(credential);
        if let Some(key) = config.keys.find(&digest) {
            return admit(key.clone());
        }
        if credential.starts_with(entry::PREFIX.as_bytes())
            && let Some(key) = self.find_issued(&digest).await?
        {
            headers::remove_credentials(request);
            return admit(key);
        }
        match self.issued.load().history {
            History::NeverIssued if self.admits_anyone(config) => {
                if config.holds_provider_keys
                    && self.allow_anonymous.is_none()
                    && origin::is_from_another_site(request)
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

    /// Takes in every change made before this call. Callers that wait together share one look.
    pub async fn refresh(&self) -> Result<(), StateError> {
        let asked = Instant::now();
        let mut last = self.last_look.lock().await;
        if last.0 <= asked {
            let look = (Instant::now(), self.look().await);
            if let (Ok(()), Err(error)) = (&last.1, &look.1) {
                tracing::warn!(cause = %error, "cannot read the issued keys; those known stay in force");
            }
            *last = look;
        }
        last.1.clone()
    }

    async fn look(&self) -> Result<(), StateError> {
        let (revision, known) = (self.shelf.get(shelf::REVISION).await?, self.issued.load_full());
        if known.history == History::Unknown || revision != known.revision {
            let stored = self.shelf.all().await?;
            let read = offload_if(true, move || Issued::read(stored, known.history)).await;
            self.issued.store(Arc::new(read.map_err(|refusal| StateError::Failed(refusal.message))?));
        }
        Ok(())
    }

    /// A key that is not in memory may be only a moment old, so the store gets the last word.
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

fn admit(key: Arc<Key>) -> Result<Caller, GatewayError> {
    match key.expires.filter(|at| at.has_passed(Timestamp::now())) {
        Some(at) => Err(ErrorKind::UnknownKey.error(format!("the API key expired at {at}"))),
        None => Ok(Caller { key, guest: 0 }),
    }
}
