//! The state machine of a flow. It decides which node runs next, and what follows a failure.

mod memory;
mod model;
mod progress;
mod replan;
mod start;

use std::collections::HashMap;
use std::sync::Arc;

use orkas_shared::config::did_you_mean;
use serde_json::Value;

use super::turn::{Turn, free, status_of};
use crate::flow::{FlowGraph, MAX_MAP_ITEMS, Node, NodeKind, Template, TemplateError, TemplateScope};
use crate::run::{
    Action, Digest, Event, FlowDefinition, FrozenLibrary, Json, NodeStatus, Outcome, RunError, RunErrorKind,
    SignalError, Slot, Usage,
};
use progress::{FlowProgress, MapState, SlotKey, counts_as_in_flight, key_of};

pub struct FlowMachine {
    graph: FlowGraph,
    library: Arc<FrozenLibrary>,
    /// How many calls that spend tokens each node can have in flight.
    widths: Vec<usize>,
    progress: FlowProgress,
    /// The outputs of the writes that a goal's earlier plans made.
    done_writes: HashMap<Digest, Json>,
}

/// The result of one decision.
pub enum FlowDecision {
    Acted,
    Idle,
    /// The run has this result. Its event has not been emitted yet.
    Ended(Result<Json, RunError>),
}

impl FlowMachine {
    pub fn new(flow: &FlowDefinition, library: &Arc<FrozenLibrary>) -> Result<Self, RunError> {
        let graph = FlowGraph::compile(flow).map_err(|errors| {
            let causes: Vec<_> = errors.iter().map(ToString::to_string).collect();
            RunError::refused(causes.join("; ")).at("the flow cannot be read")
        })?;
        let spends = |node: &Node| match &node.kind {
            NodeKind::Tool { name, .. } => !library.domains.contains_key(name),
            kind => matches!(kind, NodeKind::Model(_) | NodeKind::Flow { .. } | NodeKind::Agent { .. }),
        };
        let width = |node: &Node| if node.map.is_some() { graph.concurrency.min(MAX_MAP_ITEMS) } else { 1 };
        let widths: Vec<_> =
            graph.nodes.iter().map(|node| if spends(node) { width(node) } else { 0 }).collect();
        let progress = FlowProgress::new(&graph, widths.iter().sum());
        Ok(Self { graph, library: library.clone(), widths, progress, done_writes: HashMap::new() })
    }

    pub fn apply(&mut self, event: &Event) {
        self.progress.apply(&self.graph, &self.widths, event);
    }

    pub fn find(&self, slot: &Slot) -> Result<(), SignalError> {
        if self.graph.index.contains_key(&slot.node) {
            return Ok(());
        }
        let hint = did_you_mean(&slot.node, self.graph.nodes.iter().map(|node| &*node.name));
        Err(SignalError::Unknown(format!("the run has no node {:?}{hint}", slot.node)))
    }

    /// Returns false if the slot must wait until other slots release tokens.
    pub fn restart(&self, turn: &mut Turn, slot: &Slot) -> bool {
        key_of(&self.graph, slot).is_some_and(|key| self.start(turn, key))
    }

    /// Makes one decision at a time, each on the state that the last one left.
    pub fn advance(&mut self, turn: &mut Turn) {
        loop {
            turn.end_if_too_large();
            for event in turn.take_new_events() {
                self.apply(event);
            }
            if turn.state.status.has_ended() {
                return;
            }
            match self.next(turn) {
                FlowDecision::Acted => {}
                FlowDecision::Idle => return,
                FlowDecision::Ended(result) => turn.end_run(result),
            }
        }
    }

    /// Makes one decision. Every event so far must have been applied.
    pub fn next(&mut self, turn: &mut Turn) -> FlowDecision {
        let due = turn.state.slots.next_due().and_then(|slot| key_of(&self.graph, slot));
        let next = due.or(self.progress.queued.first().copied());
        if let Some(&at) = self.progress.fatal.first() {
            return FlowDecision::Ended(Err(self.failure_of(at)));
        } else if let Some(key) = self.progress.ready.pop_first() {
            self.decide(turn, key);
        } else if let Some(key) = next.filter(|_| self.has_room(turn)) {
            if !self.start(turn, key) {
                return FlowDecision::Idle;
            }
        } else if self.progress.unsettled == 0 {
            let output = self.evaluate(turn, None, "output", &self.graph.output, Template::render_shared);
            return FlowDecision::Ended(output);
        } else {
            return FlowDecision::Idle;
        }
        FlowDecision::Acted
    }

    pub fn has_room(&self, turn: &Turn) -> bool {
        turn.state.slots.in_flight() < self.graph.concurrency && turn.state.footprint.has_room_in_flight()
    }

