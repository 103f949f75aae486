//! Everything that a run needs, frozen at its start, so that later edits to files do not reach it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FrozenFlow, FrozenLibrary, Goal, Grant, Json, MemoryBinding, RunId, Scope, Slot, TraceContext};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    /// What lists show, such as the flow's name.
    pub name: String,
    pub work: Work,
    pub inputs: Json,
    pub grant: Grant,
    pub budget: RunBudget,
    pub trace: TraceContext,
    /// The name of the token that started the outermost run.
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

    /// Whom the run is for: its memory scope or, if it has none, its grant's only scope.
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
    /// A checked flow as it was written, and the flows that it reaches, by name.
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
    /// The part of it that this run shares out among its own calls.
    pub tokens: Option<u64>,
    /// How far a call that does not fit in `tokens` may go, where the gateway enforces every limit over it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<u64>,
    /// This run or an ancestor has a budget of its own inside the task, which the gateway knows nothing of.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_inner_limit: bool,
}

impl RunBudget {
    /// For an outermost run.
    pub fn new(task: RunId, tokens: Option<u64>) -> Self {
        Self { task, task_tokens: tokens, tokens, ceiling: None, has_inner_limit: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    pub run: RunId,
    pub slot: Slot,
    /// 1 for a child of the outermost run.
    pub depth: u32,
}
