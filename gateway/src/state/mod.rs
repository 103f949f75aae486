//! Where everything that outlives the process is kept: in the data folder, or in Redis for all replicas.

mod background;
mod backup;
mod database;
mod folder;
pub mod records;
mod redis;
#[cfg(test)]
pub mod testing;

use std::io;
use std::path::{Path, PathBuf};

use orkas_gateway_core::config::StateSettings;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::settings::FieldError;
use orkas_shared::redis::CommandError;
use orkas_shared::sqlite::SqliteOpenError;

pub use self::redis::{Redis, redis_topology};
pub use background::Background;
pub use backup::Backup;
pub use database::Database;
pub use folder::{Folder, Schema};

#[derive(Clone)]
pub enum Store {
    Folder(Folder),
    Redis(Redis),
}

#[derive(Clone)]
pub struct State {
    pub store: Store,
    /// With Redis, it holds only backups, and the usage that Redis had not taken when a replica stopped.
    pub data: PathBuf,
    /// It has a file only in a gateway that uses Redis.
    pub backup: Backup,
    pub background: Background,
}

impl State {
    /// Redis need not be up. Call it outside any runtime.
    pub fn open(settings: &StateSettings, data: &Path) -> Result<Self, OpenError> {
        let mut state = Self::on(settings, data, Folder::open)?;
        if settings.redis.is_some() {
            state.backup = Backup::open(data, &settings.prefix)?;
        }
        Ok(state)
    }

    /// Opens the state for a command, which may run beside a gateway. The folder is not locked.
    pub fn visit(settings: &StateSettings, data: &Path) -> Result<Self, OpenError> {
        Self::on(settings, data, Folder::visit)
    }

    fn on(
        settings: &StateSettings,
        data: &Path,
        folder: fn(&Path) -> Result<Folder, OpenError>,
    ) -> Result<Self, OpenError> {
        let background = Background::start()?;
        let store = match Redis::open(settings, &background)? {
            Some(redis) => Store::Redis(redis),
            None => Store::Folder(folder(data)?),
        };
        Ok(Self { store, data: data.to_owned(), backup: Backup::default(), background })
    }
}

/// Returns bytes from the system's generator, which are safe to use for secrets.
pub fn random<const N: usize>() -> Result<[u8; N], StateError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| StateError::Failed(format!("no random bytes: {error}")))?;
    Ok(bytes)
}

/// Why the stored state cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot use the data folder {0}: {1}; choose another with --data")]
    Folder(PathBuf, io::Error),
    #[error(
        "another gateway is using the data folder {0}; give each its own with --data, \
         or share state with `state.redis`"
    )]
    Locked(PathBuf),
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error(transparent)]
    Sqlite(#[from] SqliteOpenError),
    #[error(transparent)]
    Settings(#[from] FieldError),
    #[error(transparent)]
    State(#[from] StateError),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    /// Nothing was sent, so nothing changed.
    #[error("Redis is unreachable: {0}")]
    Down(String),
    /// The change may have been made, or may yet be.
    #[error("{0}")]
    Failed(String),
}

impl From<CommandError> for StateError {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::Down(cause) => Self::Down(cause.to_string()),
            CommandError::Failed(_) => Self::Failed(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for StateError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(format!("the data folder failed: {error}"))
    }
}

impl From<StateError> for GatewayError {
    /// The cause is left out, because it is for the operator and is in the log.
    fn from(_: StateError) -> Self {
        let error = ErrorKind::StateUnavailable.error("the gateway cannot reach its stored state");
        error.retry_after(std::time::Duration::from_secs(1))
    }
}
