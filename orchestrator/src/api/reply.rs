//! The one shape of an error, which is OpenAI's, so that its clients can show ours.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use orkas_core::run::SignalError;
use serde::Serialize;
use utoipa::ToSchema;

use crate::memory::MemoryError;
use crate::service::EngineError;
use crate::service::ServiceError;

#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    #[schema(inline)]
    error: Detail,
}

#[derive(Debug, Serialize, ToSchema)]
struct Detail {
    r#type: &'static str,
    code: &'static str,
    message: String,
    /// Everything that is wrong with a flow.
    #[schema(inline)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mistakes: Vec<ConfigError>,
}

#[derive(Debug, Serialize, ToSchema)]
struct ConfigError {
    file: String,
    line: Option<usize>,
    key: String,
    cause: String,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        let r#type = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        Self { status, error: Detail { r#type, code, message: message.to_string(), mistakes: Vec::new() } }
    }

    /// Whether it is the daemon that cannot answer just now.
    pub fn is_unavailable(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }
}

impl From<ServiceError> for Problem {
    fn from(error: ServiceError) -> Self {
        let (status, code) = match &error {
            ServiceError::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            ServiceError::Memory(error) => return error.clone().into(),
            ServiceError::InvalidFlow(_) => (StatusCode::BAD_REQUEST, "invalid_flow"),
            ServiceError::Invalid(_)
            | ServiceError::Engine(EngineError::Rejected(SignalError::Invalid(_))) => {
                (StatusCode::BAD_REQUEST, "invalid_request")
            }
            ServiceError::KeyReused => (StatusCode::CONFLICT, "idempotency_key_reused"),
            ServiceError::Engine(
                EngineError::NoSuchRun(_) | EngineError::Rejected(SignalError::Unknown(_)),
            ) => (StatusCode::NOT_FOUND, "not_found"),
            ServiceError::Engine(EngineError::Rejected(SignalError::Conflict(_))) => {
                (StatusCode::CONFLICT, "conflict")
            }
            ServiceError::Engine(EngineError::Storage(cause)) => {
                tracing::error!(cause, "runs cannot be stored or read");
                (StatusCode::SERVICE_UNAVAILABLE, "storage_unavailable")
            }
        };
        let mut problem = Self::new(status, code, &error);
        if let ServiceError::InvalidFlow(mistakes) = error {
            let listed = mistakes.into_iter().map(|m| ConfigError {
                file: m.file,
                line: m.line,
                key: m.key,
                cause: m.cause,
            });
            problem.error.mistakes = listed.collect();
        }
        problem
    }
}

impl From<MemoryError> for Problem {
    fn from(error: MemoryError) -> Self {
        let (status, code) = match &error {
            MemoryError::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
            MemoryError::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            MemoryError::Conflict(_) | MemoryError::LeaseLost => (StatusCode::CONFLICT, "conflict"),
            MemoryError::Storage(cause) => {
                tracing::error!(cause, "memory cannot be stored or read");
                (StatusCode::SERVICE_UNAVAILABLE, "storage_unavailable")
            }
        };
        Self::new(status, code, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}
