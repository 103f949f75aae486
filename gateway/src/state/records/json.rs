//! Records that hold JSON, and that any replica may change.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Record, Records, Swap};
use crate::state::StateError;

const MAX_ATTEMPTS: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct SaveError {
    pub cause: StateError,
    /// Whether the write was sent and no answer came.
    pub may_be_saved: bool,
}

impl From<StateError> for SaveError {
    fn from(cause: StateError) -> Self {
        Self { cause, may_be_saved: false }
    }
}

impl Records {
    pub async fn get_json<T: DeserializeOwned>(&self, name: &[u8]) -> Result<Option<T>, StateError> {
        self.get(name).await?.as_ref().map(decode).transpose()
    }

    /// Stores what `change` returns for the current value. It runs again if another writer came first.
    pub async fn update_json<T: Serialize + DeserializeOwned>(
        &self,
        name: &[u8],
        lifetime: Duration,
        mut change: impl FnMut(Option<T>) -> T,
    ) -> Result<T, SaveError> {
        let mut current = self.get(name).await?;
        for _ in 0..MAX_ATTEMPTS {
            let new = change(current.as_ref().map(decode).transpose()?);
            let value = serde_json::to_vec(&new).map_err(damaged)?;
            if current.as_ref().is_some_and(|current| current.value == value) {
                return Ok(new);
            }
            let swap = self.compare_and_swap(name, current.map(|it| it.revision), &value, lifetime).await;
            match swap
                .map_err(|cause| SaveError { may_be_saved: !matches!(cause, StateError::Down(_)), cause })?
            {
                Swap::Done(_) => return Ok(new),
                Swap::Lost(theirs) => current = theirs,
            }
        }
        Err(StateError::Failed("other replicas kept changing a record".to_owned()).into())
    }
}

fn decode<T: DeserializeOwned>(record: &Record) -> Result<T, StateError> {
    serde_json::from_slice(&record.value).map_err(damaged)
}

fn damaged(error: serde_json::Error) -> StateError {
    StateError::Failed(format!("a record is damaged: {error}"))
}
