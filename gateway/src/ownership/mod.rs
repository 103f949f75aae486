//! What the gateway knows of the objects that providers keep: whose they are, and where they are.

mod origins;
mod owners;
mod watches;

pub use origins::{Origin, Origins};
pub use watches::{MAX_POLL_INTERVAL, Watches};

use crate::state::{OpenError, Store};

pub struct Ownership {
    pub owners: owners::Owners,
    pub origins: Origins,
    pub watches: Watches,
}

impl Ownership {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        let owners = owners::Owners::open(store)?;
        Ok(Self { owners, origins: Origins::open(store)?, watches: Watches::default() })
    }
}
