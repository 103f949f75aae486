//! One rollout in this process: the share that it serves, and the calls that the store has yet to hear of.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use super::metrics::Metrics;
use super::progress::{Phase, Progress};
use super::store::{Archive, Unsaved};
use super::tally::{Comparison, Side};
use super::trial::{Ending, Outcome};
use orkas_gateway_core::budget::Share;
use orkas_gateway_core::protocol::ToolCall;
use orkas_gateway_core::route::{CanarySettings, Id};

pub struct Live {
    route: String,
    metrics: Metrics,
    /// None until the store has been read, so a replica that cannot tell serves the baseline.
    share: RwLock<Share>,
    unsent: Mutex<Comparison>,
    /// Held through a sync.
    known: tokio::sync::Mutex<Known>,
    mirrors: AtomicUsize,
}

#[derive(Default)]
struct Known {
    progress: Option<Progress>,
    /// Why this run was rolled back, which the store may never have heard, or may forget.
    veto: Option<String>,
    is_cut_off: bool,
}

/// One of a shadow's `concurrent` calls.
pub struct Seat(Arc<Live>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.mirrors.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Live {
    pub(super) fn new(route: &str, metrics: Metrics) -> Self {
        let (unsent, known, mirrors) = Default::default();
        Self { route: route.to_owned(), metrics, share: RwLock::new(Share::NONE), unsent, known, mirrors }
    }

    pub fn share(&self) -> Share {
        *self.share.read()
    }

    pub fn seat(self: &Arc<Self>, most: usize) -> Option<Seat> {
        let (taken, seat) = (self.mirrors.fetch_add(1, Ordering::Relaxed), Seat(self.clone()));
        (taken < most).then_some(seat)
    }

    pub(super) fn count(&self, side: Side, ending: &Ending) {
        let Some(is_error) = ending.is_error() else { return };
        self.metrics.count_call(&self.route, "canary", side, is_error);
        let mut unsent = self.unsent.lock();
        unsent.side(side).count(is_error);
        if let Ending::Served(served) = ending {
            unsent.side(side).measure(served);
        }
    }

    pub fn skip(&self, cause: &str) {
        self.metrics.skipped.with_label_values(&[&self.route, cause]).inc();
        *self.unsent.lock().skipped.entry(cause.to_owned()).or_default() += 1;
    }

    /// Only pairs that both sides answered are measured, so that their sums cover the same requests.
    pub fn pair(&self, baseline: &Outcome, candidate: &Outcome) {
        let pair = [(Side::Baseline, baseline), (Side::Candidate, candidate)];
        let mut calls = Comparison::default();
        for (side, outcome) in pair {
            match outcome.ending {
                Ending::Refused(cause) => return self.skip(cause.code()),
                Ending::Left { .. } => return self.skip("abandoned"),
                Ending::Served(_) | Ending::Failed => {
                    calls.side(side).count(matches!(outcome.ending, Ending::Failed));
                }
            }
        }
        for (side, _) in pair {
            self.metrics.count_call(&self.route, "shadow", side, calls.side(side).errors > 0);
        }
        if let (Ending::Served(theirs), Ending::Served(ours)) = (&baseline.ending, &candidate.ending) {
            calls.baseline.measure(theirs);
            calls.candidate.measure(ours);
            if let Some((theirs, ours)) = baseline.reply.as_ref().zip(candidate.reply.as_ref()) {
                let agreement = agreement(&theirs.tool_calls(), &ours.tool_calls());
                self.metrics.tool_calls.with_label_values(&[&self.route, agreement]).inc();
                calls.tool_calls.insert(agreement.to_owned(), 1);
                let (request_id, shadow_id) = (&baseline.request_id, &candidate.request_id);
                tracing::info!(request_id, shadow_id, tool_calls = agreement, "shadow compared");
            }
        }
        *self.unsent.lock() += &calls;
    }

    /// Hands in this replica's calls, has a `canary` reviewed on everyone's, and takes up the result.
    pub(super) async fn sync(&self, archive: &Archive, id: Id, canary: Option<&CanarySettings>) {
        let mut known = self.known.lock().await;
        let (calls, now) = (std::mem::take(&mut *self.unsent.lock()), Timestamp::now());
        let merge = |stored: Option<Progress>| {
            // A store that lost its data must not bring back a canary that failed.
            let stored = stored.filter(|it| known.progress.as_ref().is_none_or(|known| it.run >= known.run));
            let mut progress = stored.or(known.progress.clone()).unwrap_or_else(|| Progress::begin(now));
            if known.progress.as_ref().is_none_or(|known| known.run == progress.run) {
                progress.add(&calls);
                if let (Some(reason), Phase::Ramping(_)) = (&known.veto, &progress.phase) {
                    progress.enter(Phase::RolledBack(reason.clone()), now);
                }
            }
            canary.inspect(|settings| progress.review(settings, now));
            progress
        };
        match archive.update(id, merge).await {
            Ok(progress) => {
                canary.inspect(|settings| self.follow(&progress, settings));
                let veto = progress.phase.reason().map(str::to_owned);
                *known = Known { progress: Some(progress), veto, is_cut_off: false };
            }
            Err(error) => {
                if !std::mem::replace(&mut known.is_cut_off, true) {
                    tracing::warn!(route = self.route, %error, "a rollout cannot reach its stored state");
                }
                if matches!(error, Unsaved::Certainly(_)) {
                    *self.unsent.lock() += &calls;
                }
                canary.inspect(|settings| self.review_alone(&mut known, settings, now));
            }
        }
    }

    /// Without the store a replica may roll back, but never advances.
    fn review_alone(&self, known: &mut Known, settings: &CanarySettings, now: Timestamp) {
        let Some(mut progress) = known.progress.clone().filter(|_| known.veto.is_none()) else { return };
        progress.add(&self.unsent.lock());
        progress.review(settings, now);
        if let Phase::RolledBack(reason) = &progress.phase {
            known.veto = Some(reason.clone());
            self.follow(&progress, settings);
        }
    }

    fn follow(&self, progress: &Progress, settings: &CanarySettings) {
        let share = progress.share(settings);
        let before = std::mem::replace(&mut *self.share.write(), share);
        self.metrics.show_canary(&self.route, &progress.phase, share);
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
fn agreement(theirs: &[ToolCall], ours: &[ToolCall]) -> &'static str {
    let [same, other_arguments, other_tools, none] = AGREEMENTS;
    match () {
        () if theirs.is_empty() && ours.is_empty() => none,
        () if theirs == ours => same,
        () if theirs.iter().map(|call| &call.name).eq(ours.iter().map(|call| &call.name)) => other_arguments,
        () => other_tools,
    }
}
