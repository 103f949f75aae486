//! The flow machine: what runs next, and what a failure leads to.

mod handover;
mod memory;
mod model;
mod progress;
mod start;

use std::collections::HashMap;

use orkas_shared::config::did_you_mean;
use serde_json::Value;

use super::turn::{Turn, free, status_of};
use crate::flow::{FrozenLibrary, Kind, MAX_MAP_ITEMS, Node, Plan, Scope, Template};
use crate::run::{Action, Digest, Event, Json, NodeStatus, Outcome, RunError, RunErrorKind, Slot, Usage};
use progress::{Items, Key, Progress, key_of, takes_room};

pub struct FlowMachine {
    plan: Plan,
    library: Json,
    /// How many calls that spend tokens each node can have in flight.
    widths: Vec<usize>,
    progress: Progress,
    /// The outputs of the writes that a goal's earlier plans made.
    made: HashMap<Digest, Json>,
}

/// What came of one decision.
pub enum Next {
    Acted,
    Idle,
    /// The run's result, which has not been emitted.
    Ended(Result<Json, RunError>),
}

impl FlowMachine {
    pub fn new(flow: &Json, library: &Json) -> Result<Self, String> {
        let plan = Plan::of(flow).map_err(|cause| format!("the flow cannot be read: {cause}"))?;
        let spends = |node: &Node| match &node.kind {
            Kind::Tool { name, .. } => FrozenLibrary(library).domain(name).is_none(),
            kind => matches!(kind, Kind::Model(_) | Kind::Flow { .. } | Kind::Agent { .. }),
        };
        let width = |node: &Node| if node.map.is_some() { plan.concurrency.min(MAX_MAP_ITEMS) } else { 1 };
        let widths: Vec<_> =
            plan.nodes.iter().map(|node| if spends(node) { width(node) } else { 0 }).collect();
        let progress = Progress::new(&plan, widths.iter().sum());
        Ok(Self { plan, library: library.clone(), widths, progress, made: HashMap::new() })
    }

    pub fn apply(&mut self, event: &Event) {
        self.progress.apply(&self.plan, &self.widths, event);
    }

    pub fn find(&self, slot: &Slot) -> Result<(), String> {
        let names = self.plan.nodes.iter().map(|node| &*node.name);
        key_of(&self.plan, slot)
            .map(drop)
            .ok_or_else(|| format!("the run has no node {:?}{}", slot.node, did_you_mean(&slot.node, names)))
    }

    /// False if the slot must wait until others give tokens back.
    pub fn restart(&self, turn: &mut Turn, slot: &Slot) -> bool {
        key_of(&self.plan, slot).is_some_and(|key| self.start(turn, key))
    }

    /// Makes one decision at a time, each on the state that the last one left.
    pub fn advance(&mut self, turn: &mut Turn) {
        loop {
            turn.end_if_too_large();
            for event in turn.news() {
                self.apply(event);
            }
            if turn.ledger.status.has_ended() {
                return;
            }
            match self.next(turn) {
                Next::Acted => {}
                Next::Idle => return,
                Next::Ended(result) => turn.end_run(result),
            }
        }
    }

    /// Every event so far must have been applied.
    pub fn next(&mut self, turn: &mut Turn) -> Next {
        let due = turn.ledger.next_due().and_then(|slot| key_of(&self.plan, slot));
        let next = due.or(self.progress.queued.first().copied());
        if let Some(&at) = self.progress.fatal.first() {
            return Next::Ended(Err(self.failure_of(at)));
        } else if let Some(key) = self.progress.ready.pop_first() {
            self.decide(turn, key);
        } else if let Some(key) = next.filter(|_| self.has_room(turn)) {
            if !self.start(turn, key) {
                return Next::Idle;
            }
        } else if self.progress.unsettled == 0 {
            let output = self.evaluate(turn, None, "output", &self.plan.output, Template::render_shared);
            return Next::Ended(output);
        } else {
            return Next::Idle;
        }
        Next::Acted
    }

    pub fn has_room(&self, turn: &Turn) -> bool {
        turn.ledger.in_flight() < self.plan.concurrency && turn.ledger.footprint.has_room_in_flight()
    }

