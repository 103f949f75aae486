//! One rollout in this process: the share that it serves, and the calls that are not saved yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;
use orkas_gateway_core::budget::Share;
use orkas_gateway_core::protocol::ToolCall;
use orkas_gateway_core::route::{CanarySettings, RolloutId};
use parking_lot::{Mutex, RwLock};

use super::metrics::RolloutMetrics;
use super::progress::{Phase, Progress};
use super::stats::{RolloutStats, Side};
use super::store::RolloutStore;
use super::trial::{CallResult, ShadowOutcome};

pub struct ActiveRollout {
    route: String,
    metrics: RolloutMetrics,
    /// It is zero until the store has been read, so a replica that does not know the stage serves the baseline.
    share: RwLock<Share>,
    unsaved: Mutex<RolloutStats>,
    /// Locked for the whole of a sync.
    known: tokio::sync::Mutex<SyncState>,
    open_copies: AtomicUsize,
}

#[derive(Default)]
struct SyncState {
    progress: Option<Progress>,
    /// Why this run was rolled back. It is kept here too, since the store may be down or lose its data.
    rollback_reason: Option<String>,
    is_store_down: bool,
}

/// One of a shadow's `concurrent` calls.
pub struct ShadowPermit(Arc<ActiveRollout>);

impl Drop for ShadowPermit {
    fn drop(&mut self) {
        self.0.open_copies.fetch_sub(1, Ordering::Relaxed);
    }
}

impl ActiveRollout {
    pub(super) fn new(route: &str, metrics: RolloutMetrics) -> Self {
        let (unsaved, known, open_copies) = Default::default();
        Self {
            route: route.to_owned(),
            metrics,
            share: RwLock::new(Share::NONE),
            unsaved,
            known,
            open_copies,
        }
    }

    pub fn share(&self) -> Share {
        *self.share.read()
    }

    pub fn try_acquire_copy(self: &Arc<Self>, limit: usize) -> Option<ShadowPermit> {
        let (open, permit) = (self.open_copies.fetch_add(1, Ordering::Relaxed), ShadowPermit(self.clone()));
        (open < limit).then_some(permit)
    }

    pub(super) fn count(&self, side: Side, result: &CallResult) {
        let Some(is_error) = result.is_error() else { return };
        self.metrics.count_call(&self.route, "canary", side, is_error);
        let mut unsaved = self.unsaved.lock();
        unsaved.side(side).count(is_error);
        if let CallResult::Served(served) = result {
            unsaved.side(side).measure(served);
        }
    }

    pub fn skip(&self, cause: &str) {
        self.metrics.skipped.with_label_values(&[&self.route, cause]).inc();
        *self.unsaved.lock().skipped.entry(cause.to_owned()).or_default() += 1;
    }

    /// Only pairs that both sides answered are measured, so that their sums cover the same requests.
    pub fn pair(&self, baseline: &ShadowOutcome, candidate: &ShadowOutcome) {
        let pair = [(Side::Baseline, baseline), (Side::Candidate, candidate)];
        let mut calls = RolloutStats::default();
        for (side, outcome) in pair {
            match outcome.result {
                CallResult::Refused(cause) => return self.skip(cause.code()),
                CallResult::HungUp { .. } => return self.skip("abandoned"),
                CallResult::Served(_) | CallResult::Failed => {
                    calls.side(side).count(matches!(outcome.result, CallResult::Failed));
                }
            }
        }
        for (side, _) in pair {
            self.metrics.count_call(&self.route, "shadow", side, calls.side(side).errors > 0);
        }
        if let (CallResult::Served(old), CallResult::Served(new)) = (&baseline.result, &candidate.result) {
            calls.baseline.measure(old);
            calls.candidate.measure(new);
            if let Some((old, new)) = baseline.reply.as_ref().zip(candidate.reply.as_ref()) {
                let agreement = agreement(&old.tool_calls(), &new.tool_calls());
                self.metrics.tool_calls.with_label_values(&[&self.route, agreement]).inc();
                calls.tool_calls.insert(agreement.to_owned(), 1);
                let (request_id, shadow_id) = (&baseline.request_id, &candidate.request_id);
                tracing::info!(request_id, shadow_id, tool_calls = agreement, "shadow compared");
            }
        }
        *self.unsaved.lock() += &calls;
    }

    /// Saves this replica's calls, reviews a `canary` on those of all replicas, and applies its new share.
    pub(super) async fn sync(&self, store: &RolloutStore, id: RolloutId, canary: Option<&CanarySettings>) {
        let mut known = self.known.lock().await;
        let (calls, now) = (std::mem::take(&mut *self.unsaved.lock()), Timestamp::now());
        let merge = |stored: Option<Progress>| {
            // A store that lost its data must not bring back a canary that failed.
            let stored = stored.filter(|it| known.progress.as_ref().is_none_or(|known| it.run >= known.run));
            let mut progress = stored.or(known.progress.clone()).unwrap_or_else(|| Progress::begin(now));
            if known.progress.as_ref().is_none_or(|known| known.run == progress.run) {
                progress.add(&calls);
                if let (Some(reason), Phase::Ramping(_)) = (&known.rollback_reason, &progress.phase) {
                    progress.enter(Phase::RolledBack(reason.clone()), now);
                }
            }
            canary.inspect(|settings| progress.review(settings, now));
            progress
        };
        match store.update(id, merge).await {
            Ok(progress) => {
                canary.inspect(|settings| self.apply_share(&progress, settings));
                let rollback_reason = progress.phase.reason().map(str::to_owned);
                *known = SyncState { progress: Some(progress), rollback_reason, is_store_down: false };
            }
            Err(error) => {
                if !std::mem::replace(&mut known.is_store_down, true) {
                    tracing::warn!(route = self.route, %error, "a rollout cannot reach its stored state");
                }
                if !error.may_be_saved {
                    *self.unsaved.lock() += &calls;
                }
                canary.inspect(|settings| self.review_locally(&mut known, settings, now));
            }
        }
    }

    /// Without the store a replica may roll back, but never advances.
    fn review_locally(&self, known: &mut SyncState, settings: &CanarySettings, now: Timestamp) {
        let Some(mut progress) = known.progress.clone().filter(|_| known.rollback_reason.is_none()) else {
            return;
        };
        progress.add(&self.unsaved.lock());
        progress.review(settings, now);
        if let Phase::RolledBack(reason) = &progress.phase {
            known.rollback_reason = Some(reason.clone());
            self.apply_share(&progress, settings);
        }
    }

    fn apply_share(&self, progress: &Progress, settings: &CanarySettings) {
        let share = progress.share(settings);
        let before = std::mem::replace(&mut *self.share.write(), share);
        self.metrics.set_canary(&self.route, &progress.phase, share);
        if before == share {
            return;
        }
        match &progress.phase {
            Phase::RolledBack(reason) => tracing::warn!(route = self.route, reason, "canary rolled back"),
            _ => tracing::info!(route = self.route, share = f64::from(share), "canary share changed"),
        }
    }
}

pub(super) const AGREEMENTS: [&str; 4] = ["same", "other_arguments", "other_tools", "none"];

/// Both lists are sorted.
fn agreement(baseline: &[ToolCall], candidate: &[ToolCall]) -> &'static str {
    let [same, other_arguments, other_tools, none] = AGREEMENTS;
    match () {
        () if baseline.is_empty() && candidate.is_empty() => none,
        () if baseline == candidate => same,
        () if baseline.iter().map(|call| &call.name).eq(candidate.iter().map(|call| &call.name)) => {
            other_arguments
        }
        () => other_tools,
    }
}
