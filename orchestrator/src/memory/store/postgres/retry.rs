//! Retries transient errors, such as an outage, and returns permanent ones at once.

use std::error::Error;
use std::time::Duration;

use deadpool_postgres::{HookError, PoolError, TimeoutType};
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use crate::error::{BoxError, FileError};
use crate::memory::{MemoryError, MemoryInputError, Result, storage};

/// This is long enough for a restart, and shorter than a memory node's timeout.
const MAX_RETRY_TIME: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(200);

const TRANSIENT_CODES: [SqlState; 7] = [
    SqlState::ADMIN_SHUTDOWN,
    SqlState::CRASH_SHUTDOWN,
    SqlState::CANNOT_CONNECT_NOW,
    SqlState::TOO_MANY_CONNECTIONS,
    SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
    SqlState::T_R_DEADLOCK_DETECTED,
    SqlState::T_R_SERIALIZATION_FAILURE,
];
const NUL_CODES: [SqlState; 2] = [SqlState::CHARACTER_NOT_IN_REPERTOIRE, SqlState::UNTRANSLATABLE_CHARACTER];

pub type Attempt<T> = Result<T, AttemptError>;

pub enum AttemptError {
    Transient(PostgresError),
    Permanent(MemoryError),
}

#[derive(Debug, thiserror::Error)]
pub enum PostgresError {
    #[error("PostgreSQL: {}", describe(.0))]
    Client(#[source] tokio_postgres::Error),
    #[error("PostgreSQL: it does not answer")]
    ConnectTimeout,
    #[error("PostgreSQL: the database is in {encoding}; create one with ENCODING 'UTF8'")]
    Encoding { encoding: String },
    #[error("PostgreSQL: its tables were made by a newer orkas (format {found}); upgrade orkas")]
    NewerFormat { found: i32 },
    #[error("PostgreSQL: the system trusts no certificate authority; give sslrootcert")]
    NoRootCertificates,
    #[error("PostgreSQL: sslrootcert {0}")]
    RootCertificate(#[source] FileError),
    #[error("PostgreSQL: {0}")]
    Other(#[source] BoxError),
}

/// A commit whose reply was lost is retried, so `attempt` must be idempotent.
pub async fn with_retries<T, F: Future<Output = Attempt<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let mut deadline = None;
    loop {
        match attempt().await {
            Ok(outcome) => return Ok(outcome),
            Err(AttemptError::Permanent(error)) => return Err(error),
            Err(AttemptError::Transient(cause)) => {
                if Instant::now() >= *deadline.get_or_insert(Instant::now() + MAX_RETRY_TIME) {
                    return Err(storage(cause));
                }
            }
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

pub fn other(source: impl Into<BoxError>) -> MemoryError {
    storage(PostgresError::Other(source.into()))
}

/// Describes an error without the server's detail, which may quote a row.
pub fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(server_error), _) => server_error.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for AttemptError {
    fn from(error: tokio_postgres::Error) -> Self {
        let io = error.source().and_then(|source| source.downcast_ref::<std::io::Error>());
        // A rejected certificate is reported as `InvalidData`, and a retry would not help.
        let is_cut_off = io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData);
        match error.code() {
            Some(code) if NUL_CODES.contains(code) => Self::Permanent(MemoryInputError::Nul.into()),
            Some(code) if TRANSIENT_CODES.contains(code) => Self::Transient(PostgresError::Client(error)),
            None if is_cut_off || error.is_closed() => Self::Transient(PostgresError::Client(error)),
            _ => storage(PostgresError::Client(error)).into(),
        }
    }
}

impl From<PoolError> for AttemptError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => error.into(),
            PoolError::Timeout(TimeoutType::Create) => Self::Transient(PostgresError::ConnectTimeout),
            error => other(error).into(),
        }
    }
}

impl From<MemoryError> for AttemptError {
    fn from(error: MemoryError) -> Self {
        Self::Permanent(error)
    }
}
