//! The `recall` tool, by which an agent or a flow looks something up.

use orkas_core::run::{Scope, recall_limits};
use serde::Deserialize;
use serde_json::{Value, json};

use super::inject::{entry, shelves_of};
use super::permanent::Genre;
use super::{Memory, MemoryError, Query, Result};

const LONGEST_RESULT: usize = 2000;

#[derive(Deserialize)]
pub struct LookUp {
    query: String,
    k: Option<usize>,
}

impl Memory {
    /// Approved knowledge, and then long-term items, best first.
    pub async fn look_up(&self, scope: &Scope, LookUp { query, k }: LookUp) -> Result<Vec<Value>> {
        let (k, _) = recall_limits(k, None).map_err(MemoryError::Invalid)?;
        let (query, shelves) = (Query::new(query, k), shelves_of(scope));
        let (approved, hits) =
            tokio::try_join!(self.permanent.for_call(&shelves, &query.query, k), self.search(scope, &query))?;
        self.count_uses(scope, hits.iter().map(|hit| hit.item.id.clone()).collect());
        let knowledge = approved.into_iter().filter(|version| version.kind == Genre::Knowledge);
        let knowledge = knowledge.map(|it| json!({"kind": it.kind, "name": it.name, "text": it.text}));
        Ok(knowledge.chain(hits.iter().map(|hit| entry(&hit.item, LONGEST_RESULT))).collect())
    }
}
