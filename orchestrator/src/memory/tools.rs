//! The `recall` tool, by which an agent or a flow looks something up.

use orkas_core::run::{Scope, recall_limits};
use serde::Deserialize;
use serde_json::{Value, json};

use super::inject::{document_scopes, entry};
use super::permanent::DocumentKind;
use super::{Memory, MemoryInputError, Query, Result};

const MAX_RESULT_BYTES: usize = 2000;

#[derive(Deserialize)]
pub struct RecallArgs {
    query: String,
    k: Option<usize>,
}

impl Memory {
    /// Returns approved knowledge and then long-term items, best first.
    pub async fn recall_tool(
        &self,
        scope: &Scope,
        RecallArgs { query, k }: RecallArgs,
    ) -> Result<Vec<Value>> {
        let (k, _) = recall_limits(k, None).map_err(|error| MemoryInputError::RecallLimits(error.into()))?;
        let (query, scopes) = (Query::new(query, k), document_scopes(scope));
        let (approved, hits) =
            tokio::try_join!(self.permanent.for_call(&scopes, &query.query, k), self.search(scope, &query))?;
        self.count_uses(scope, hits.iter().map(|hit| hit.item.id.clone()).collect());
        let knowledge = approved.into_iter().filter(|version| version.kind == DocumentKind::Knowledge);
        let knowledge = knowledge.map(|it| json!({"kind": it.kind, "name": it.name, "text": it.text}));
        Ok(knowledge.chain(hits.iter().map(|hit| entry(&hit.item, MAX_RESULT_BYTES))).collect())
    }
}
