//! Runs the real driver and its SQLite commits under seeded faults, on one thread and with a paused clock.
//!
//! The simulation plays the disk, the tools, the models and a person, and the seed picks which of them acts next.
//! Each run must end with the result that it has without faults, and every call and commit is checked on the way.

mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use fastrand::Rng;
use object_store::memory::InMemory;
use orkas_core::run::*;
use rusqlite::Connection;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::JournalEngine;
use super::folder::Folder;
use super::read::{Readers, interrupted, rows};
use super::storage::Storage;
use super::write::{Writer, id_in, run_jobs};
use crate::clock::SIMULATED_TIME;
use crate::config::Config;
use crate::effect::{EffectCall, Effects, Executor};
use crate::engine::snapshot::{self, Journal};
use crate::engine::{Engine, Result};

const SEEDS: u64 = 200;
/// A run that passes either limit is stuck. The first is below the 30 s after which timers are read again anyway.
const MAX_MILLIS_BETWEEN_COMMITS: Millis = 25_000;
const MAX_ENTRIES: usize = 1000;

type RunSlot = (RunId, Slot);
type SentCall = (RunId, EffectRequest, oneshot::Sender<Outcome>);

/// Hands each call to the simulation, after a moment in which a shutdown can still postpone it.
struct ScriptedExecutor(UnboundedSender<SentCall>);

#[async_trait::async_trait]
impl Executor for ScriptedExecutor {
    async fn execute(&self, call: EffectCall<'_>) -> Outcome {
        tokio::time::sleep(Duration::from_millis(2)).await;
        call.in_flight.set(true);
        let (reply, outcome) = oneshot::channel();
        self.0.send((call.run.clone(), call.request.clone(), reply)).ok();
        outcome.await.expect("the simulation drops no call")
    }
}

/// The state that outlives a crash, other than the database.
#[derive(Default)]
struct Simulation {
    random: Rng,
    has_faults: bool,
    now: Millis,
    last_commit: Millis,
    /// Every entry in the database, in the order of its commits.
    journal: Vec<(RunId, Entry)>,
    /// The latest event that started, paused or ended each node.
    nodes: BTreeMap<RunSlot, Event>,
    /// The writes that have reached their tool, with their outputs.
    written: BTreeMap<RunSlot, Json>,
    /// The tokens that each model call has used, or may use while it is in flight.
    tokens: BTreeMap<RunSlot, u64>,
    is_exporting: bool,
    /// An export that has yet to be imported into the emptied database.
    exported: Option<Arc<Vec<Journal>>>,
}

impl Simulation {
    /// Plays a run to its end, through any number of restarts. Returns its output and its whole journal.
    fn play(
        spec: &Arc<RunSpec>,
        folder: &mut Folder,
        seed: u64,
        has_faults: bool,
    ) -> (Json, Vec<(RunId, Entry)>) {
        let mut simulation = Self { random: Rng::with_seed(seed), has_faults, ..Self::default() };
        simulation.empty_database(&folder.connection);
        let readers = Readers::new(folder.database.clone());
        loop {
            // Dropping the runtime is the crash: none of its tasks runs again.
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            let process = simulation.run_process(spec, &mut folder.connection, readers.clone());
            if let Some(output) = runtime.unwrap().block_on(process) {
                return (output, simulation.journal);
            }
        }
    }