    fn decide(&mut self, turn: &mut Turn, key @ (at, item): Key) {
        let (node, state) = (&self.plan.nodes[at], &self.progress.nodes[at]);
        if item.is_some() {
            self.start(turn, key);
            return;
        }
        if let Some(items) = state.items.as_ref().filter(|items| items.open) {
            return close_map(turn, self.slot(key), items);
        }
        let wanted = match &node.when {
            Some(when) if state.called_for => self.evaluate(turn, None, "when", when, Template::holds),
            _ => Ok(state.called_for),
        };
        match (wanted, &node.map) {
            (Err(failure), _) => turn.end_slot(self.slot(key), free(Err(failure))),
            (Ok(false), _) => turn.pass_over(self.slot(key), NodeStatus::Skipped),
            (Ok(true), Some(list)) => self.open_map(turn, self.slot(key), list),
            (Ok(true), None) if takes_room(node) => drop(self.progress.queued.insert(key)),
            (Ok(true), None) => _ = self.start(turn, key),
        }
    }

    fn open_map(&self, turn: &mut Turn, slot: Slot, list: &Template) {
        let failure = match self.evaluate(turn, None, "map", list, Template::render) {
            Ok(Value::Array(items)) if items.len() <= MAX_MAP_ITEMS => {
                let (attempt, action) = (turn.attempt_at(&slot), Action::Map { items: items.len() as u32 });
                return turn.emit(Event::Started { slot, attempt, action, input: Json::new(items.into()) });
            }
            Ok(Value::Array(items)) => {
                refused(format!("map: the list has {} items, and the limit is {MAX_MAP_ITEMS}", items.len()))
            }
            Ok(_) => refused("map: this is not a list"),
            Err(failure) => failure,
        };
        turn.end_slot(slot, free(Err(failure)));
    }

    /// Ends the slot, or sets its next attempt.
    pub fn attempt_ended(&self, turn: &mut Turn, slot: Slot, Outcome { result, usage }: Outcome) {
        let Some((at, _)) = key_of(&self.plan, &slot) else { return };
        let node = &self.plan.nodes[at];
        let result = match &node.kind {
            Kind::Model(model) => result.and_then(|message| model::output(model, &message)),
            _ => result,
        };
        let retries = turn.ledger.record(&slot).retries;
        match (result, node.retry) {
            (Err(error), Some(retry)) if retries < retry.max && may_pass(&error) => {
                turn.retry(slot, retry, error, usage);
            }
            (result, _) => turn.end_slot(slot, Outcome { result, usage }),
        }
    }

    fn failure_of(&self, at: usize) -> RunError {
        let error = self.progress.nodes[at].error.clone().unwrap_or_else(|| refused("it failed"));
        error.at(format!("node {:?}", self.plan.nodes[at].name))
    }

    fn slot(&self, (at, item): Key) -> Slot {
        Slot { node: self.plan.nodes[at].name.clone(), item }
    }

    /// Reads `template`, which stands under `field`, with the item of `key` if it has one.
    fn evaluate<T>(
        &self,
        turn: &Turn,
        key: Option<Key>,
        field: &str,
        template: &Template,
        read: fn(&Template, &Scope) -> Result<T, String>,
    ) -> Result<T, RunError> {
        let scope = Scope {
            run: &turn.ledger.id,
            inputs: &turn.ledger.inputs,
            nodes: &|name| self.plan.index.get(name).map(|&at| self.progress.facts(at)),
            item: key
                .and_then(|(at, item)| Some((&self.progress.nodes[at].items.as_ref()?.list, item? as usize))),
        };
        read(template, &scope).map_err(|cause| refused(format!("{field}: {cause}")))
    }
}

/// The output has null for an item that did not succeed.
fn close_map(turn: &mut Turn, slot: Slot, items: &Items) {
    for item in turn.ledger.open_items(&slot.node) {
        turn.pass_over(item, NodeStatus::Cancelled);
    }
    let output = items.outputs.iter().map(|output| output.clone().unwrap_or_default()).collect();
    let error = items.failure.as_ref().map(|(item, error)| error.at(format!("item {item}")));
    let status = error.as_ref().map_or(NodeStatus::Succeeded, status_of);
    turn.emit(Event::Ended { slot, status, output: Json::list(output), error, usage: Usage::default() });
}

fn may_pass(failure: &RunError) -> bool {
    !failure.may_have_written
        && matches!(failure.kind, RunErrorKind::Failed | RunErrorKind::Unavailable | RunErrorKind::TimedOut)
}

fn refused(cause: impl ToString) -> RunError {
    RunError::new(RunErrorKind::Refused, cause)
}
