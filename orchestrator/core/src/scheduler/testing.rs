//! An in-memory engine for tests, with a manual clock. A crash keeps only the journals.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use serde_json::{Value, json};

use super::Core;
pub use super::agent::testing::{assert_paired, calling, saying};
use crate::flow::testing::checked;
use crate::run::*;

pub struct FakeEngine {
    pub root: RunId,
    pub now: Millis,
    pub runs: BTreeMap<RunId, (Core, Vec<Entry>)>,
    pub calls: Vec<(RunId, EffectRequest)>,
    pub mail: VecDeque<Command>,
    /// Every effect that was started.
    pub performed: Vec<(RunId, EffectRequest)>,
    pub commits: usize,
    /// Messages between runs survive a crash too, and idle runs are not resumed.
    pub keeps_mail: bool,
    /// It crashes after each of these commits, before it executes a command.
    crashes: Vec<usize>,
    succeeded: HashSet<(RunId, Slot)>,
    /// The calls that were sent, and have had neither a result nor a person's decision.
    unanswered: HashSet<(RunId, Slot)>,
}

pub fn spec(flow: &str, library: &[&str]) -> Arc<RunSpec> {
    let flow = checked(flow, library).unwrap_or_else(|cause| panic!("{cause}"));
    Arc::new(flow.spec(&RunId("root".into()), Value::Null, Grant::default(), "ann").unwrap())
}

pub fn slot(node: &str) -> Slot {
    Slot { node: node.into(), item: None }
}

impl FakeEngine {
    pub fn start(flow: &str, library: &[&str]) -> Self {
        Self::crashing(spec(flow, library), Vec::new())
    }

    pub fn crashing(spec: Arc<RunSpec>, crashes: Vec<usize>) -> Self {
        let root = spec.budget.task.clone();
        let (runs, calls, performed, succeeded, unanswered) = Default::default();
        let mail = [Command::Start { run: root.clone(), spec }].into();
        let mut fake = Self {
            root,
            now: 0,
            runs,
            calls,
            mail,
            performed,
            commits: 0,
            keeps_mail: false,
            crashes,
            succeeded,
            unanswered,
        };
        fake.deliver();
        fake
    }

    pub fn step(&mut self, run: &RunId, input: Input) -> Result<(), SignalError> {
        let step = self.runs.get_mut(run).unwrap().0.step(input, self.now)?;
        self.commit(run, step);
        Ok(())
    }

    /// Returns false if it crashed.
    fn commit(&mut self, run: &RunId, step: Step) -> bool {
        let (journal, is_empty) = (&mut self.runs.get_mut(run).unwrap().1, step.events.is_empty());
        for event in step.events {
            if let Event::Ended { slot, status: NodeStatus::Succeeded, .. } = &event {
                assert!(self.succeeded.insert((run.clone(), slot.clone())), "{slot} succeeded twice");
            }
            if let Event::Answered { slot, .. } = &event {
                self.unanswered.remove(&(run.clone(), slot.clone()));
            }
            journal.push(Entry { seq: journal.len() as u64 + 1, at: self.now, event });
        }
        self.commits += usize::from(!is_empty);
        if !is_empty && self.crashes.contains(&self.commits) {
            let is_message =
                |command: &Command| matches!(command, Command::Start { .. } | Command::Send { .. });
            self.mail.extend(step.commands.into_iter().filter(is_message));
            self.crash();
            return false;
        }
        step.commands.into_iter().for_each(|command| self.execute(run, command));
        true
    }

    fn execute(&mut self, run: &RunId, command: Command) {
        match command {
            Command::Perform(request) => {
                let place = (run.clone(), request.slot.clone());
                assert!(!self.succeeded.contains(&place), "{} ran after it had finished", request.slot);
                assert!(
                    self.unanswered.insert(place) || request.again,
                    "{} was repeated unmarked",
                    request.slot
                );
                self.calls.push((run.clone(), request.clone()));
                self.performed.push((run.clone(), request));
            }
            Command::Abandon(slot) => self.calls.retain(|(of, request)| (of, &request.slot) != (run, &slot)),
            message => self.mail.push_back(message),
        }
    }

    /// Rebuilds a core from its journal, as stored.
    pub fn reload(&mut self, run: &RunId) {
        let (core, journal) = self.runs.get_mut(run).unwrap();
        let stored: Vec<Entry> = serde_json::from_slice(&serde_json::to_vec(journal).unwrap()).unwrap();
        let restored = Core::restore(run.clone(), stored).unwrap();
        assert_eq!((restored.status(), restored.is_idle()), (core.status(), core.is_idle()));
        *core = restored;
    }

    pub fn crash(&mut self) {
        self.calls.clear();
        if !self.keeps_mail {
            self.mail.clear();
        }
        for run in self.runs.keys().cloned().collect::<Vec<_>>() {
            self.reload(&run);
            if self.keeps_mail && self.runs[&run].0.is_idle() {
                continue;
            }
            let step = self.runs.get_mut(&run).unwrap().0.resume(self.now);
            if !self.commit(&run, step) {
                return;
            }
        }
    }