    /// Returns the run's output, which is null if its budget ran out, or `None` if the process ended first.
    async fn run_process(
        &mut self,
        spec: &Arc<RunSpec>,
        disk: &mut Connection,
        readers: Arc<Readers>,
    ) -> Option<Json> {
        let ((writer, mut queue), (executor, mut sent)) = (unbounded_channel(), unbounded_channel());
        let config = Arc::new(ArcSwap::from_pointee(Config::load(None).unwrap().activate(Arc::default())));
        let effects = Arc::new(Effects { config, executor: Box::new(ScriptedExecutor(executor)) });
        let storage = Storage::new(Arc::new(InMemory::new()), Writer(writer), readers);
        SIMULATED_TIME.set(Some(self.now));
        let engine = JournalEngine::resume(storage, Arc::new(InMemory::new()), effects, Arc::new(|_, _| ()));
        let engine = Arc::new(engine.await.unwrap());
        let (root, mut calls, mut jobs) = (&spec.budget.task, Vec::<SentCall>::new(), Vec::new());
        let (mut request, mut shutdown) = (None, None);
        loop {
            let is_moving = self.now - self.last_commit < MAX_MILLIS_BETWEEN_COMMITS;
            assert!(is_moving && self.journal.len() < MAX_ENTRIES, "the run is stuck at {:#?}", self.nodes);
            let is_idle = calls.is_empty() && jobs.is_empty();
            let millis =
                if self.random.u8(..if is_idle { 3 } else { 50 }) == 0 { self.random.u64(..2000) } else { 1 };
            self.now += millis;
            SIMULATED_TIME.set(Some(self.now));
            tokio::time::sleep(Duration::from_millis(millis)).await;

            jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()));
            calls.retain(|(.., reply)| !reply.is_closed());
            while let Ok(call) = sent.try_recv() {
                calls.push(call);
                self.check_call(spec, &calls);
            }
            for (run, request, _) in calls.iter().filter(|(.., reply)| !reply.is_closed()) {
                let event = self.nodes.get(&(run.clone(), request.slot.clone()));
                assert!(matches!(event, Some(Event::Started { .. })), "a call is in flight after {event:?}");
            }
            if let Some(finished) = request.take_if(|request: &mut JoinHandle<_>| request.is_finished())
                && let Ok(exported) = finished.await.unwrap()
            {
                assert!(!self.journal.is_empty(), "the start was confirmed before it was durable");
                self.exported = exported;
                if self.exported.is_some() {
                    self.is_exporting = false;
                    self.empty_database(disk);
                    return None;
                }
            }
            if let Some(Event::RunEnded { status: RunStatus::Succeeded, output, .. }) = self.last_event(root)
                && self.exported.is_none()
                && interrupted(disk).unwrap().is_empty()
            {
                let open: Vec<RunId> =
                    rows(disk, "SELECT id FROM runs WHERE status != 'succeeded'", &[], |row| id_in(row, 0))
                        .unwrap();
                assert_eq!(open, [], "these runs did not succeed with their root");
                return Some(output.clone());
            }
            if let Some(Event::RunEnded { error: Some(error), .. }) = self.last_event(root)
                && error.kind == RunErrorKind::BudgetSpent
            {
                return Some(Json::default());
            }
            let fault = if self.has_faults && !jobs.is_empty() { self.random.u8(..100) } else { u8::MAX };
            match (self.random.u8(..3), fault) {
                _ if shutdown.as_ref().is_some_and(JoinHandle::is_finished) => return None,
                // The process crashes before a commit, or the commit fails.
                (0, 0..5) => return None,
                (0, 5..8) => jobs.clear(),
                (0, 8..10) => {
                    let engine = engine.clone();
                    shutdown = Some(tokio::spawn(async move { engine.finish_calls().await }));
                }
                (0, 10) => self.is_exporting = true,
                (0, _) if !jobs.is_empty() => {
                    run_jobs(disk, &mut jobs);
                    self.last_commit = self.now;
                    self.check_commits(disk);
                    // The process crashes after a commit, before the driver learns of it.
                    if fault < 25 {
                        return None;
                    }
                }
                (1, _) if !calls.is_empty() => {
                    let (run, call, reply) = calls.remove(self.random.usize(..calls.len()));
                    let result = workload::respond(&call, &mut self.random).map(Json::new);
                    let is_billed = matches!(call.effect, Effect::Model(_)) && result.is_ok();
                    let usage = Usage { output_tokens: 100 * u64::from(is_billed), ..Usage::default() };
                    self.tokens.insert((run, call.slot), usage.tokens());
                    reply.send(Outcome { result, usage }).ok();
                }
                (2, _) if request.is_none() => {
                    request = Some(tokio::spawn(self.next_request(engine.clone(), spec)))
                }
                _ => {}
            }
        }
    }

    /// The person starts the run, retries it when it fails, answers it, and sometimes moves it to another daemon.
    /// The request returns the run's journals if it was an export.
    fn next_request(
        &mut self,
        engine: Arc<JournalEngine>,
        spec: &Arc<RunSpec>,
    ) -> impl Future<Output = Result<Option<Arc<Vec<Journal>>>>> + use<> {
        let (spec, root, by) = (spec.clone(), spec.budget.task.clone(), String::from("ann"));
        let (exported, is_new) = (self.exported.clone(), self.journal.is_empty());
        let waiting = self.nodes.iter().filter_map(|(node, event)| match event {
            Event::Waiting { wait, .. } if wait.is_for_a_person() => Some((node.clone(), wait.clone())),
            _ => None,
        });
        let waiting = self.random.choice(Vec::from_iter(waiting));
        let signal = match (self.last_event(&root), waiting) {
            _ if exported.is_some() => Some((root, Signal::Continue { by })),
            _ if self.is_exporting => Some((root, Signal::Export { by, export: self.now.to_string() })),
            (Some(Event::RunEnded { .. }), _) => Some((root, Signal::Retry { by })),
            (_, Some((node, wait))) => Some(self.answer(node, &wait, by)),
            _ => None,
        };
        async move {
            for journal in exported.iter().flat_map(|journals| journals.iter().rev()) {
                engine.import(&journal.id, journal.entries.clone()).await?;
            }
            if is_new && exported.is_none() {
                return engine.start(&spec.budget.task.clone(), spec).await.map(|_| None);
            }
            let Some((run, signal)) = signal else { return Ok(None) };
            let is_export = matches!(signal, Signal::Export { .. });
            engine.signal(&run, signal).await?;
            if !is_export {
                return Ok(None);
            }
            let journals = snapshot::collect(&*engine, &run).await?;
            snapshot::check(&journals).unwrap();
            Ok(Some(Arc::new(journals)))
        }
    }

    /// Asked about a flow's write, the person looks whether it arrived. Everything else is approved.
    fn answer(&mut self, node: RunSlot, wait: &Wait, by: String) -> (RunId, Signal) {
        let (run, slot) = node.clone();
        match (wait, self.written.get(&node).cloned()) {
            (Wait::Decision { .. }, Some(data)) => (run, Signal::Callback { slot, by, data }),
            _ => {
                self.written.remove(&node);
                (run, Signal::Approve { slot, by, data: Json::default() })
            }
        }
    }

    /// Checks the newest of the calls in flight.
    fn check_call(&mut self, spec: &RunSpec, calls: &[SentCall]) {
        let (run, request, _) = calls.last().unwrap();
        let node = (run.clone(), request.slot.clone());
        if let Effect::Tool { tool, args, .. } = &request.effect
            && tool == "send"
            && !request.again
        {
            assert!(self.written.insert(node.clone(), args.clone()).is_none(), "{node:?} wrote twice");
        }
        // Only the flows have a budget and a limit on concurrency.
        let Some(budget) = spec.budget.tokens else { return };
        let open = calls.iter().filter(|(.., reply)| !reply.is_closed());
        let reserved = open.clone().map(|(_, request, _)| match &request.effect {
            Effect::Model(call) => call.max_output_tokens.unwrap_or(0),
            _ => 0,
        });
        self.tokens.remove(&node);
        let (charged, reserved) = (self.tokens.values().sum::<u64>(), reserved.sum::<u64>());

        assert!(charged + reserved <= budget, "{charged} charged and {reserved} reserved");
        assert!(open.filter(|(other, ..)| other == run).count() <= workload::CONCURRENCY);
    }

    /// Reads the new entries from the database, and checks that a node which succeeded never starts again.
    fn check_commits(&mut self, disk: &Connection) {
        let sql = "SELECT id, body FROM entries JOIN runs ON key = run WHERE entries.rowid > ? ORDER BY entries.rowid";
        let new = rows(disk, sql, &[&(self.journal.len() as i64)], |row| Ok((id_in(row, 0)?, row.get(1)?)));
        for (run, body) in new.unwrap() {
            let entry: Entry = serde_json::from_str(String::as_str(&body)).unwrap();
            if let Event::Started { slot, .. }
            | Event::Waiting { slot, .. }
            | Event::Retrying { slot, .. }
            | Event::Answered { slot, .. }
            | Event::Ended { slot, .. } = &entry.event
            {
                let before = self.nodes.insert((run.clone(), slot.clone()), entry.event.clone());
                let had_succeeded =
                    matches!(before, Some(Event::Ended { status: NodeStatus::Succeeded, .. }));
                assert!(!had_succeeded, "{:?} follows the success of {slot} in {run}", entry.event);
            }
            self.journal.push((run, entry));
        }
    }

    fn last_event(&self, run: &RunId) -> Option<&Event> {
        self.journal.iter().rfind(|(of, _)| of == run).map(|(_, entry)| &entry.event)
    }

    fn empty_database(&mut self, disk: &Connection) {
        for table in ["entries", "runs", "audit", "letters", "labels"] {
            disk.execute(&format!("DELETE FROM {table}"), []).unwrap();
        }
        (self.journal, self.nodes) = Default::default();
    }
}

#[test]
fn crashes_failed_commits_and_moves_change_no_result() {
    let data = tempfile::tempdir().unwrap();
    let mut folder = Folder::open(data.path()).unwrap();
    folder.connection.pragma_update(None, "synchronous", "OFF").unwrap();
    let (seeds, mut compared) =
        (std::env::var("ORKAS_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap()), 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let spec = Arc::new(workload::random_spec(&mut Rng::with_seed(seed), &RunId::keyed("ann", "root")));
        let mut play = |has_faults| Simulation::play(&spec, &mut folder, seed, has_faults);
        let ((expected, _), (output, journal)) = (play(false), play(true));
        // A cancelled model call is charged its worst case, so whether the budget lasts does depend on timing.
        assert!(
            output == expected || output.is_null() || expected.is_null(),
            "{output:?} is not {expected:?}"
        );
        compared += u64::from(!output.is_null() && !expected.is_null());
        assert!(seed % 20 > 0 || play(true).1 == journal, "the same seed gave another journal");
    }
    assert!(compared >= seeds * 3 / 4, "only {compared} runs stayed within their budgets");
}
