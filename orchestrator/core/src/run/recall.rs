//! A request for what memory knows about a query.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::CheckError;

const DEFAULT_ITEMS: usize = 8;
const DEFAULT_TOKENS: u64 = 1500;
const MAX_ITEMS: usize = 100;
const MAX_TOKENS: u64 = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = MemoryRecall)]
#[serde(deny_unknown_fields)]
pub struct RecallRequest {
    /// What the model is about to be asked.
    pub query: String,
    /// Adds this session's last turns, tasks and variables.
    pub session: Option<String>,
    /// The texts of the messages that the model gets anyway, which are then not recalled.
    #[serde(default)]
    pub known: Vec<String>,
    /// The most long-term items, and again the most knowledge. The default is 8.
    pub k: Option<usize>,
    /// The most tokens that the note may have. The default is 1500.
    pub budget: Option<u64>,
}

/// Checks `k` and `budget`, and fills in their defaults.
pub fn recall_limits(k: Option<usize>, budget: Option<u64>) -> Result<(usize, u64), CheckError> {
    match (k.unwrap_or(DEFAULT_ITEMS), budget.unwrap_or(DEFAULT_TOKENS)) {
        limits @ (1..=MAX_ITEMS, 1..=MAX_TOKENS) => Ok(limits),
        _ => {
            Err(CheckError(format!("`k` must be from 1 to {MAX_ITEMS}, and `budget` from 1 to {MAX_TOKENS}")))
        }
    }
}
