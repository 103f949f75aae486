//! Computes from a flow's events which nodes are ready. An event takes time only for its own node's edges.

use std::collections::BTreeSet;

use crate::flow::{FlowGraph, Node, NodeKind, NodeResult, OnFailure};
use crate::run::{Action, Event, Json, NodeStatus, RunError, Slot};

/// A slot, with its node by index.
pub type SlotKey = (usize, Option<u32>);

pub struct FlowProgress {
    pub nodes: Vec<NodeState>,
    /// The slots to decide on at once.
    pub ready: BTreeSet<SlotKey>,
    /// The slots to start when `concurrency` has room.
    pub queued: BTreeSet<SlotKey>,
    /// Nodes whose failure fails the run.
    pub fatal: Vec<usize>,
    pub unsettled: usize,
    /// How many calls that spend tokens could still be in flight together.
    pub max_spending_calls: usize,
}

pub struct NodeState {
    /// How it last ended.
    pub status: NodeStatus,
    pub output: Json,
    pub error: Option<RunError>,
    /// It is a root, one of its `needs` ran, or it is a failed node's alternate. Otherwise it is skipped.
    pub should_run: bool,
    pub items: Option<MapState>,
    unmet: usize,
    /// Its dependents have been updated, and it never runs again.
    settled: bool,
}

pub struct MapState {
    pub list: Json,
    pub outputs: Vec<Option<Json>>,
    pub unfinished: usize,
    /// The first item that failed.
    pub error: Option<(u32, RunError)>,
    /// The node has started and not ended.
    pub open: bool,
}

pub fn key_of(graph: &FlowGraph, slot: &Slot) -> Option<SlotKey> {
    graph.index.get(&slot.node).map(|&at| (at, slot.item))
}

pub fn counts_as_in_flight(node: &Node) -> bool {
    matches!(
        node.kind,
        NodeKind::Tool { .. }
            | NodeKind::Memory { .. }
            | NodeKind::Model(_)
            | NodeKind::Flow { .. }
            | NodeKind::Agent { .. }
    )
}

impl FlowProgress {
    pub fn new(graph: &FlowGraph, max_spending_calls: usize) -> Self {
        let is_root = |node: &Node| node.needs.is_empty() && node.alternate_of.is_none();
        let nothing = Json::default();
        let nodes = graph.nodes.iter().map(|node| NodeState {
            status: NodeStatus::Pending,
            output: nothing.clone(),
            error: None,
            should_run: is_root(node),
            items: None,
            unmet: node.needs.len(),
            settled: false,
        });
        Self {
            nodes: nodes.collect(),
            ready: (0..graph.nodes.len())
                .filter(|&at| is_root(&graph.nodes[at]))
                .map(|at| (at, None))
                .collect(),
            queued: BTreeSet::new(),
            fatal: Vec::new(),
            unsettled: graph.nodes.len(),
            max_spending_calls,
        }
    }

