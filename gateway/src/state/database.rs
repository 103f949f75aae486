//! A SQLite connection for async callers, whose threads must never wait for the disk.

use std::sync::Arc;

use rusqlite::Connection;
use tokio::sync::Mutex;

use super::StateError;

#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub fn new(connection: Connection) -> Self {
        Self(Arc::new(Mutex::new(connection)))
    }

    /// Runs `work` on this thread. Call it outside any runtime.
    pub fn run_blocking<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        work(&self.0.blocking_lock())
    }

    /// Callers queue here, so a slow disk holds one thread and not one for each of them.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StateError> {
        let mut connection = self.0.clone().lock_owned().await;
        let done = tokio::task::spawn_blocking(move || work(&mut connection)).await;
        Ok(done.map_err(|error| StateError::Failed(error.to_string()))??)
    }
}
