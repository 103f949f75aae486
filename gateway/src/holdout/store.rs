//! Each group's sample in the data folder or Redis. It is split into shards, so that a write is small and
//! replicas seldom change the same record at once.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Member;
use super::sample::{Sample, Spent};
use crate::state::records::{Namespace, Record, Records, Swap};
use crate::state::{OpenError, StateError, Store};
use orkas_gateway_core::route::Id;

const NAMESPACE: Namespace = Namespace { name: "holdouts", format: 1, disk_bytes: 64 << 20 };
/// Counted from a shard's last change.
const LIFETIME: Duration = Duration::from_hours(90 * 24);
const SHARDS: u8 = 16;
const TRIES: usize = 16;
const REMEMBERED_BATCHES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shard {
    comparison: Id,
    is_held_out: bool,
    number: u8,
}

impl Shard {
    pub fn of(member: Member) -> Self {
        let Member { comparison, conversation, is_held_out } = member;
        Self { comparison, is_held_out, number: conversation as u8 % SHARDS }
    }

    fn name(self) -> Vec<u8> {
        [&self.comparison.bytes()[..], &[u8::from(self.is_held_out), self.number]].concat()
    }
}

/// What one replica counted for a shard between two saves.
pub struct Batch {
    id: u64,
    sample: Sample,
}

impl Batch {
    pub fn new(sample: Sample) -> Self {
        Self { id: fastrand::u64(..), sample }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// The ids of the latest batches in `sample`, newest first.
    batches: Vec<u64>,
    sample: Sample,
}

pub struct Samples(Records);

impl Samples {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Records::open(store, NAMESPACE).map(Self)
    }

    pub(super) async fn read(&self, comparison: Id, is_held_out: bool) -> Result<Vec<Spent>, StateError> {
        let mut conversations = Vec::new();
        for number in 0..SHARDS {
            let record = self.0.get(&Shard { comparison, is_held_out, number }.name()).await?;
            conversations.extend(decode(record.as_ref())?.sample.into_conversations());
        }
        Ok(conversations)
    }

    /// After a failure, it is safe to add the same batch again.
    pub(super) async fn add(&self, shard: Shard, batch: &Batch) -> Result<(), StateError> {
        let mut standing = self.0.get(&shard.name()).await?;
        for _ in 0..TRIES {
            let mut stored = decode(standing.as_ref())?;
            if stored.batches.contains(&batch.id) {
                return Ok(());
            }
            stored.batches.insert(0, batch.id);
            stored.batches.truncate(REMEMBERED_BATCHES);
            stored.sample.merge(&batch.sample);
            let (value, seen) =
                (serde_json::to_vec(&stored).map_err(damaged)?, standing.map(|it| it.revision));
            match self.0.compare_and_swap(&shard.name(), seen, &value, LIFETIME).await? {
                Swap::Done(_) => return Ok(()),
                Swap::Lost(theirs) => standing = theirs,
            }
        }
        Err(StateError::Failed("other replicas kept changing the holdout's record".to_owned()))
    }
}

fn decode(record: Option<&Record>) -> Result<Stored, StateError> {
    record.map_or_else(
        || Ok(Stored::default()),
        |record| serde_json::from_slice(&record.value).map_err(damaged),
    )
}

fn damaged(error: serde_json::Error) -> StateError {
    StateError::Failed(format!("a holdout's record is damaged: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::testing::Stores;

    #[test]
    fn a_batch_that_is_sent_twice_counts_once() {
        let stores = Stores::start();
        let comparison = Id::of("holdout", "*", &[], None);
        let shard = Shard::of(Member { comparison, conversation: u64::MAX, is_held_out: true });
        let batch = |requests| {
            let mut sample = Sample::default();
            sample.add(u64::MAX, Spent { requests, ..Spent::default() });
            Batch::new(sample)
        };
        for state in &stores.states {
            let (samples, first, second) = (Samples::open(&state.store).unwrap(), batch(1), batch(10));
            state.background.block_on(async {
                for batch in [&first, &second, &first] {
                    samples.add(shard, batch).await.unwrap();
                }
                assert_eq!(
                    samples.read(comparison, true).await,
                    Ok(vec![Spent { requests: 11, ..Spent::default() }])
                );
                assert_eq!(samples.read(comparison, false).await, Ok(vec![]));
            });
        }
    }
}
