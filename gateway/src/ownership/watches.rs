//! The background responses that this process follows until they end. Each is settled by exactly one holder.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use orkas_gateway_core::catalogue::ServiceTier;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::pricing::UsageDetails;
use orkas_gateway_core::usage::Usage;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::watch_store::{LEASE, WatchStore};
use crate::state::{OpenError, StateError, Store};

const MAX_WATCHED: usize = 10_000;
const MAX_WATCHED_PER_KEY: usize = 1_000;
pub const MAX_POLL_INTERVAL: Duration = Duration::from_secs(15);
/// How long a client that has read a response's end waits for it to be billed.
const BILLING_TIMEOUT: Duration = Duration::from_secs(2);

/// What the provider said of a response that has ended.
#[derive(Clone)]
pub struct Ending {
    pub usage: Option<Usage>,
    pub service_tier: Option<ServiceTier>,
    pub details: UsageDetails,
}

/// The sender is dropped once the ending has been billed.
type Report = (Ending, oneshot::Sender<()>);

#[derive(Default)]
struct Held {
    total: usize,
    by_key: HashMap<String, usize>,
    by_id: HashMap<String, mpsc::Sender<Report>>,
}

struct Shared {
    store: WatchStore,
    held: Mutex<Held>,
}

pub struct Watches {
    shared: Arc<Shared>,
    pub running: TaskTracker,
    pub stopping: CancellationToken,
}

impl Watches {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        let shared = Arc::new(Shared { store: WatchStore::open(store)?, held: Mutex::default() });
        Ok(Self { shared, running: TaskTracker::new(), stopping: CancellationToken::new() })
    }

    /// Returns a place for a new background response, unless the gateway or the key has too many.
    pub fn permit(&self, caller: &Caller) -> Result<WatchPermit, GatewayError> {
        let permit = self.permit_for_inherited(caller);
        let held = self.shared.held.lock();
        let message = if caller.guest == 0 && held.by_key[&permit.key] > MAX_WATCHED_PER_KEY {
            format!("this key already has {MAX_WATCHED_PER_KEY} background responses running")
        } else if held.total > MAX_WATCHED {
            format!("{MAX_WATCHED} background responses are already running")
        } else {
            return Ok(permit);
        };
        Err(ErrorKind::RateLimited.error(message).retry_after(MAX_POLL_INTERVAL))
    }

    /// A response that is already running is never refused.
    pub fn permit_for_inherited(&self, caller: &Caller) -> WatchPermit {
        let (key, mut held) = (caller.key.owner_id().to_owned(), self.shared.held.lock());
        held.total += 1;
        *held.by_key.entry(key.clone()).or_default() += 1;
        WatchPermit { shared: self.shared.clone(), key, holder: fastrand::u64(..), registration: None }
    }

    /// Hands an ending that a client has read to the response's watch, if this process has it.
    pub async fn report(&self, caller: &Caller, response: &str, ending: Ending) {
        let watch = self.shared.held.lock().by_id.get(&watch_id(caller.key.owner_id(), response)).cloned();
        let (billed, when_billed) = oneshot::channel();
        if watch.is_some_and(|watch| watch.try_send((ending, billed)).is_ok()) {
            let _ = tokio::time::timeout(BILLING_TIMEOUT, when_billed).await;
        }
    }

    /// Whether other processes share the store, so that [`Self::take_over`] must be repeated.
    pub fn is_in_fleet(&self) -> bool {
        matches!(self.shared.store, WatchStore::Redis(..))
    }

    /// Renews this process's leases, and returns the stored watches that it must now follow too.
    pub async fn take_over(&self) -> Result<Vec<String>, StateError> {
        self.shared.store.renew(&self.ids(), LEASE).await?;
        self.shared.store.take_over().await
    }

    /// Leaves the responses that are still running to the next process. Call it before usage is flushed.
    pub async fn stop(&self) {
        let ids = self.ids();
        self.stopping.cancel();
        self.running.close();
        self.running.wait().await;
        // If this fails, the leases run out by themselves.
        let _ = self.shared.store.renew(&ids, Duration::ZERO).await;
    }

    fn ids(&self) -> Vec<String> {
        self.shared.held.lock().by_id.keys().cloned().collect()
    }
}

/// One response's place among those that are watched.
pub struct WatchPermit {
    shared: Arc<Shared>,
    key: String,
    holder: u64,
    registration: Option<(String, mpsc::Receiver<Report>)>,
}

impl WatchPermit {
    /// Returns false if this process already has a watch of that response.
    pub fn register(&mut self, response: &str) -> bool {
        let (id, mut held) = (watch_id(&self.key, response), self.shared.held.lock());
        if held.by_id.contains_key(&id) {
            return false;
        }
        let (sender, reports) = mpsc::channel(1);
        held.by_id.insert(id.clone(), sender);
        self.registration = Some((id, reports));
        true
    }

    pub fn is_registered(&self) -> bool {
        self.registration.is_some()
    }

    /// Stores what a later process needs in order to take over.
    pub async fn store(&self, value: String) {
        if let Some((id, _)) = &self.registration
            && let Err(error) = self.shared.store.add(id, value).await
        {
            tracing::warn!(cause = %error, "a background response will not be picked up after a restart");
        }
    }

    /// Ends the watch, and returns whether this holder is the one that settles it.
    pub async fn remove(&self) -> Result<bool, StateError> {
        let Some((id, _)) = &self.registration else { return Ok(true) };
        self.shared.store.remove(id, self.holder).await
    }

    /// Waits for [`Watches::report`].
    pub async fn reported(&mut self) -> Option<Report> {
        self.registration.as_mut()?.1.recv().await
    }
}

impl Drop for WatchPermit {
    fn drop(&mut self) {
        let mut held = self.shared.held.lock();
        held.total -= 1;
        match held.by_key.get_mut(&self.key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(held.by_key.remove(&self.key)),
        }
        if let Some((id, _)) = &self.registration {
            held.by_id.remove(id);
        }
    }
}

fn watch_id(owner: &str, response: &str) -> String {
    format!("{owner} {response}")
}

#[cfg(test)]
mod tests {
    use orkas_gateway_core::key::Key;

    use super::*;
    use crate::state::Folder;

    #[test]
    fn a_key_that_parks_background_responses_leaves_room_for_others() {
        let data = tempfile::tempdir().unwrap();
        let watches = Watches::open(&Store::Folder(Folder::open(data.path()).unwrap())).unwrap();
        let caller =
            |name: &str| Caller { key: Arc::new(Key { name: name.into(), ..Key::default() }), guest: 0 };

        let mut parked: Vec<_> =
            (0..MAX_WATCHED).map_while(|_| watches.permit(&caller("ann")).ok()).collect();

        assert_eq!(parked.len(), MAX_WATCHED_PER_KEY);
        assert!(watches.permit(&caller("bob")).is_ok());
        parked.pop();
        assert!(watches.permit(&caller("ann")).is_ok());
    }
}
