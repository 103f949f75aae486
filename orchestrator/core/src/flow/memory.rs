//! A node's `memory` key, and the kinds of node that call memory.

use serde_json::{Value, json};

use super::{NodeKind, Template};
use crate::error::{AtKey, FieldError};
use crate::run::{MemoryTool, NodeDefinition, recall_limits};

#[derive(Debug)]
pub struct NodeMemory {
    pub scope: Option<Template>,
    pub session: Option<Template>,
    pub k: Option<usize>,
    pub budget: Option<u64>,
}

impl NodeMemory {
    pub(super) fn of(node: &NodeDefinition) -> Result<Option<Self>, FieldError> {
        let Some(memory) = &node.memory else { return Ok(None) };
        let (k, budget) = (memory.k, memory.budget);
        if node.model.is_none() && (k.is_some() || budget.is_some()) {
            return Err(FieldError::new(".memory", "`k` and `budget` go only with `model`"));
        }
        recall_limits(k, budget).at_key(".memory")?;
        let scope = node.scope().map(|it| Template::text(it, ".memory.scope")).transpose()?;
        let session = memory.session.as_ref().map(|it| Template::text(it, ".memory.session")).transpose()?;
        Ok(Some(Self { scope, session, k, budget }))
    }

    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.scope.iter().chain(&self.session)
    }
}

/// Returns `None` unless the node calls memory. A plain string stands for the one required argument.
pub(super) fn kind(node: &NodeDefinition) -> Option<Result<NodeKind, FieldError>> {
    let kinds = [
        (MemoryTool::Recall, &node.recall),
        (MemoryTool::Remember, &node.remember),
        (MemoryTool::Propose, &node.propose),
        (MemoryTool::Scratchpad, &node.scratchpad),
    ];
    let (tool, args) = kinds.into_iter().find_map(|(tool, args)| Some((tool, args.as_ref()?)))?;
    let key = format!(".{}", tool.name());
    let args = match (tool, args) {
        (MemoryTool::Recall, Value::String(query)) => json!({"query": query}),
        (MemoryTool::Remember, Value::String(text)) => json!({"text": text}),
        (_, Value::Object(_)) => args.clone(),
        _ => return Some(Err(FieldError::new(key, "expected an object"))),
    };
    Some(Template::value(&args, &key).map(|args| NodeKind::Memory { tool, args }))
}
