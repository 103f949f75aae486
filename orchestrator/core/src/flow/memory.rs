//! A node's `memory` key, and the kinds of node that call memory.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::file::NodeFile;
use super::{Flaw, Kind, Template};
use crate::run::MemoryTool;
use crate::run::recall_limits;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MemoryFile {
    /// A template. It lies under the run's scope, if that has one.
    scope: Option<String>,
    /// A template, in place of the run's session.
    session: Option<String>,
    /// The most items that a model node is given. The default is 8.
    k: Option<usize>,
    /// The most tokens that they may take. The default is 1500.
    budget: Option<u64>,
}

#[derive(Debug)]
pub struct NodeMemory {
    pub scope: Option<Template>,
    pub session: Option<Template>,
    pub k: Option<usize>,
    pub budget: Option<u64>,
}

impl NodeMemory {
    pub(super) fn of(node: &NodeFile) -> Result<Option<Self>, Flaw> {
        let Some(MemoryFile { scope, session, k, budget }) = &node.memory else { return Ok(None) };
        if node.model.is_none() && (k.is_some() || budget.is_some()) {
            return Err((".memory".into(), "`k` and `budget` go only with `model`".into()));
        }
        recall_limits(*k, *budget).map_err(|cause| (".memory".to_owned(), cause))?;
        let text =
            |text: &Option<String>, key| text.as_ref().map(|text| Template::text(text, key)).transpose();
        let (scope, session) = (text(scope, ".memory.scope")?, text(session, ".memory.session")?);
        Ok(Some(Self { scope, session, k: *k, budget: *budget }))
    }

    pub(super) fn templates(&self) -> impl Iterator<Item = &Template> {
        self.scope.iter().chain(&self.session)
    }
}

/// `None` unless the node is one of memory's. Text alone stands for the one argument that is needed.
pub(super) fn kind(node: &NodeFile) -> Option<Result<Kind, Flaw>> {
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
        _ => return Some(Err((key, "expected an object".into()))),
    };
    Some(Template::value(&args, &key).map(|args| Kind::Memory { tool, args }))
}
