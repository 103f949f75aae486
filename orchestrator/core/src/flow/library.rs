//! The configuration's named flows, skills and agents.

use std::collections::BTreeMap;

use orkas_shared::config::{ConfigError, Source};

use super::AgentRegistry;
use crate::run::FrozenFlow;

#[derive(Default)]
pub struct Library {
    /// The flows by name and version. A flow that has a version is a skill.
    flows: BTreeMap<String, BTreeMap<Option<u32>, NamedFlow>>,
    pub agents: AgentRegistry,
}

pub struct NamedFlow {
    pub source: Source,
    pub definition: FrozenFlow,
}

impl Library {
    pub fn add(&mut self, source: Source) -> Result<(), ConfigError> {
        let definition = freeze(&source)?;
        let Some(name) = definition.name.clone().filter(|name| !name.is_empty() && !name.contains('@'))
        else {
            return Err(source.error_at("name", "a flow that others can run needs a name, without `@`"));
        };
        let cause = format!("another flow has the name {name:?} and this version");
        let (versions, version) = (self.flows.entry(name).or_default(), definition.version.map(u32::from));
        if versions.contains_key(&version) {
            return Err(source.error_at("name", cause));
        }
        versions.insert(version, NamedFlow { source, definition });
        Ok(())
    }

    /// `reference` is `NAME@VERSION`, or `NAME` for the highest version.
    pub fn find(&self, reference: &str) -> Option<&NamedFlow> {
        match reference.split_once('@') {
            Some((name, version)) => self.flows.get(name)?.get(&Some(version.parse().ok()?)),
            None => self.flows.get(reference)?.values().next_back(),
        }
    }

    pub fn find_skill(&self, reference: &str) -> Option<&NamedFlow> {
        self.find(reference).filter(|flow| flow.definition.version.is_some())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.flows.keys().map(String::as_str)
    }

    pub fn flows(&self) -> impl Iterator<Item = &NamedFlow> {
        self.flows.values().flat_map(BTreeMap::values)
    }

    pub(super) fn versions(&self, name: &str) -> Vec<String> {
        let versions = self.flows.get(name).into_iter().flat_map(BTreeMap::keys);
        versions.flatten().map(u32::to_string).collect()
    }
}

pub fn freeze(source: &Source) -> Result<FrozenFlow, ConfigError> {
    Ok(FrozenFlow::new(source.deserialize()?, source.tree().clone()))
}