    /// Exports the run as the service does, and rebuilds it and its children from their journals alone.
    pub fn move_to_another_daemon(&mut self) {
        self.signal(Signal::Export { by: "ann".into(), export: self.commits.to_string() }).unwrap();
        self.deliver();
        assert!(self.calls.is_empty() && self.runs.values().all(|(core, _)| core.is_at_rest()));
        self.crash();
        self.signal(Signal::Continue { by: "ann".into() }).unwrap();
    }

    pub fn deliver_one(&mut self) {
        match self.mail.pop_front() {
            Some(Command::Start { run, spec }) => {
                let step = match self.runs.get_mut(&run) {
                    Some((core, _)) => core.report(),
                    None => {
                        let (core, step) = Core::begin(run.clone(), spec, self.now, Default::default());
                        self.runs.insert(run.clone(), (core, Vec::new()));
                        step
                    }
                };
                self.commit(&run, step);
            }
            Some(Command::Send { run, signal }) if self.runs.contains_key(&run) => {
                self.step(&run, Input::Signal(signal)).ok();
            }
            _ => {}
        }
    }

    pub fn deliver(&mut self) {
        while !self.mail.is_empty() {
            self.deliver_one();
        }
    }

    pub fn answer(&mut self, call: usize, result: Result<Value, RunError>, tokens: u64) {
        let (run, EffectRequest { slot, attempt, .. }) = self.calls.remove(call);
        if !result.as_ref().is_err_and(|failure| failure.kind == RunErrorKind::Uncertain) {
            self.unanswered.remove(&(run.clone(), slot.clone()));
        }
        let usage = Usage { output_tokens: tokens, ..Usage::default() };
        let outcome = Outcome { result: result.map(Json::new), usage };
        self.step(&run, Input::Done { slot, attempt, outcome }).unwrap();
    }

    /// Answers a call. A tool returns its arguments, but fails its first `fail` attempts. `send` is not idempotent.
    pub fn perform(&mut self, call: usize) {
        let request = &self.calls[call].1;
        let result = match &request.effect {
            Effect::Tool { tool, .. } if tool == "send" && request.again => {
                Err(RunError::new(RunErrorKind::Uncertain, "it may have been sent"))
            }
            Effect::Tool { args, .. } if args["fail"].as_u64() >= Some(request.attempt.into()) => {
                Err(RunError::new(RunErrorKind::Unavailable, "it broke"))
            }
            Effect::Tool { args, .. } => Ok(Value::clone(args)),
            Effect::Memory(call) => Ok(json!(call.scope)),
            Effect::Model(call) => Ok(json!({"content": call.messages[0]["content"]})),
        };
        self.answer(call, result, 1);
    }

    /// Runs until only time or a person can move the run.
    pub fn settle(&mut self) -> &mut Self {
        self.deliver();
        while !self.calls.is_empty() {
            self.perform(0);
            self.deliver();
        }
        self
    }

    pub fn pass(&mut self, millis: Millis) -> &mut Self {
        self.now += millis;
        for run in self.runs.keys().cloned().collect::<Vec<_>>() {
            if self.runs[&run].0.wake_at().is_some_and(|at| at <= self.now) {
                self.step(&run, Input::Clock).unwrap();
            }
        }
        self
    }

    pub fn signal(&mut self, signal: Signal) -> Result<(), SignalError> {
        self.step(&self.root.clone(), Input::Signal(signal))
    }

    /// Returns the tokens that the call or child at `slot` may use.
    pub fn reserved(&self, run: &RunId, slot: &Slot) -> u64 {
        self.runs[run].0.state.record(slot).reserved
    }

    pub fn status(&self) -> RunStatus {
        self.runs[&self.root].0.status()
    }

    fn latest<T>(&self, read: impl Fn(&Event) -> Option<T>) -> Option<T> {
        self.runs[&self.root].1.iter().rev().find_map(|entry| read(&entry.event))
    }

    /// Returns the run's output, or the cause of its failure.
    pub fn result(&self) -> Result<Value, String> {
        let result = self.latest(|event| match event {
            Event::RunEnded { error: Some(error), .. } => Some(Err(error.cause.clone())),
            Event::RunEnded { output, .. } => Some(Ok(Value::clone(output))),
            _ => None,
        });
        result.expect("the run has not ended")
    }

    pub fn ended(&self, node: &str) -> Option<NodeStatus> {
        self.latest(|event| match event {
            Event::Ended { slot: at, status, .. } if *at == slot(node) => Some(*status),
            _ => None,
        })
    }

    /// Returns the slots that were called, in order.
    pub fn called(&self) -> String {
        self.performed.iter().map(|(_, request)| request.slot.to_string()).collect::<Vec<_>>().join(" ")
    }
}
