//! The view of a run that every front shows. It is computed from the run's entries alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Action, Conversation, Entry, Event, Json, Millis, NodeStatus, RunError, RunId, RunStatus, Slot, Usage,
    Wait, Work,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RunView {
    #[schema(value_type = String)]
    pub id: RunId,
    pub name: String,
    pub status: RunStatus,
    /// The name of the token that started it.
    pub caller: String,
    #[schema(value_type = Option<String>)]
    pub parent: Option<RunId>,
    pub trace_id: String,
    /// Who exported the run, while it is paused on this daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exported_by: Option<String>,
    /// The last event that this view includes.
    pub seq: u64,
    #[schema(value_type = u64)]
    pub started_at: Millis,
    #[schema(value_type = Option<u64>)]
    pub ended_at: Option<Millis>,
    /// It includes the usage of the run's children.
    pub usage: Usage,
    #[schema(value_type = Object)]
    pub inputs: Json,
    #[schema(value_type = Value)]
    pub output: Json,
    pub error: Option<RunError>,
    pub nodes: BTreeMap<String, NodeView>,
    /// A goal's latest plan, as a flow.
    #[schema(value_type = Option<Object>)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Json>,
    /// The conversation, if the run is an agent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Conversation>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct NodeView {
    pub status: NodeStatus,
    #[schema(value_type = Option<Object>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    #[schema(value_type = Option<Object>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<String>,
    pub attempts: u32,
    /// A node that had ended starts anew when its run is retried.
    #[schema(value_type = Option<u64>)]
    pub started_at: Option<Millis>,
    #[schema(value_type = Option<u64>)]
    pub ended_at: Option<Millis>,
    /// The total over all attempts and items.
    pub usage: Usage,
    #[schema(value_type = Value)]
    pub input: Json,
    #[schema(value_type = Value)]
    pub output: Json,
    /// The error of the last attempt.
    pub error: Option<RunError>,
    /// The items of a node that maps over a list, by index.
    #[schema(no_recursion)]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub items: BTreeMap<u32, NodeView>,
}

impl RunView {
    /// Returns `None` unless the entries begin with the run's start.
    pub fn of(id: &RunId, entries: &[Entry]) -> Option<Self> {
        let (first, rest) = entries.split_first()?;
        let Event::RunStarted { spec } = &first.event else { return None };
        let flow = if let Work::Flow { flow, .. } = &spec.work { Some(flow) } else { None };
        let names = flow.into_iter().flat_map(|flow| flow.nodes.keys());
        let mut view = Self {
            id: id.clone(),
            name: spec.name.clone(),
            status: RunStatus::Running,
            caller: spec.caller.clone(),
            parent: spec.parent.as_ref().map(|parent| parent.run.clone()),
            trace_id: spec.trace.trace.clone(),
            exported_by: None,
            seq: first.seq,
            started_at: first.at,
            ended_at: None,
            usage: Usage::default(),
            inputs: spec.inputs.clone(),
            output: Json::default(),
            error: None,
            plan: None,
            nodes: names.map(|name| (name.clone(), NodeView::default())).collect(),
            agent: Conversation::of(spec),
        };
        rest.iter().for_each(|entry| view.apply(entry));
        Some(view)
    }

