//! What a session holds, and how a change alters it.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::memory::{Item, MemoryInputError, Result};

/// A longer turn is truncated here, and kept whole in long-term memory.
const MAX_TURN_BYTES: usize = 8 << 10;
const MAX_SCRATCH_BYTES: usize = 64 << 10;
const MAX_EDIT_KEYS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Session {
    /// Oldest first.
    #[schema(value_type = Vec<Object>)]
    pub turns: VecDeque<SessionTurn>,
    /// The last one is the current task.
    pub tasks: Vec<String>,
    #[schema(value_type = Object)]
    pub variables: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionTurn {
    pub id: String,
    pub role: String,
    pub text: String,
    pub at: Timestamp,
}

/// A session as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredSession {
    pub session: Session,
    /// The keys of the latest edits, so that a repeated edit is applied only once.
    edits: VecDeque<String>,
}

/// The fields are applied in this order.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[schema(as = SessionEdit)]
#[serde(default, deny_unknown_fields)]
pub struct Edit {
    /// Takes the current task off the stack.
    pub pop: bool,
    /// Puts a task on the stack.
    pub push: Option<String>,
    /// Sets variables. Null removes one.
    #[schema(value_type = Object)]
    pub set: Map<String, Value>,
}

impl StoredSession {
    pub fn add_turns(&mut self, items: &[Item], kept: usize) {
        let turns = &mut self.session.turns;
        for item in &items[items.len().saturating_sub(kept)..] {
            if turns.iter().all(|turn| turn.id != item.id) {
                turns.push_back(SessionTurn {
                    id: item.id.clone(),
                    role: item.role.clone().unwrap_or_default(),
                    text: item.text[..item.text.floor_char_boundary(MAX_TURN_BYTES)].to_owned(),
                    at: item.at,
                });
            }
        }
        turns.drain(..turns.len().saturating_sub(kept));
    }

    /// After an error, the record must not be stored.
    pub fn edit(&mut self, key: &str, Edit { pop, push, set }: &Edit) -> Result<()> {
        if self.edits.iter().any(|applied| applied == key) {
            return Ok(());
        }
        self.edits.push_back(key.to_owned());
        self.edits.drain(..self.edits.len().saturating_sub(MAX_EDIT_KEYS));
        let Session { tasks, variables, .. } = &mut self.session;
        tasks.pop_if(|_| *pop);
        tasks.extend(push.clone());
        variables.extend(set.clone());
        variables.retain(|_, value| !value.is_null());
        if serde_json::to_vec(&(tasks, variables)).is_ok_and(|json| json.len() > MAX_SCRATCH_BYTES) {
            let what = "a session's tasks and variables";
            return Err(MemoryInputError::TooLarge { what, max: MAX_SCRATCH_BYTES, unit: "bytes" }.into());
        }
        Ok(())
    }
}
