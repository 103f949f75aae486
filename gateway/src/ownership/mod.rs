//! What the gateway knows of the objects that providers keep: whose they are, and where they are.

mod origins;
mod owners;
mod watch_store;
mod watches;

pub use origins::{Origin, Origins};
pub use owners::{Access, Details, Owners};
pub use watches::{Ending, MAX_POLL_INTERVAL, WatchPermit, Watches};

use crate::state::{OpenError, Store};

pub struct Ownership {
    pub owners: Owners,
    pub origins: Origins,
    pub watches: Watches,
}

impl Ownership {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        let owners = Owners::open(store)?;
        Ok(Self { owners, origins: Origins::open(store)?, watches: Watches::open(store)? })
    }
}
