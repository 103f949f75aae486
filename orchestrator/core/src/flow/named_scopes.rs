//! Finds the memory scopes that a run will use before it gets to them, so that forgetting a scope can stop the run.
//!
//! A scope is known if it is a literal, or reads only inputs and the items of a list that is made of inputs.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::Value;

use super::template::VariableUse;
use super::{MAX_DEPTH, Template, TemplateError, TemplateScope};
use crate::run::{
    FlowDefinition, FrozenLibrary, Json, MemoryBinding, NodeDefinition, RunId, RunSpec, Scope, Work,
};

/// Each scope found is indexed before the run starts. Any others are indexed when they are used.
const MAX_SCOPES: usize = 1000;
/// A step looks at one node, one item of a map or one agent.
const MAX_STEPS: usize = 50_000;

/// Returns the known scopes of the run and its children that its grant allows.
pub fn named_scopes(run: &RunId, spec: &RunSpec, inputs: &Json) -> BTreeSet<Scope> {
    let library = spec.work.library();
    let mut nodes = library.flows.values().flat_map(|flow| flow.nodes.values());
    let library_has_scopes = nodes.any(|node| node.scope().is_some())
        || library.agents.values().flat_map(|agent| &agent.memory).any(|memory| memory.scope.is_some());
    let (found, agents) = Default::default();
    let mut finder = ScopeFinder { run, spec, library, library_has_scopes, found, agents, steps: 0 };
    match &spec.work {
        Work::Flow { flow, .. } => {
            finder.flow(
                flow,
                &KnownInputs { inputs: inputs.clone(), unknown: BTreeSet::new() },
                &spec.memory,
                0,
            );
        }
        Work::Agent { agent, .. } if library_has_scopes => finder.agent(agent, &spec.memory, 0),
        Work::Agent { .. } | Work::Goal(_) => {}
    }
    finder.found
}

/// A flow's inputs, and the names of those that are not known yet.
struct KnownInputs {
    inputs: Json,
    unknown: BTreeSet<String>,
}

/// A map's list, and the index of one item.
type MapItem<'a> = Option<(&'a Json, usize)>;

struct ScopeFinder<'a> {
    run: &'a RunId,
    spec: &'a RunSpec,
    library: &'a FrozenLibrary,
    /// If no flow or agent in the library has a scope, children are not visited.
    library_has_scopes: bool,
    found: BTreeSet<Scope>,
    agents: BTreeSet<(String, Option<Scope>)>,
    steps: usize,
}

impl<'a> ScopeFinder<'a> {
    fn may_step(&mut self, depth: u32) -> bool {
        self.steps += 1;
        depth < MAX_DEPTH && self.steps <= MAX_STEPS && self.found.len() < MAX_SCOPES
    }

    /// Maps come last, so that a long one does not use up the limits before the other nodes.
    fn flow(&mut self, flow: &FlowDefinition, known: &KnownInputs, memory: &MemoryBinding, depth: u32) {
        for is_map in [false, true] {
            for node in flow.nodes.values().filter(|node| node.map.is_some() == is_map) {
                if !self.may_step(depth) {
                    return;
                }
                let has_child = self.child_flow(node).is_some() || node.agent.is_some();
                if node.scope().is_some() || (has_child && self.library_has_scopes) {
                    self.node(node, known, memory, depth);
                }
            }
        }
    }

    fn node(&mut self, node: &NodeDefinition, known: &KnownInputs, memory: &MemoryBinding, depth: u32) {
        let expression = |value: &Option<Value>| Template::expression(value.as_ref()?, "").ok();
        if expression(&node.when).and_then(|it| self.read(&it, known, None, Template::is_true)) == Some(false)
        {
            return;
        }
        let Some(list) =
            expression(&node.map).and_then(|it| self.read(&it, known, None, Template::render_shared))
        else {
            self.attempt(node, known, None, memory, depth);
            return;
        };
        for at in 0..list.as_array().map_or(0, Vec::len) {
            if !self.may_step(depth) {
                return;
            }
            self.attempt(node, known, Some((&list, at)), memory, depth);
        }
    }

