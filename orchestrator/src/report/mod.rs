//! Derives metrics, spans and log lines from the journal. It has its own task, so it delays no run.

mod metrics;
mod trace;

use std::collections::HashMap;
use std::sync::Arc;

pub use metrics::Metrics;
use orkas_core::run::{Action, Entry, Event, Millis, RunId, Slot, TraceContext, Wait};
use orkas_shared::telemetry::is_tracing;
use tokio::sync::mpsc;

use crate::engine::{Engine, Observer};
use crate::enum_name::enum_name;

/// A commit that finds the queue full is dropped, and is read from the journal when its run next commits.
const MAX_QUEUED_COMMITS: usize = 65_536;

/// A run can end on another replica unnoticed, so the map is cleared at this size and refilled from journals.
const MAX_TRACKED_RUNS: usize = 50_000;

pub struct Reporter {
    commits: mpsc::Receiver<(RunId, Vec<Entry>)>,
    metrics: Arc<Metrics>,
    runs: HashMap<RunId, TrackedRun>,
}

struct TrackedRun {
    name: String,
    trace: TraceContext,
    began: Millis,
    seq: u64,
    open: HashMap<Slot, OpenNode>,
}

/// A node that has started and not yet ended.
struct OpenNode {
    began: Millis,
    kind: &'static str,
    action: Option<Action>,
    attempts: u32,
}

impl OpenNode {
    fn target(&self) -> &str {
        match &self.action {
            Some(Action::Tool { tool: name, .. } | Action::Model { model: name }) => name,
            _ => "",
        }
    }
}

impl Reporter {
    pub fn new(metrics: Arc<Metrics>) -> (Self, Observer) {
        let (queue, commits) = mpsc::channel(MAX_QUEUED_COMMITS);
        let observer = move |run: &RunId, entries: &[Entry]| {
            let _ = queue.try_send((run.clone(), entries.to_vec()));
        };
        (Self { commits, metrics, runs: HashMap::new() }, Arc::new(observer))
    }

    /// Reports commits until `stop` resolves and the queue is empty.
    pub async fn run(mut self, engine: Arc<dyn Engine>, stop: impl Future) {
        let mut stop = std::pin::pin!(stop);
        loop {
            let commit = tokio::select! {
                biased;
                commit = self.commits.recv() => commit,
                _ = &mut stop => None,
            };
            let Some((id, entries)) = commit else { return };
            let Some(first) = entries.first().map(|entry| entry.seq) else { continue };
            if engine.is_shared() && self.runs.len() > MAX_TRACKED_RUNS {
                self.runs.clear();
            }
            let known = self.runs.get(&id).map(|run| run.seq);
            if known.unwrap_or(0) + 1 < first {
                // Missed entries were already reported if the run is new to this process, or if other replicas share
                // it.
                let missed = engine.entries(&id, known.unwrap_or(0)).await.unwrap_or_default();
                for entry in missed.iter().take_while(|entry| entry.seq < first) {
                    self.track(&id, entry, known.is_some() && !engine.is_shared());
                }
            }
            entries.iter().for_each(|entry| self.track(&id, entry, true));
            if entries.last().is_some_and(|entry| matches!(entry.event, Event::RunEnded { .. })) {
                self.runs.remove(&id);
            }
        }
    }

    fn track(&mut self, id: &RunId, entry: &Entry, should_report: bool) {
        if let Event::RunStarted { spec } = &entry.event {
            let (name, trace) = (spec.name.clone(), spec.trace.clone());
            self.runs.insert(
                id.clone(),
                TrackedRun { name, trace, began: entry.at, seq: 0, open: HashMap::new() },
            );
        }
        let Some(run) = self.runs.get_mut(id) else { return };
        if should_report {
            report(&self.metrics, id, run, entry);
        }
        run.apply(entry);
    }
}

impl TrackedRun {
    fn apply(&mut self, entry: &Entry) {
        self.seq = entry.seq;
        let fresh = |kind| OpenNode { began: entry.at, kind, action: None, attempts: 0 };
        match &entry.event {
            Event::Started { slot, attempt, action, .. } => {
                let node = self.open.entry(slot.clone()).or_insert_with(|| fresh(""));
                (node.action, node.attempts) = (Some(action.clone()), *attempt);
                node.kind = match action {
                    Action::Tool { .. } => "tool",
                    Action::Model { .. } => "model",
                    Action::Child { .. } => "child",
                    Action::Map { .. } => "map",
                    Action::Message(_) => "message",
                };
            }
            Event::Waiting { slot, wait } => {
                let kind = match wait {
                    Wait::Approval { .. } | Wait::Question { .. } | Wait::Decision { .. } => "approval",
                    Wait::Timer { .. } => "timer",
                    Wait::Callback { .. } => "callback",
                    Wait::Child { .. } => "child",
                    Wait::Team => "team",
                };
                self.open.entry(slot.clone()).or_insert_with(|| fresh(kind));
            }
            Event::Ended { slot, .. } => drop(self.open.remove(slot)),
            _ => {}
        }
    }
}

fn report(metrics: &Metrics, id: &RunId, run: &TrackedRun, entry: &Entry) {
    match &entry.event {
        Event::RunStarted { .. } => metrics.run_started(&run.name),
        Event::RunEnded { status, error, .. } => {
            let ms = entry.at.saturating_sub(run.began);
            metrics.run_ended(&run.name, *status, ms);
            // A failure's cause may quote a prompt or an argument, so only its kind is logged.
            let failure = error.as_ref().map(|error| enum_name(&error.kind));
            let (flow, trace_id) = (&run.name, &run.trace.trace);
            tracing::info!(run = %id, flow, status = enum_name(status), failure, ms, trace_id, "run ended");
            if is_tracing() {
                trace::run_ended(id, run, *status, error.as_ref(), entry.at);
            }
        }
        Event::Stalled { slots } => {
            tracing::warn!(run = %id, agent = run.name, calls = slots.len(), "the watchdog restarts a stuck step");
            slots.iter().filter_map(|slot| run.open.get(slot)).for_each(|node| metrics.retried(node));
        }
        Event::Retrying { slot, usage, .. } => {
            let Some(node) = run.open.get(slot) else { return };
            metrics.retried(node);
            metrics.spent(&run.name, node, *usage);
        }
        Event::Ended { slot, status, error, usage, .. } => {
            let unstarted = OpenNode { began: entry.at, kind: "none", action: None, attempts: 0 };
            let node = run.open.get(slot).unwrap_or(&unstarted);
            metrics.node_ended(node, *status, entry.at);
            metrics.spent(&run.name, node, *usage);
            if is_tracing() {
                trace::node_ended((id, run), (slot, node), *status, error.as_ref(), entry.at);
            }
        }
        _ => {}
    }
}
