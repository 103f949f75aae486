//! Which key made each file, batch or other object that a provider keeps.

use std::time::Duration;

use crate::state::records::{Namespace, Records};
use crate::state::{OpenError, StateError, Store};

const NAMESPACE: Namespace = Namespace { name: "objects", format: 1, disk_bytes: 256 << 20 };
const LIFETIME: Duration = Duration::from_hours(5 * 365 * 24);

pub struct Owners(Records);

impl Owners {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Records::open(store, NAMESPACE).map(Self)
    }

    /// Returns the owning key's name, or `None` for an object that was not made through the gateway.
    pub async fn owner(&self, id: &str) -> Result<Option<String>, StateError> {
        let record = self.0.get(id.to_ascii_lowercase().as_bytes()).await?;
        Ok(record.map(|record| String::from_utf8_lossy(&record.value).into()))
    }

    /// The first owner stays. The object exists either way, so a failure must not keep its id from the client.
    pub async fn record(&self, id: &str, key: &str) {
        if let Err(error) =
            self.0.put_if_absent(id.to_ascii_lowercase().as_bytes(), key.as_bytes(), LIFETIME).await
        {
            tracing::warn!(key, cause = %error, "an object's owner is not recorded, so it will not be listed");
        }
    }
}
