//! Each group's sample in the data folder or Redis. It is split into shards, so that a write is small and
//! replicas seldom change the same record at once.

use std::time::Duration;

use orkas_gateway_core::route::RolloutId;
use serde::{Deserialize, Serialize};

use super::HoldoutMember;
use super::sample::{Sample, SampleTotals};
use crate::state::records::{Namespace, Records, SaveError};
use crate::state::{OpenError, StateError, Store};

const NAMESPACE: Namespace = Namespace { name: "holdouts", format: 1, disk_bytes: 64 << 20 };
/// Counted from a shard's last change.
const LIFETIME: Duration = Duration::from_hours(90 * 24);
const SHARDS: u8 = 16;
const MAX_BATCH_IDS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shard {
    comparison: RolloutId,
    is_held_out: bool,
    number: u8,
}

impl Shard {
    pub fn of(member: HoldoutMember) -> Self {
        let HoldoutMember { comparison, conversation, is_held_out } = member;
        Self { comparison, is_held_out, number: conversation as u8 % SHARDS }
    }

    fn name(self) -> Vec<u8> {
        [&self.comparison.bytes()[..], &[u8::from(self.is_held_out), self.number]].concat()
    }
}

/// What one replica counted for a shard between two saves.
pub struct SampleBatch {
    id: u64,
    sample: Sample,
}

impl SampleBatch {
    pub fn new(sample: Sample) -> Self {
        Self { id: fastrand::u64(..), sample }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct StoredShard {
    /// The ids of the latest batches in `sample`, newest first.
    batches: Vec<u64>,
    sample: Sample,
}

pub struct SampleStore(Records);

impl SampleStore {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Records::open(store, NAMESPACE).map(Self)
    }

    pub(super) async fn read(
        &self,
        comparison: RolloutId,
        is_held_out: bool,
    ) -> Result<Vec<SampleTotals>, StateError> {
        let mut conversations = Vec::new();
        for number in 0..SHARDS {
            let stored =
                self.0.get_json::<StoredShard>(&Shard { comparison, is_held_out, number }.name()).await?;
            conversations.extend(stored.unwrap_or_default().sample.into_conversations());
        }
        Ok(conversations)
    }

    /// After a failure, it is safe to add the same batch again.
    pub(super) async fn add(&self, shard: Shard, batch: &SampleBatch) -> Result<(), SaveError> {
        let merge = |stored: Option<StoredShard>| {
            let mut stored = stored.unwrap_or_default();
            if !stored.batches.contains(&batch.id) {
                stored.batches.insert(0, batch.id);
                stored.batches.truncate(MAX_BATCH_IDS);
                stored.sample.merge(&batch.sample);
            }
            stored
        };
        self.0.update_json(&shard.name(), LIFETIME, merge).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::testing::Stores;

    #[test]
    fn a_batch_that_is_sent_twice_counts_once() {
        let stores = Stores::start();
        let comparison = RolloutId::of("holdout", "*", &[], None);
        let shard = Shard::of(HoldoutMember { comparison, conversation: u64::MAX, is_held_out: true });
        let batch = |requests| {
            let mut sample = Sample::default();
            sample.add(u64::MAX, SampleTotals { requests, ..SampleTotals::default() });
            SampleBatch::new(sample)
        };
        for state in &stores.states {
            let (samples, first, second) = (SampleStore::open(&state.store).unwrap(), batch(1), batch(10));
            state.background.block_on(async {
                for batch in [&first, &second, &first] {
                    samples.add(shard, batch).await.unwrap();
                }
                assert_eq!(
                    samples.read(comparison, true).await,
                    Ok(vec![SampleTotals { requests: 11, ..SampleTotals::default() }])
                );
                assert_eq!(samples.read(comparison, false).await, Ok(vec![]));
            });
        }
    }
}
