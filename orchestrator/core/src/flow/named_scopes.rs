//! Finds the memory scopes that a run is known to name before it gets to them, so that forgetting one stops it.
//!
//! A scope is known if it is a literal, or reads only inputs and the items of a list that is made of inputs.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde_json::Value;

use super::template::{self, Mention};
use super::{FrozenLibrary, MAX_DEPTH, Template};
use crate::run::Scope;
use crate::run::{Json, MemoryBinding, RunId, RunSpec, Work};

/// Each is written to the index before the run starts. The others are indexed when they are used.
const MAX_SCOPES: usize = 1000;
/// A step looks at one node, one item of a map or one agent.
const MAX_STEPS: usize = 50_000;

/// Those within the run's grant, in its own flow or agent and in all that it reaches.
pub fn named_scopes(run: &RunId, spec: &RunSpec, inputs: &Json) -> BTreeSet<Scope> {
    let library = FrozenLibrary(spec.work.library());
    let mut parts = members(&library.0["flows"]).flat_map(|flow| members(&flow["nodes"]));
    let library_has_scopes = parts.any(has_scope) || members(&library.0["agents"]).any(has_scope);
    let (found, agents) = Default::default();
    let mut walk = Walk { run, spec, library, library_has_scopes, found, agents, steps: 0 };
    match &spec.work {
        Work::Flow { flow, .. } => {
            walk.flow(flow, &Known { inputs: inputs.clone(), unknown: BTreeSet::new() }, &spec.memory, 0);
        }
        Work::Agent { agent, .. } if library_has_scopes => walk.agent(agent, &spec.memory, 0),
        Work::Agent { .. } | Work::Goal(_) => {}
    }
    walk.found
}

/// A flow's inputs, and the names of those that are not known yet.
struct Known {
    inputs: Json,
    unknown: BTreeSet<String>,
}

/// A map's list, and the place in it.
type Item<'a> = Option<(&'a Json, usize)>;

struct Walk<'a> {
    run: &'a RunId,
    spec: &'a RunSpec,
    library: FrozenLibrary<'a>,
    /// Without any, no child needs a look.
    library_has_scopes: bool,
    found: BTreeSet<Scope>,
    agents: BTreeSet<(String, Option<Scope>)>,
    steps: usize,
}

impl<'a> Walk<'a> {
    fn may_step(&mut self, depth: u32) -> bool {
        self.steps += 1;
        depth < MAX_DEPTH && self.steps <= MAX_STEPS && self.found.len() < MAX_SCOPES
    }

    /// Maps come last, so that a long one does not use up the limits before the other nodes.
    fn flow(&mut self, flow: &Value, known: &Known, whose: &MemoryBinding, depth: u32) {
        for is_map in [false, true] {
            for node in members(&flow["nodes"]).filter(|node| node["map"].is_null() != is_map) {
                if !self.may_step(depth) {
                    return;
                }
                let has_child = self.child_flow(node).is_some() || node["agent"].is_string();
                if has_scope(node) || (has_child && self.library_has_scopes) {
                    self.node(node, known, whose, depth);
                }
            }
        }
    }

    fn node(&mut self, node: &Value, known: &Known, whose: &MemoryBinding, depth: u32) {
        let expression =
            |key: &str| Template::expression(node.get(key).filter(|it| !it.is_null())?, key).ok();
        if expression("when").and_then(|when| self.read(&when, known, None, Template::holds)) == Some(false) {
            return;
        }
        let Some(list) =
            expression("map").and_then(|map| self.read(&map, known, None, Template::render_shared))
        else {
            self.attempt(node, known, None, whose, depth);
            return;
        };
        for at in 0..list.as_array().map_or(0, Vec::len) {
            if !self.may_step(depth) {
                return;
            }
            self.attempt(node, known, Some((&list, at)), whose, depth);
        }
    }

