//! A run's spec. It is frozen at the start, so later edits to files do not affect the run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FrozenFlow, FrozenLibrary, Goal, Grant, Json, MemoryBinding, RunId, Scope, Slot, TraceContext};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    /// The name in lists of runs, such as the flow's name.
    pub name: String,
    pub work: Work,
    pub inputs: Json,
    pub grant: Grant,
    pub budget: RunBudget,
    pub trace: TraceContext,
    /// The name of the token that started the root run.
    pub caller: String,
    #[serde(default, skip_serializing_if = "MemoryBinding::is_unnamed")]
    pub memory: MemoryBinding,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    /// A digest of the request, if that had an idempotency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

impl RunSpec {
    /// Returns the spec of a run that has no parent.
    pub fn root(id: &RunId, name: &str, work: Work, inputs: Json, grant: Grant, caller: &str) -> Self {
        let (name, caller, memory) = (name.to_owned(), caller.to_owned(), MemoryBinding::default());
        let (budget, trace) = (RunBudget::new(id.clone(), work.token_limit()), TraceContext::rooted_at(id));
        Self { name, work, inputs, grant, budget, trace, caller, memory, parent: None, request: None }
    }

    /// Returns the scope that owns the run: its memory scope or, if it has none, its grant's only scope.
    pub fn scope(&self) -> Option<&Scope> {
        let own = self.memory.scope.as_ref().filter(|scope| self.grant.permits_scope(scope).is_ok());
        own.or_else(|| self.grant.scopes.as_ref().filter(|scopes| scopes.len() == 1)?.first())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Work {
    /// A model plans a flow, and the run follows it.
    Goal(Arc<Goal>),
    /// A flow that has passed the check.
    Flow { flow: FrozenFlow, library: Arc<FrozenLibrary> },
    /// One of the library's agents. The run's inputs are a `prompt` or chat `messages`.
    Agent { agent: String, library: Arc<FrozenLibrary> },
}

impl Work {
    pub fn library(&self) -> &Arc<FrozenLibrary> {
        match self {
            Self::Flow { library, .. } | Self::Agent { library, .. } => library,
            Self::Goal(goal) => &goal.library,
        }
    }

    /// Returns the token budget that the flow or the agent sets for itself.
    pub fn token_limit(&self) -> Option<u64> {
        let budget = match self {
            Self::Flow { flow, .. } => flow.budget,
            Self::Agent { agent, library } => library.agents.get(agent)?.budget,
            Self::Goal(_) => None,
        };
        budget.map(|budget| budget.tokens.get())
    }
}

/// One gateway task covers a run and all its children.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunBudget {
    pub task: RunId,
    /// The task's limit, which the gateway enforces.
    pub task_tokens: Option<u64>,
    /// The part of the task's limit that this run divides among its own calls.
    pub tokens: Option<u64>,
    /// The hard limit for a call that does not fit in `tokens`. It is set only if the gateway enforces every limit
    /// above this run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<u64>,
    /// This run or an ancestor has its own budget inside the task, which the gateway does not enforce.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_inner_limit: bool,
}

impl RunBudget {
    /// Returns the budget of a root run.
    pub fn new(task: RunId, tokens: Option<u64>) -> Self {
        Self { task, task_tokens: tokens, tokens, ceiling: None, has_inner_limit: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    pub run: RunId,
    pub slot: Slot,
    /// It is 1 for a child of the root run.
    pub depth: u32,
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_work_is_written_back_byte_for_byte() {
        let flow =
            r#"{"nodes":{"z":{"timeout":"90s","tool":"t","args":{"n":19.90}},"a":{"value":1}},"name":"f"}"#;
        let rest = r#""domains":{"t":"read_only"},"agents":{"a":{"model":"m","timeout":"60m"}},"tools":{}"#;
        let text = format!(
            r#"{{"kind":"flow","flow":{flow},"library":{{"format":1,"flows":{{"f":{flow}}},{rest}}}}}"#
        );
        let work: super::Work = serde_json::from_str(&text).unwrap();
        assert_eq!(Vec::from_iter(work.library().flows["f"].nodes.keys()), ["z", "a"]);
        assert_eq!(serde_json::to_string(&work).unwrap(), text);
    }
}
