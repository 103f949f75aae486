//! The API's error response. It has OpenAI's shape, so that OpenAI's clients can show it.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use orkas_core::run::SignalError;
use orkas_shared::config::ConfigError;
use serde::Serialize;
use utoipa::ToSchema;

use crate::memory::MemoryError;
use crate::service::EngineError;
use crate::service::ServiceError;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    #[schema(inline)]
    error: ErrorDetail,
}

#[derive(Debug, Serialize, ToSchema)]
struct ErrorDetail {
    r#type: &'static str,
    code: &'static str,
    message: String,
    /// Everything that is wrong with a flow.
    #[schema(inline)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    mistakes: Vec<FlowErrorDetail>,
}

#[derive(Debug, Serialize, ToSchema)]
struct FlowErrorDetail {
    file: String,
    line: Option<usize>,
    key: String,
    cause: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        let r#type = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
        Self {
            status,
            error: ErrorDetail { r#type, code, message: message.to_string(), mistakes: Vec::new() },
        }
    }

    /// Whether the daemon itself is temporarily unavailable.
    pub fn is_unavailable(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }
}

impl From<ServiceError> for ApiError {
    fn from(error: ServiceError) -> Self {
        let (status, code) = match &error {
            ServiceError::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            ServiceError::Memory(error) => memory_status(error),
            ServiceError::InvalidFlow(_) => (StatusCode::BAD_REQUEST, "invalid_flow"),
            ServiceError::Invalid(_)
            | ServiceError::Engine(EngineError::Rejected(SignalError::Invalid(_))) => {
                (StatusCode::BAD_REQUEST, "invalid_request")
            }
            ServiceError::KeyReused => (StatusCode::CONFLICT, "idempotency_key_reused"),
            ServiceError::Engine(
                EngineError::NoSuchRun(_) | EngineError::Rejected(SignalError::Unknown(_)),
            ) => (StatusCode::NOT_FOUND, "not_found"),
            ServiceError::Conflict(_)
            | ServiceError::Engine(EngineError::Rejected(SignalError::Conflict(_))) => {
                (StatusCode::CONFLICT, "conflict")
            }
            ServiceError::Engine(EngineError::Storage(cause)) => {
                tracing::error!(%cause, "runs cannot be stored or read");
                (StatusCode::SERVICE_UNAVAILABLE, "storage_unavailable")
            }
        };
        let mut response = Self::new(status, code, &error);
        if let ServiceError::InvalidFlow(errors) = error {
            let listed = errors
                .into_iter()
                .map(|ConfigError { file, line, key, cause, .. }| FlowErrorDetail { file, line, key, cause });
            response.error.mistakes = listed.collect();
        }
        response
    }
}

impl From<MemoryError> for ApiError {
    fn from(error: MemoryError) -> Self {
        ServiceError::from(error).into()
    }
}

fn memory_status(error: &MemoryError) -> (StatusCode, &'static str) {
    match error {
        MemoryError::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
        MemoryError::NotFound { .. } => (StatusCode::NOT_FOUND, "not_found"),
        MemoryError::Conflict(_) | MemoryError::LeaseLost => (StatusCode::CONFLICT, "conflict"),
        MemoryError::Storage(cause) => {
            tracing::error!(%cause, "memory cannot be stored or read");
            (StatusCode::SERVICE_UNAVAILABLE, "storage_unavailable")
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}