    pub fn facts(&self, at: usize) -> NodeResult<'_> {
        let node = &self.nodes[at];
        (node.status, &node.output, node.error.as_ref().map(|error| error.cause.as_str()))
    }

    /// `widths` holds each node's share of `max_spending_calls`.
    pub fn apply(&mut self, graph: &FlowGraph, widths: &[usize], event: &Event) {
        let slot = match event {
            Event::Started { slot, .. } | Event::Waiting { slot, .. } | Event::Ended { slot, .. } => slot,
            Event::RunReopened { .. } => return self.reopen(graph),
            _ => return,
        };
        let Some(key @ (at, item)) = key_of(graph, slot) else { return };
        self.ready.remove(&key);
        self.queued.remove(&key);
        match (event, item) {
            (Event::Started { action: Action::Map { items }, input, .. }, _) => {
                self.open_items(&graph.nodes[at], at, input, *items);
            }
            (Event::Ended { status, output, error, .. }, Some(item)) => {
                self.end_item(&graph.nodes[at], (at, item), *status, output, error.as_ref());
            }
            (Event::Ended { status, output, error, .. }, None) => {
                let state = &mut self.nodes[at];
                (state.status, state.output, state.error) = (*status, output.clone(), error.clone());
                self.end_node(graph, widths, at);
            }
            _ => {}
        }
    }

    /// Items that succeeded before a retry are kept.
    fn open_items(&mut self, node: &Node, at: usize, list: &Json, count: u32) {
        let mut outputs = self.nodes[at].items.take().map(|items| items.outputs).unwrap_or_default();
        outputs.resize(count as usize, None);
        let missing: Vec<SlotKey> = (0..count)
            .filter(|&item| outputs[item as usize].is_none())
            .map(|item| (at, Some(item)))
            .collect();
        let unfinished = missing.len();
        if counts_as_in_flight(node) { &mut self.queued } else { &mut self.ready }.extend(missing);
        self.nodes[at].items =
            Some(MapState { list: list.clone(), outputs, unfinished, error: None, open: true });
        if unfinished == 0 {
            self.ready.insert((at, None));
        }
    }

    fn end_item(
        &mut self,
        node: &Node,
        (at, item): (usize, u32),
        status: NodeStatus,
        output: &Json,
        error: Option<&RunError>,
    ) {
        let Some(items) = &mut self.nodes[at].items else { return };
        items.unfinished = items.unfinished.saturating_sub(1);
        if let (NodeStatus::Succeeded, Some(kept)) = (status, items.outputs.get_mut(item as usize)) {
            *kept = Some(output.clone());
        }
        if let (Some(error), None) = (error, &items.error) {
            items.error = Some((item, error.clone()));
        }
        if items.unfinished == 0 || (error.is_some() && node.on_failure != OnFailure::Continue) {
            self.ready.insert((at, None));
        }
    }

    fn end_node(&mut self, graph: &FlowGraph, widths: &[usize], at: usize) {
        if let Some(items) = &mut self.nodes[at].items {
            items.open = false;
            for waiting in [&mut self.ready, &mut self.queued] {
                waiting.extract_if((at, Some(0))..=(at, Some(u32::MAX)), |_| true).for_each(drop);
            }
        }
        match (self.nodes[at].status, graph.nodes[at].on_failure) {
            (NodeStatus::Cancelled, _) => {}
            (NodeStatus::Skipped, _) => self.settle(graph, widths, at, false),
            (NodeStatus::Succeeded, _) | (_, OnFailure::Continue) => self.settle(graph, widths, at, true),
            (_, OnFailure::Abort) => self.fatal.push(at),
            (_, OnFailure::Run(alternate)) => {
                self.nodes[alternate].should_run = true;
                self.ready.insert((alternate, None));
            }
        }
    }

    /// Debouncer an alternate also settles the node that it replaces.
    fn settle(&mut self, graph: &FlowGraph, widths: &[usize], mut at: usize, ran: bool) {
        let output = self.nodes[at].output.clone();
        while !self.nodes[at].settled {
            let (node, state) = (&graph.nodes[at], &mut self.nodes[at]);
            (state.settled, state.items, state.output) = (true, None, output.clone());
            self.unsettled -= 1;
            self.max_spending_calls -= widths[at];
            for &next in &node.dependents {
                let dependent = &mut self.nodes[next];
                dependent.unmet -= 1;
                dependent.should_run |= ran;
                if dependent.unmet == 0 {
                    self.ready.insert((next, None));
                }
            }
            if let OnFailure::Run(alternate) = node.on_failure
                && !self.nodes[alternate].settled
            {
                self.nodes[alternate].should_run = false;
                self.ready.insert((alternate, None));
            }
            at = node.alternate_of.unwrap_or(at);
        }
    }

    /// Makes cancelled and failed nodes ready again. For a failed alternate, the node that it replaced runs first.
    fn reopen(&mut self, graph: &FlowGraph) {
        for (at, state) in self.nodes.iter_mut().enumerate() {
            if state.status == NodeStatus::Cancelled {
                state.status = NodeStatus::Pending;
                self.ready.insert((at, None));
            }
        }
        for mut at in std::mem::take(&mut self.fatal) {
            while let Some(first_choice) = graph.nodes[at].alternate_of {
                at = first_choice;
            }
            self.ready.insert((at, None));
        }
    }
}
