//! Says whether a flow or an agent can reach a call to memory that has no scope unless the run is given one.

use std::collections::HashSet;

use serde_json::Value;

use super::Library;

const MEMORY_KINDS: [&str; 4] = ["recall", "remember", "propose", "scratchpad"];

impl Library {
    pub fn flow_needs_scope(&self, flow: &Value) -> bool {
        Walk::new(self).flow(flow)
    }

    pub fn agent_needs_scope(&self, name: &str) -> bool {
        Walk::new(self).agent(name)
    }
}

/// Visits each flow and agent once, since they may name each other.
struct Walk<'a> {
    library: &'a Library,
    flows: HashSet<&'a str>,
    agents: HashSet<&'a str>,
}

impl<'a> Walk<'a> {
    fn new(library: &'a Library) -> Self {
        Self { library, flows: HashSet::new(), agents: HashSet::new() }
    }

    fn flow(&mut self, flow: &'a Value) -> bool {
        flow["nodes"].as_object().is_some_and(|nodes| nodes.values().any(|node| self.node(node)))
    }

    /// A node's own scope also serves the run that it starts.
    fn node(&mut self, node: &'a Value) -> bool {
        if !node["memory"]["scope"].is_null() {
            return false;
        }
        let has = |key: &str| !node[key].is_null();
        let skill = node["tool"].as_str().filter(|name| self.library.find_skill(name).is_some());
        let child = node["flow"].as_str().or(node["skill"].as_str()).or(skill);
        MEMORY_KINDS.into_iter().any(has)
            || (has("model") && has("memory"))
            || child.is_some_and(|reference| self.named_flow(reference))
            || node["agent"].as_str().is_some_and(|name| self.agent(name))
    }

    fn named_flow(&mut self, reference: &'a str) -> bool {
        self.flows.insert(reference)
            && self.library.find(reference).is_some_and(|flow| self.flow(flow.tree()))
    }

    /// An agent's own scope does not serve its workers, members or skills.
    fn agent(&mut self, name: &'a str) -> bool {
        let Ok((agent, _)) = self.library.agents.find(name) else { return false };
        if !self.agents.insert(name) {
            return false;
        }
        agent.memory.as_ref().is_some_and(|memory| memory.scope.is_none())
            || agent.workers.iter().chain(agent.members().1).any(|other| self.agent(other))
            || agent.skills.iter().any(|reference| self.named_flow(reference))
    }
}
