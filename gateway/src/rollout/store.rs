//! Rollouts' progress in the data folder or Redis. Replicas and commands all change it by compare-and-swap,
//! so no leader is needed, and a stage is left once.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use crate::state::records::{Namespace, Records, Swap};
use crate::state::{OpenError, StateError, Store};
use orkas_gateway_core::route::Id;

const NAMESPACE: Namespace = Namespace { name: "rollouts", format: 1, disk_bytes: 64 << 20 };
/// Counted from the last day on which a gateway had the rollout in its configuration.
const LIFETIME: Duration = Duration::from_hours(30 * 24);
const TRIES: usize = 16;

#[derive(PartialEq, Serialize, Deserialize)]
struct Stored {
    /// Makes each day's first look a write, which renews the lifetime.
    day: i64,
    progress: Progress,
}

#[derive(Debug, thiserror::Error)]
pub enum Unsaved {
    #[error("{0}")]
    Certainly(StateError),
    /// The write was sent, and no answer came.
    #[error("{0}")]
    Perhaps(StateError),
}

pub struct Archive(Records);

impl Archive {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Records::open(store, NAMESPACE).map(Self)
    }

    pub async fn read(&self, id: Id) -> Result<Option<Progress>, StateError> {
        let record = self.0.get(&id.bytes()).await?;
        record.map(|record| Ok(decode(&record.value)?.progress)).transpose()
    }

    /// Stores what `change` makes of the standing progress. It runs again if another writer came first.
    pub async fn update(
        &self,
        id: Id,
        mut change: impl FnMut(Option<Progress>) -> Progress,
    ) -> Result<Progress, Unsaved> {
        let mut standing = self.0.get(&id.bytes()).await.map_err(Unsaved::Certainly)?;
        for _ in 0..TRIES {
            let old =
                standing.as_ref().map(|it| decode(&it.value)).transpose().map_err(Unsaved::Certainly)?;
            let progress = change(old.as_ref().map(|old| old.progress.clone()));
            let new = Stored { day: Timestamp::now().as_second() / 86_400, progress };
            if old.as_ref() == Some(&new) {
                return Ok(new.progress);
            }
            let value = serde_json::to_vec(&new).map_err(|error| Unsaved::Certainly(damaged(error)))?;
            match self.0.compare_and_swap(&id.bytes(), standing.map(|it| it.revision), &value, LIFETIME).await
            {
                Ok(Swap::Done(_)) => return Ok(new.progress),
                Ok(Swap::Lost(theirs)) => standing = theirs,
                Err(error @ StateError::Down(_)) => return Err(Unsaved::Certainly(error)),
                Err(error) => return Err(Unsaved::Perhaps(error)),
            }
        }
        Err(Unsaved::Certainly(StateError::Failed("other replicas kept changing the rollout".to_owned())))
    }
}

fn decode(value: &[u8]) -> Result<Stored, StateError> {
    serde_json::from_slice(value).map_err(damaged)
}

fn damaged(error: serde_json::Error) -> StateError {
    StateError::Failed(format!("a rollout's record is damaged: {error}"))
}
