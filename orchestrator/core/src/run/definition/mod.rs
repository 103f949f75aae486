//! Flows and agents as people write them, and as a run's spec holds them.

mod agent;
mod flow;
mod team;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub use agent::{Agent, BuiltinTool, EscalationTarget};
pub use flow::{FailurePolicy, FlowDefinition, NodeDefinition, Retry};
pub use team::{Debate, Membership, Peers};

use super::{Domain, RunError, ToolInfo};

/// A typed definition with the document that it was parsed from. It is serialized as that document, so a stored
/// spec is written back exactly as it was read.
#[derive(Clone, Debug)]
pub struct Frozen<T>(Arc<(T, Value)>);

pub type FrozenFlow = Frozen<FlowDefinition>;

impl<T> Frozen<T> {
    pub fn new(definition: T, document: Value) -> Self {
        Self(Arc::new((definition, document)))
    }
}

impl<T> std::ops::Deref for Frozen<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0
    }
}

impl<T> PartialEq for Frozen<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.1 == other.0.1
    }
}

impl<T> Serialize for Frozen<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.1.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Frozen<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let document = Value::deserialize(deserializer)?;
        Ok(Self::new(T::deserialize(&document).map_err(D::Error::custom)?, document))
    }
}

/// Every flow, agent and tool that a run or its children can use, under the names that they use.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FrozenLibrary {
    pub format: u32,
    pub flows: BTreeMap<String, FrozenFlow>,
    /// The domain of each tool. A node's `tool` that is not listed here is a skill.
    pub domains: BTreeMap<String, Domain>,
    pub agents: BTreeMap<String, Frozen<Agent>>,
    /// The tools that agents offer to their models.
    pub tools: BTreeMap<String, ToolInfo>,
}

impl FrozenLibrary {
    pub fn agent(&self, name: &str) -> Result<&Frozen<Agent>, RunError> {
        self.agents
            .get(name)
            .ok_or_else(|| RunError::refused(format!("the run was started without {name:?}")))
    }

    /// Returns an agent's name, followed by its description if it has one, as a line of a list.
    pub fn list_item(&self, name: &str) -> String {
        match self.agents.get(name).filter(|agent| !agent.description.is_empty()) {
            Some(agent) => format!("\n- {name}: {}", agent.description),
            None => format!("\n- {name}"),
        }
    }
}
