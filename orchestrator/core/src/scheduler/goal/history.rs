//! Computes from events what a goal's plans have done so far, which the next plan builds on.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::run::{
    Action, Digest, Domain, Event, Goal, Json, NodeStatus, RunError, RunErrorKind, Slot, Usage, Wait, digest,
};
use crate::scheduler::flow::FlowMachine;

const MAX_FAILURES_KEPT: usize = 10;

#[derive(Default)]
pub struct PlanHistory {
    goal: Arc<Goal>,
    /// The nodes in the order in which they ended, so each comes after all that it needs.
    pub finished: Vec<FinishedNode>,
    /// Nodes that have started a write or a skill. An idempotency key or a child run is derived from each name.
    pub committed: BTreeMap<Arc<str>, Value>,
    /// The latest failures over all plans, so that the planner does not go in circles.
    pub failures: VecDeque<String>,
    /// The first error under the current plan.
    pub error: Option<RunError>,
    /// A new plan would bypass a person's rejection or the budget, or might repeat a write.
    pub forbids_replanning: bool,
    asking: HashSet<Slot>,
    writing: HashMap<Slot, Digest>,
    written: HashMap<Digest, Json>,
}

pub struct FinishedNode {
    pub name: Arc<str>,
    pub node: Value,
    pub status: NodeStatus,
    pub output: Json,
}

impl PlanHistory {
    pub fn new(goal: Arc<Goal>) -> Self {
        Self { goal, ..Self::default() }
    }

    pub fn apply(&mut self, plan: &Value, event: &Event) {
        match event {
            Event::RunReopened { .. } => (self.error, self.forbids_replanning) = (None, false),
            Event::Waiting { slot, wait: Wait::Approval { .. } | Wait::Decision { .. } } => {
                self.asking.insert(slot.clone());
            }
            Event::Started { slot, action: Action::Tool { .. } | Action::Child { .. }, input, .. } => {
                let node = &plan["nodes"][&*slot.node];
                self.asking.remove(slot);
                if self.writes(node) || self.is_skill(node) {
                    self.committed.entry(slot.node.clone()).or_insert_with(|| node.clone());
                }
                if self.writes(node) {
                    self.writing.insert(slot.clone(), digest(json!([callee(node), input])));
                }
            }
            Event::Ended { slot, status, output, error, .. } => {
                let node = &plan["nodes"][&*slot.node];
                let (was_asking, write) = (self.asking.remove(slot), self.writing.remove(slot));
                if let Some(error) = error {
                    // A skill's progress is in its own journal, which only a retry of this run continues.
                    let half_written = write.is_some() && self.is_skill(node);
                    self.forbids_replanning |=
                        was_asking || half_written || error.kind == RunErrorKind::BudgetSpent;
                    self.fail(slot, error);
                } else if *status != NodeStatus::Cancelled {
                    self.written.extend(write.map(|write| (write, output.clone())));
                    if slot.item.is_none() {
                        let (name, node, output) = (slot.node.clone(), node.clone(), output.clone());
                        self.finished.push(FinishedNode { name, node, status: *status, output });
                    }
                }
            }
            _ => {}
        }
    }

    fn fail(&mut self, slot: &Slot, error: &RunError) {
        let cause = format!("node {:?}: {error}", slot.to_string());
        self.error.get_or_insert_with(|| RunError::new(error.kind, &cause));
        if self.failures.len() == MAX_FAILURES_KEPT {
            self.failures.pop_front();
        }
        self.failures.push_back(cause);
    }

    /// Tells a new plan's machine what is done.
    pub fn carry_over(&mut self, flow: &mut FlowMachine) {
        self.error = None;
        flow.never_repeat(self.written.clone());
        for FinishedNode { name, status, output, .. } in &self.finished {
            let (slot, output) = (Slot::node(name.clone()), output.clone());
            flow.apply(&Event::Ended { slot, status: *status, output, error: None, usage: Usage::default() });
        }
    }

    pub fn finished(&self, name: &str) -> Option<&FinishedNode> {
        self.finished.iter().find(|finished| *finished.name == *name)
    }

    pub fn unfinished(&self, plan: &Value) -> Map<String, Value> {
        let nodes = plan["nodes"].as_object().into_iter().flatten();
        let unfinished = nodes.filter(|(name, _)| self.finished(name).is_none());
        unfinished.map(|(name, node)| (name.clone(), node.clone())).collect()
    }

    pub fn writes(&self, node: &Value) -> bool {
        self.goal.tools.iter().any(|tool| tool.name == callee(node) && tool.domain != Domain::ReadOnly)
    }

    fn is_skill(&self, node: &Value) -> bool {
        !self.goal.library.domains.contains_key(callee(node))
    }
}

fn callee(node: &Value) -> &str {
    node["tool"].as_str().unwrap_or_default()
}