    fn decide(&mut self, turn: &mut Turn, key @ (at, item): SlotKey) {
        let (node, state) = (&self.graph.nodes[at], &self.progress.nodes[at]);
        if item.is_some() {
            self.start(turn, key);
            return;
        }
        if let Some(items) = state.items.as_ref().filter(|items| items.open) {
            return close_map(turn, self.slot(key), items);
        }
        let wanted = match &node.when {
            Some(when) if state.should_run => self.evaluate(turn, None, "when", when, Template::is_true),
            _ => Ok(state.should_run),
        };
        match (wanted, &node.map) {
            (Err(error), _) => turn.end_slot(self.slot(key), free(Err(error))),
            (Ok(false), _) => turn.close_slot(self.slot(key), NodeStatus::Skipped),
            (Ok(true), Some(list)) => self.open_map(turn, self.slot(key), list),
            (Ok(true), None) if counts_as_in_flight(node) => drop(self.progress.queued.insert(key)),
            (Ok(true), None) => _ = self.start(turn, key),
        }
    }

    fn open_map(&self, turn: &mut Turn, slot: Slot, list: &Template) {
        let error = match self.evaluate(turn, None, "map", list, Template::render) {
            Ok(Value::Array(items)) if items.len() <= MAX_MAP_ITEMS => {
                let (attempt, action) = (turn.attempt_at(&slot), Action::Map { items: items.len() as u32 });
                return turn.emit(Event::Started { slot, attempt, action, input: Json::new(items.into()) });
            }
            Ok(Value::Array(items)) => RunError::refused(format!(
                "map: the list has {} items, and the limit is {MAX_MAP_ITEMS}",
                items.len()
            )),
            Ok(_) => RunError::refused("map: this is not a list"),
            Err(error) => error,
        };
        turn.end_slot(slot, free(Err(error)));
    }

    /// Ends the slot, or schedules its next attempt.
    pub fn on_attempt_ended(&self, turn: &mut Turn, slot: Slot, Outcome { result, usage }: Outcome) {
        let Some((at, _)) = key_of(&self.graph, &slot) else { return };
        let node = &self.graph.nodes[at];
        let result = match &node.kind {
            NodeKind::Model(model) => result.and_then(|message| model::output(model, &message)),
            _ => result,
        };
        let retries = turn.state.record(&slot).retries;
        match (result, node.retry) {
            (Err(error), Some(retry)) if retries < retry.max && is_retryable(&error) => {
                turn.retry(slot, retry, error, usage);
            }
            (result, _) => turn.end_slot(slot, Outcome { result, usage }),
        }
    }

    fn failure_of(&self, at: usize) -> RunError {
        let error = self.progress.nodes[at].error.clone().unwrap_or_else(|| RunError::refused("it failed"));
        error.at(format!("node {:?}", self.graph.nodes[at].name))
    }

    fn slot(&self, (at, item): SlotKey) -> Slot {
        Slot { node: self.graph.nodes[at].name.clone(), item }
    }

    /// Evaluates `template`, with the map item of `key` if there is one. An error names `field`.
    fn evaluate<T>(
        &self,
        turn: &Turn,
        key: Option<SlotKey>,
        field: &str,
        template: &Template,
        read: fn(&Template, &TemplateScope) -> Result<T, TemplateError>,
    ) -> Result<T, RunError> {
        let scope = TemplateScope {
            run: &turn.state.id,
            inputs: &turn.state.inputs,
            nodes: &|name| self.graph.index.get(name).map(|&at| self.progress.facts(at)),
            item: key
                .and_then(|(at, item)| Some((&self.progress.nodes[at].items.as_ref()?.list, item? as usize))),
        };
        read(template, &scope).map_err(|error| RunError::refused(error).at(field))
    }
}

/// The output has null for an item that did not succeed.
fn close_map(turn: &mut Turn, slot: Slot, items: &MapState) {
    for item in turn.state.slots.items_of(&slot.node) {
        turn.close_slot(item, NodeStatus::Cancelled);
    }
    let output = items.outputs.iter().map(|output| output.clone().unwrap_or_default()).collect();
    let error = items.error.as_ref().map(|(item, error)| error.at(format!("item {item}")));
    let status = error.as_ref().map_or(NodeStatus::Succeeded, status_of);
    turn.emit(Event::Ended { slot, status, output: Json::list(output), error, usage: Usage::default() });
}

fn is_retryable(error: &RunError) -> bool {
    !error.may_have_written
        && matches!(error.kind, RunErrorKind::Failed | RunErrorKind::Unavailable | RunErrorKind::TimedOut)
}
