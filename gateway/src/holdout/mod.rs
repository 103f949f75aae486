//! Leaves a share of a route's conversations uncompressed, and compares their cost with that of the others.
//!
//! A request only hashes its conversation and adds to a sum in memory. The store is updated in the background.

mod conversation;
mod interval;
pub mod overview;
mod sample;
mod store;

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::json::Document;
use orkas_gateway_core::route::{Holdout, RolloutId};
use orkas_gateway_core::usage::Usage;
use parking_lot::Mutex;
use sample::{Sample, SampleTotals};
pub use store::SampleStore;
use store::{SampleBatch, Shard};

use crate::state::{Background, OpenError, Store};

const SAVE_INTERVAL: Duration = Duration::from_secs(2);

/// The conversation that a call belongs to, and its group.
#[derive(Clone, Copy, Debug)]
pub struct HoldoutMember {
    comparison: RolloutId,
    conversation: u64,
    pub is_held_out: bool,
}

impl HoldoutMember {
    /// `history` names the list of the call's messages. `None` if nothing identifies the call's conversation.
    pub fn of(
        holdout: &Holdout,
        key: &str,
        task: Option<&str>,
        headers: &HeaderMap,
        document: &Document,
        history: &str,
    ) -> Option<HoldoutMember> {
        let hash = conversation::hash(key, task, headers, document, history)?;
        // The halves are independent, so the group has no bearing on a conversation's place in the sample.
        let (draw, conversation) = ((hash >> 64) as u64, hash as u64);
        Some(HoldoutMember {
            comparison: holdout.id,
            conversation,
            is_held_out: (draw as f64) < holdout.share * u64::MAX as f64,
        })
    }
}

pub struct Holdouts {
    pub samples: SampleStore,
    unsaved: Mutex<foldhash::HashMap<Shard, Sample>>,
    /// A batch that the store has not confirmed is sent again as it is, so that it counts once.
    unconfirmed: tokio::sync::Mutex<foldhash::HashMap<Shard, SampleBatch>>,
}

impl Holdouts {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Ok(Self {
            samples: SampleStore::open(store)?,
            unsaved: Mutex::default(),
            unconfirmed: Default::default(),
        })
    }

    /// Saves what calls spent until the background work is stopped.
    pub fn start(self: Arc<Self>, background: &Background) {
        let stopping = background.stopping();
        background.spawn(async move {
            let mut is_last = false;
            while !is_last {
                is_last = tokio::time::timeout(SAVE_INTERVAL, stopping.cancelled()).await.is_ok();
                self.save().await;
            }
        });
    }

    /// A summarizer's call costs its conversation money, but is not one of the client's requests.
    pub fn count(&self, member: HoldoutMember, is_client_request: bool, usage: Usage, cost: Option<NanoUsd>) {
        let totals = SampleTotals {
            requests: u64::from(is_client_request),
            input_tokens: usage.input.0,
            nano_usd: cost.unwrap_or_default().0,
            unpriced_calls: u64::from(cost.is_none()),
        };
        self.unsaved.lock().entry(Shard::of(member)).or_default().add(member.conversation, totals);
    }

    pub async fn save(&self) {
        let mut unconfirmed = self.unconfirmed.lock().await;
        self.send(&mut unconfirmed).await;
        let ready: Vec<_> =
            self.unsaved.lock().extract_if(|shard, _| !unconfirmed.contains_key(shard)).collect();
        if !ready.is_empty() {
            unconfirmed.extend(ready.into_iter().map(|(shard, sample)| (shard, SampleBatch::new(sample))));
            self.send(&mut unconfirmed).await;
        }
    }

    /// Stops at the first failure, since the rest would only wait for the same store.
    async fn send(&self, batches: &mut foldhash::HashMap<Shard, SampleBatch>) {
        while let Some((&shard, batch)) = batches.iter().next() {
            if let Err(error) = self.samples.add(shard, batch).await {
                return tracing::warn!(cause = %error, "a holdout's figures are not saved yet");
            }
            batches.remove(&shard);
        }
    }
}