    /// `None` if the node's scope is not known, and so neither is any under it.
    fn attempt(
        &mut self,
        node: &Value,
        known: &Known,
        item: Item,
        whose: &MemoryBinding,
        depth: u32,
    ) -> Option<()> {
        let own = match node["memory"]["scope"].as_str() {
            Some(text) => {
                Some(self.read(&Template::text(text, "").ok()?, known, item, Template::render_text)?)
            }
            None => None,
        };
        let whose = self.add(whose, own.as_deref())?;
        if self.library_has_scopes {
            if let Some(flow) = self.child_flow(node) {
                self.flow(flow, &self.arguments(flow, &node["args"], known, item), &whose, depth + 1);
            } else if let Some(agent) = node["agent"].as_str() {
                self.agent(agent, &whose, depth + 1);
            }
        }
        Some(())
    }

    /// An agent's own scope does not serve its workers, members or skills.
    fn agent(&mut self, name: &str, whose: &MemoryBinding, depth: u32) {
        if !self.may_step(depth) || !self.agents.insert((name.to_owned(), whose.scope.clone())) {
            return;
        }
        let library = self.library;
        let Ok(agent) = library.agent(name) else { return };
        self.add(whose, agent.memory.as_ref().and_then(|memory| memory.scope.as_ref()).map(Scope::as_str));
        for other in agent.workers.iter().chain(agent.members().1) {
            self.agent(other, whose, depth + 1);
        }
        for flow in agent.skills.iter().filter_map(|skill| library.flow(skill)) {
            self.flow(flow, &Known::nothing_of(flow), whose, depth + 1);
        }
    }

    /// Gives the memory that a node or an agent with this scope of its own uses.
    fn add(&mut self, whose: &MemoryBinding, own: Option<&str>) -> Option<MemoryBinding> {
        let whose = whose.narrowed(own, None).ok()?;
        self.found.extend(whose.scope.clone().filter(|scope| self.spec.grant.permits_scope(scope).is_ok()));
        Some(whose)
    }

    fn arguments(&self, flow: &Value, args: &Value, known: &Known, item: Item) -> Known {
        let render =
            |value| self.read(&Template::value(value, "").ok()?, known, item, Template::render_shared);
        let whole = match args.is_string().then(|| render(args)) {
            Some(None) => return Known::nothing_of(flow),
            whole => whole.flatten(),
        };
        let (mut inputs, mut unknown) = (IndexMap::new(), BTreeSet::new());
        for (name, schema) in flow["inputs"].as_object().into_iter().flatten() {
            let given = match &whole {
                Some(whole) => whole.get(name).map(|value| Some(Json::new(value.clone()))),
                None => args.get(name).map(render),
            };
            match given.unwrap_or_else(|| schema.get("default").cloned().map(Json::new)) {
                Some(value) => _ = inputs.insert(name.clone(), value),
                None => _ = unknown.insert(name.clone()),
            }
        }
        Known { inputs: Json::object(inputs), unknown }
    }

    /// `None` if it reads what is not known yet, or fails.
    fn read<T>(
        &self,
        template: &Template,
        known: &Known,
        item: Item,
        read: fn(&Template, &template::Scope) -> Result<T, String>,
    ) -> Option<T> {
        let is_known = template.mentions().iter().all(|(_, mention)| match mention {
            Mention::Node(_) => false,
            Mention::Input(name) => !known.unknown.contains(name),
            Mention::Item => item.is_some(),
        });
        let scope = template::Scope { run: self.run, inputs: &known.inputs, nodes: &|_| None, item };
        is_known.then(|| read(template, &scope).ok()).flatten()
    }

    fn child_flow(&self, node: &Value) -> Option<&'a Value> {
        let skill = node["tool"].as_str().filter(|name| self.library.domain(name).is_none());
        self.library.flow(node["flow"].as_str().or(node["skill"].as_str()).or(skill)?)
    }
}

impl Known {
    fn nothing_of(flow: &Value) -> Self {
        let names = flow["inputs"].as_object().into_iter().flatten().map(|(name, _)| name.clone());
        Self { inputs: Json::object(IndexMap::new()), unknown: names.collect() }
    }
}

fn members(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(|members| members.values())
}

fn has_scope(node_or_agent: &Value) -> bool {
    node_or_agent["memory"]["scope"].is_string()
}
