//! Retries transient errors, such as an outage, and returns permanent ones at once.

use std::error::Error;
use std::time::Duration;

use deadpool_postgres::{HookError, PoolError, TimeoutType};
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use crate::memory::{MemoryError, Result};

/// This is long enough for a restart, and shorter than a memory node's timeout.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(200);

const PASSING: [SqlState; 7] = [
    SqlState::ADMIN_SHUTDOWN,
    SqlState::CRASH_SHUTDOWN,
    SqlState::CANNOT_CONNECT_NOW,
    SqlState::TOO_MANY_CONNECTIONS,
    SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
    SqlState::T_R_DEADLOCK_DETECTED,
    SqlState::T_R_SERIALIZATION_FAILURE,
];
const ABOUT_NUL: [SqlState; 2] = [SqlState::CHARACTER_NOT_IN_REPERTOIRE, SqlState::UNTRANSLATABLE_CHARACTER];

pub type Attempt<T> = Result<T, Fault>;

pub enum Fault {
    Passing(String),
    Lasting(MemoryError),
}

/// A commit whose reply was lost is retried, so `attempt` must be idempotent.
pub async fn with_retries<T, F: Future<Output = Attempt<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let mut deadline = None;
    loop {
        match attempt().await {
            Ok(outcome) => return Ok(outcome),
            Err(Fault::Lasting(error)) => return Err(error),
            Err(Fault::Passing(cause)) => {
                if Instant::now() >= *deadline.get_or_insert(Instant::now() + PATIENCE) {
                    return Err(storage(cause));
                }
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

pub fn storage(cause: impl std::fmt::Display) -> MemoryError {
    MemoryError::Storage(format!("PostgreSQL: {cause}"))
}

/// Describes an error without the server's detail, which may quote a row.
pub fn cause(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(told), _) => told.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let io = error.source().and_then(|source| source.downcast_ref::<std::io::Error>());
        // A rejected certificate is reported as `InvalidData`, and a retry would not help.
        let is_cut_off = io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData);
        match error.code() {
            Some(code) if ABOUT_NUL.contains(code) => {
                MemoryError::Invalid("a name may hold no NUL".into()).into()
            }
            Some(code) if PASSING.contains(code) => Self::Passing(cause(&error)),
            None if is_cut_off || error.is_closed() => Self::Passing(cause(&error)),
            _ => storage(cause(&error)).into(),
        }
    }
}

impl From<PoolError> for Fault {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => error.into(),
            PoolError::Timeout(TimeoutType::Create) => Self::Passing("it does not answer".to_owned()),
            other => storage(other).into(),
        }
    }
}

impl From<MemoryError> for Fault {
    fn from(error: MemoryError) -> Self {
        Self::Lasting(error)
    }
}