    /// Returns `None` if the node's scope is not known, in which case no scope under it is known either.
    fn attempt(
        &mut self,
        node: &NodeDefinition,
        known: &KnownInputs,
        item: MapItem,
        memory: &MemoryBinding,
        depth: u32,
    ) -> Option<()> {
        let render = |text| self.read(&Template::text(text, "").ok()?, known, item, Template::render_text);
        let own = node.scope().map_or(Some(None), |text| render(text).map(Some))?;
        let memory = self.add(memory, own.as_deref())?;
        if self.library_has_scopes {
            if let Some(flow) = self.child_flow(node) {
                self.flow(
                    flow,
                    &self.arguments(flow, node.args.as_ref().unwrap_or_default(), known, item),
                    &memory,
                    depth + 1,
                );
            } else if let Some(agent) = &node.agent {
                self.agent(agent, &memory, depth + 1);
            }
        }
        Some(())
    }

    /// An agent's own scope does not apply to its workers, members or skills.
    fn agent(&mut self, name: &str, memory: &MemoryBinding, depth: u32) {
        if !self.may_step(depth) || !self.agents.insert((name.to_owned(), memory.scope.clone())) {
            return;
        }
        let library = self.library;
        let Some(agent) = library.agents.get(name) else { return };
        self.add(memory, agent.memory.as_ref().and_then(|memory| memory.scope.as_ref()).map(Scope::as_str));
        for other in agent.workers.iter().chain(agent.members()) {
            self.agent(other, memory, depth + 1);
        }
        for flow in agent.skills.iter().filter_map(|skill| library.flows.get(skill)) {
            self.flow(flow, &KnownInputs::none_of(flow), memory, depth + 1);
        }
    }

    /// Records and returns the binding of a node or an agent whose own scope is `own`.
    fn add(&mut self, memory: &MemoryBinding, own: Option<&str>) -> Option<MemoryBinding> {
        let memory = memory.narrowed(own, None).ok()?;
        self.found.extend(memory.scope.clone().filter(|scope| self.spec.grant.permits_scope(scope).is_ok()));
        Some(memory)
    }

    fn arguments(
        &self,
        flow: &FlowDefinition,
        args: &Value,
        known: &KnownInputs,
        item: MapItem,
    ) -> KnownInputs {
        let render =
            |value| self.read(&Template::value(value, "").ok()?, known, item, Template::render_shared);
        let whole = match args.is_string().then(|| render(args)) {
            Some(None) => return KnownInputs::none_of(flow),
            whole => whole.flatten(),
        };
        let (mut inputs, mut unknown) = (IndexMap::new(), BTreeSet::new());
        for (name, schema) in &flow.inputs {
            let given = match &whole {
                Some(whole) => whole.get(name).map(|value| Some(Json::new(value.clone()))),
                None => args.get(name).map(render),
            };
            match given.unwrap_or_else(|| schema.get("default").cloned().map(Json::new)) {
                Some(value) => _ = inputs.insert(name.clone(), value),
                None => _ = unknown.insert(name.clone()),
            }
        }
        KnownInputs { inputs: Json::object(inputs), unknown }
    }

    /// Returns `None` if the template fails, or reads something that is not known yet.
    fn read<T>(
        &self,
        template: &Template,
        known: &KnownInputs,
        item: MapItem,
        read: fn(&Template, &TemplateScope) -> Result<T, TemplateError>,
    ) -> Option<T> {
        let is_known = template.uses().iter().all(|(_, used)| match used {
            VariableUse::Node(_) => false,
            VariableUse::Input(name) => !known.unknown.contains(name),
            VariableUse::Item => item.is_some(),
        });
        let scope = TemplateScope { run: self.run, inputs: &known.inputs, nodes: &|_| None, item };
        is_known.then(|| read(template, &scope).ok()).flatten()
    }

    fn child_flow(&self, node: &NodeDefinition) -> Option<&'a FlowDefinition> {
        let skill = node.tool.as_ref().filter(|name| !self.library.domains.contains_key(*name));
        Some(self.library.flows.get(node.flow.as_ref().or(node.skill.as_ref()).or(skill)?)?)
    }
}

impl KnownInputs {
    fn none_of(flow: &FlowDefinition) -> Self {
        Self { inputs: Json::object(IndexMap::new()), unknown: flow.inputs.keys().cloned().collect() }
    }
}
