//! Rollouts' progress in the data folder or Redis. Replicas and commands all change it by compare-and-swap,
//! so no leader is needed, and each stage ends only once.

use std::time::Duration;

use jiff::Timestamp;
use orkas_gateway_core::route::RolloutId;
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use crate::state::records::{Namespace, Records, SaveError};
use crate::state::{OpenError, StateError, Store};

const NAMESPACE: Namespace = Namespace { name: "rollouts", format: 1, disk_bytes: 64 << 20 };
/// Counted from the last day on which a gateway had the rollout in its configuration.
const LIFETIME: Duration = Duration::from_hours(30 * 24);

#[derive(Serialize, Deserialize)]
struct StoredProgress {
    /// Makes each day's first update a write, which renews the lifetime.
    day: i64,
    progress: Progress,
}

pub struct RolloutStore(Records);

impl RolloutStore {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Records::open(store, NAMESPACE).map(Self)
    }

    pub async fn read(&self, id: RolloutId) -> Result<Option<Progress>, StateError> {
        Ok(self.0.get_json::<StoredProgress>(&id.bytes()).await?.map(|stored| stored.progress))
    }

    /// Stores what `change` returns for the current progress. It runs again if another writer came first.
    pub async fn update(
        &self,
        id: RolloutId,
        mut change: impl FnMut(Option<Progress>) -> Progress,
    ) -> Result<Progress, SaveError> {
        let day = Timestamp::now().as_second() / 86_400;
        let change =
            |old: Option<StoredProgress>| StoredProgress { day, progress: change(old.map(|it| it.progress)) };
        Ok(self.0.update_json(&id.bytes(), LIFETIME, change).await?.progress)
    }
}
