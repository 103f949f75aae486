//! Finds out whether a flow or an agent can call memory without a scope of its own, so that its run must be given one.

use std::collections::HashSet;

use super::Library;
use crate::run::{FlowDefinition, NodeDefinition};

impl Library {
    pub fn flow_needs_scope(&self, flow: &FlowDefinition) -> bool {
        ScopeCheck::new(self).flow(flow)
    }

    pub fn agent_needs_scope(&self, name: &str) -> bool {
        ScopeCheck::new(self).agent(name)
    }
}

/// Visits each flow and agent once, since they may name each other.
struct ScopeCheck<'a> {
    library: &'a Library,
    flows: HashSet<&'a str>,
    agents: HashSet<&'a str>,
}

impl<'a> ScopeCheck<'a> {
    fn new(library: &'a Library) -> Self {
        Self { library, flows: HashSet::new(), agents: HashSet::new() }
    }

    fn flow(&mut self, flow: &'a FlowDefinition) -> bool {
        flow.nodes.values().any(|node| self.node(node))
    }

    /// A node's own scope also applies to the child that it starts.
    fn node(&mut self, node: &'a NodeDefinition) -> bool {
        if node.scope().is_some() {
            return false;
        }
        let skill = node.tool.as_ref().filter(|name| self.library.find_skill(name).is_some());
        let child = node.flow.as_ref().or(node.skill.as_ref()).or(skill);
        [&node.recall, &node.remember, &node.propose, &node.scratchpad].iter().any(|args| args.is_some())
            || (node.model.is_some() && node.memory.is_some())
            || child.is_some_and(|reference| self.named_flow(reference))
            || node.agent.as_ref().is_some_and(|name| self.agent(name))
    }

    fn named_flow(&mut self, reference: &'a str) -> bool {
        self.flows.insert(reference)
            && self.library.find(reference).is_some_and(|flow| self.flow(&flow.definition))
    }

    /// An agent's own scope does not apply to its workers, members or skills.
    fn agent(&mut self, name: &'a str) -> bool {
        let Ok((agent, _)) = self.library.agents.find(name) else { return false };
        if !self.agents.insert(name) {
            return false;
        }
        agent.memory.as_ref().is_some_and(|memory| memory.scope.is_none())
            || agent.workers.iter().chain(agent.members()).any(|other| self.agent(other))
            || agent.skills.iter().any(|reference| self.named_flow(reference))
    }
}
