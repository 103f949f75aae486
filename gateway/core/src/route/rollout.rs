//! A rollout as it is configured, and the name under which its state is kept.

use std::sync::Arc;

use serde_json::json;
use twox_hash::XxHash3_64;

use super::{CanarySettings, Route};
use crate::budget::Share;
use crate::context::ContextSettings;
use crate::key::Key;

#[derive(Debug)]
pub struct Shadow {
    pub id: RolloutId,
    pub candidate: Arc<Route>,
    pub share: Share,
    pub concurrent: usize,
    /// Carries the budget, and names the mirrored calls in usage, metrics and logs.
    pub key: Arc<Key>,
}

#[derive(Debug)]
pub struct Canary {
    pub id: RolloutId,
    pub candidate: Arc<Route>,
    pub settings: CanarySettings,
}

/// A hash of a route and its candidate, so another candidate starts afresh. It is stored, so the rule never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RolloutId(u64);

impl RolloutId {
    pub fn of(kind: &str, route: &str, targets: &[String], context: Option<&ContextSettings>) -> Self {
        let policy = context.map(|it| {
            let stages: Vec<_> = it.stages.iter().map(|stage| stage.name()).collect();
            let sizes = [it.budget, it.hard_cap, it.result_cap];
            let policy = json!([sizes, stages, it.summarizer, it.mode.name(), it.compact_to, it.keep_turns]);
            // Ids are stored, so a setting that is left at its default must not change one.
            if it.compact_interval == 1 { policy } else { json!([policy, it.compact_interval]) }
        });
        Self(XxHash3_64::oneshot(json!([kind, route, targets, policy]).to_string().as_bytes()))
    }

    /// Whether a conversation is within `share`. One that is stays within every larger share.
    pub fn includes(self, conversation: u64, share: Share) -> bool {
        const BUCKETS: u64 = 1_000_000;
        XxHash3_64::oneshot_with_seed(self.0, &conversation.to_le_bytes()) % BUCKETS < share.of(BUCKETS)
    }

    pub fn bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }
}
