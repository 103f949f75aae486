//! An agent's `memory` key.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::run::MemoryTool;
use crate::run::Scope;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentMemory {
    /// Under the run's scope, if that has one.
    pub scope: Option<Scope>,
    pub tools: BTreeSet<MemoryTool>,
    /// Whether the user's message and the answer become turns.
    pub record: Option<bool>,
    pub k: Option<usize>,
    pub budget: Option<u64>,
}

impl Default for AgentMemory {
    fn default() -> Self {
        let tools = [MemoryTool::Recall, MemoryTool::Remember].into();
        Self { scope: None, tools, record: None, k: None, budget: None }
    }
}
