//! Named flows, skills and agents, and the part of them that a run takes along.

use std::collections::BTreeMap;

use orkas_shared::config::{ConfigError, Source};
use serde::Deserialize;
use serde_json::Value;

use super::file::FlowFile;
use crate::agent::{Agent, AgentRegistry};
use crate::run::{Domain, ToolInfo};

#[derive(Default)]
pub struct Library {
    /// By name and version. One that has a version is a skill.
    flows: BTreeMap<String, BTreeMap<Option<u32>, Source>>,
    pub agents: AgentRegistry,
}

impl Library {
    pub fn add(&mut self, source: Source) -> Result<(), ConfigError> {
        let file: FlowFile = source.deserialize()?;
        let Some(name) = file.name.filter(|name| !name.is_empty() && !name.contains('@')) else {
            return Err(source.error_at("name", "a flow that others can run needs a name, without `@`"));
        };
        let (versions, version) = (self.flows.entry(name.clone()).or_default(), file.version.map(u32::from));
        if versions.contains_key(&version) {
            return Err(
                source.error_at("name", format!("another flow has the name {name:?} and this version"))
            );
        }
        versions.insert(version, source);
        Ok(())
    }

    /// `NAME@VERSION`, or `NAME` for the highest version.
    pub fn find(&self, reference: &str) -> Option<&Source> {
        match reference.split_once('@') {
            Some((name, version)) => self.flows.get(name)?.get(&Some(version.parse().ok()?)),
            None => self.flows.get(reference)?.values().next_back(),
        }
    }

    pub fn find_skill(&self, reference: &str) -> Option<&Source> {
        self.find(reference).filter(|source| !source.tree()["version"].is_null())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.flows.keys().map(String::as_str)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.flows.values().flat_map(BTreeMap::values)
    }

    pub(super) fn versions(&self, name: &str) -> Vec<String> {
        let versions = self.flows.get(name).into_iter().flat_map(BTreeMap::keys);
        versions.flatten().map(u32::to_string).collect()
    }
}

/// Reads the `library` of a run's spec: every flow, agent and tool that the run can reach, by the name it uses.
#[derive(Clone, Copy)]
pub struct FrozenLibrary<'a>(pub &'a Value);

impl<'a> FrozenLibrary<'a> {
    pub fn agent(self, name: &str) -> Result<Agent, String> {
        Agent::deserialize(&self.0["agents"][name])
            .map_err(|error| format!("agent {name:?} cannot be read: {error}"))
    }

    /// One that an agent offers.
    pub fn tool(self, name: &str) -> Option<ToolInfo> {
        ToolInfo::deserialize(self.0["tools"].get(name)?).ok()
    }

    pub fn flow(self, reference: &str) -> Option<&'a Value> {
        self.0["flows"].get(reference)
    }

    pub fn tools(self) -> impl Iterator<Item = &'a str> {
        self.0["domains"].as_object().into_iter().flat_map(|tools| tools.keys().map(String::as_str))
    }

    pub fn domain(self, tool: &str) -> Option<Domain> {
        Domain::deserialize(self.0["domains"].get(tool)?).ok()
    }
}