    pub fn apply(&mut self, entry: &Entry) {
        self.agent.iter_mut().for_each(|agent| agent.apply(&entry.event));
        (self.seq, self.exported_by) = (entry.seq, None);
        match &entry.event {
            Event::RunStarted { .. } | Event::RunContinued { .. } | Event::Delivered { .. } => {}
            Event::AgentChanged { .. } | Event::MessageAdded { .. } | Event::Stalled { .. } => {}
            Event::Postponed { .. } | Event::Corrected { .. } | Event::Wrote { .. } => {}
            Event::Reserved { .. } | Event::Unanswered { .. } | Event::Unsettled { .. } => {}
            Event::RunReopened { .. } => self.nodes.values_mut().for_each(NodeView::reopen),
            Event::RunExported { by, .. } => self.exported_by = Some(by.clone()),
            Event::RunChanged { status } => {
                (self.status, self.ended_at, self.error) = (*status, None, None);
            }
            Event::RunEnded { status, output, error } => {
                (self.status, self.ended_at) = (*status, Some(entry.at));
                (self.output, self.error) = (output.clone(), error.clone());
            }
            Event::Started { slot, attempt, action, input } => {
                let node = self.open_node(slot, NodeStatus::Running, entry.at);
                (node.attempts, node.action, node.input) = (*attempt, Some(action.clone()), input.clone());
            }
            Event::Waiting { slot, wait } => {
                self.open_node(slot, NodeStatus::Waiting, entry.at).wait = Some(wait.clone());
            }
            Event::Retrying { slot, error, usage, .. } => {
                self.open_node(slot, NodeStatus::Running, entry.at).error = Some(error.clone());
                self.add_usage(slot, *usage);
            }
            Event::Spent { slot, usage } => self.add_usage(slot, *usage),
            Event::Answered { slot, by } => {
                self.open_node(slot, NodeStatus::Running, entry.at).answered_by = Some(by.clone());
            }
            Event::Ended { slot, status, output, error, usage } => {
                let node = self.node_mut(slot);
                node.clear_result();
                (node.status, node.wait, node.ended_at) = (*status, None, Some(entry.at));
                (node.output, node.error) = (output.clone(), error.clone());
                self.add_usage(slot, *usage);
                if slot.is_plan() && *status == NodeStatus::Succeeded {
                    self.adopt_plan(output);
                }
            }
        }
    }

    /// Drops the nodes that an earlier plan never started.
    fn adopt_plan(&mut self, plan: &Json) {
        self.nodes.retain(|_, node| node.status != NodeStatus::Pending || node.attempts > 0);
        for name in plan["nodes"].as_object().into_iter().flat_map(|nodes| nodes.keys()) {
            self.nodes.entry(name.clone()).or_default();
        }
        self.plan = Some(plan.clone());
    }

    pub fn node(&self, slot: &Slot) -> Option<&NodeView> {
        let node = self.nodes.get(&*slot.node)?;
        slot.item.map_or(Some(node), |item| node.items.get(&item))
    }

    /// Returns each node, followed by its items.
    pub fn slots(&self) -> impl Iterator<Item = (Slot, &NodeView)> {
        self.nodes.iter().flat_map(|(name, node)| {
            let items = node.items.iter().map(|(index, item)| (Some(*index), item));
            let all = [(None, node)].into_iter().chain(items);
            all.map(|(item, view)| (Slot { node: name.as_str().into(), item }, view))
        })
    }

    fn node_mut(&mut self, slot: &Slot) -> &mut NodeView {
        let node = self.nodes.entry(slot.node.to_string()).or_default();
        match slot.item {
            Some(item) => node.items.entry(item).or_default(),
            None => node,
        }
    }

    fn open_node(&mut self, slot: &Slot, status: NodeStatus, at: Millis) -> &mut NodeView {
        let node = self.node_mut(slot);
        node.clear_result();
        (node.status, node.wait) = (status, None);
        node.started_at.get_or_insert(at);
        node
    }

    fn add_usage(&mut self, slot: &Slot, usage: Usage) {
        self.usage += usage;
        self.node_mut(slot).usage += usage;
        if slot.item.is_some() {
            self.node_mut(&Slot { item: None, ..slot.clone() }).usage += usage;
        }
    }
}

impl NodeView {
    fn reopen(&mut self) {
        if self.status == NodeStatus::Cancelled {
            self.clear_result();
        }
        self.items.values_mut().for_each(Self::reopen);
    }

    /// Makes a node that has ended pending again, with its items that did not succeed. Its attempts and its
    /// usage go on counting.
    fn clear_result(&mut self) {
        if self.ended_at.take().is_none() {
            return;
        }
        (self.status, self.started_at, self.answered_by) = (NodeStatus::Pending, None, None);
        (self.output, self.error) = (Json::default(), None);
        let unfinished = self.items.values_mut().filter(|item| item.status != NodeStatus::Succeeded);
        unfinished.for_each(Self::clear_result);
    }
}
