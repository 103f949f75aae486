//! The gateway's own errors. Each protocol writes them in its own shape.

use std::time::Duration;

use http::StatusCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    InvalidRequest,
    TooLong,
    UnknownKey,
    ModelNotAllowed,
    NoRoute,
    NoEndpoint,
    /// A file, batch, response or conversation that was not made for this key.
    NoObject,
    /// The same for a thread of the Messages API, which a client can replace by itself.
    NoThread,
    /// A change to an object that the key may only use.
    SharedObject,
    /// A key under a budget, on an endpoint whose cost is not counted.
    Unmetered,
    SlowClient,
    TooLarge,
    RateLimited,
    /// More tokens than a whole minute allows, so no wait would help.
    OverRate,
    BudgetSpent,
    /// A budget in money cannot cover a model that has no price.
    Unpriced,
    /// No target of the route has an API that can express the request.
    Inexpressible,
    /// No connection was made, so nothing was sent.
    UpstreamUnreachable,
    UpstreamFailed,
    UpstreamTimeout,
    BreakersOpen,
    StateUnavailable,
    Overloaded,
    Internal,
}

impl ErrorKind {
    /// The status, and OpenAI's `error.code`.
    fn status_and_code(self) -> (StatusCode, &'static str) {
        match self {
            Self::InvalidRequest => (StatusCode::BAD_REQUEST, "invalid_request"),
            Self::TooLong => (StatusCode::BAD_REQUEST, "context_length_exceeded"),
            Self::UnknownKey => (StatusCode::UNAUTHORIZED, "invalid_api_key"),
            Self::ModelNotAllowed => (StatusCode::FORBIDDEN, "model_not_allowed"),
            Self::NoRoute => (StatusCode::NOT_FOUND, "model_not_found"),
            Self::NoThread => (StatusCode::NOT_FOUND, "thread_not_found"),
            Self::SharedObject => (StatusCode::FORBIDDEN, "shared_object"),
            Self::NoObject => (StatusCode::NOT_FOUND, "not_found"),
            Self::Unmetered => (StatusCode::FORBIDDEN, "unmetered_not_allowed"),
            Self::NoEndpoint => (StatusCode::NOT_FOUND, "unknown_url"),
            Self::SlowClient => (StatusCode::REQUEST_TIMEOUT, "request_timeout"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large"),
            Self::RateLimited | Self::OverRate => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded"),
            Self::BudgetSpent => (StatusCode::TOO_MANY_REQUESTS, "insufficient_quota"),
            Self::Unpriced => (StatusCode::BAD_REQUEST, "model_not_priced"),
            Self::Inexpressible => (StatusCode::BAD_REQUEST, "unsupported_by_targets"),
            Self::UpstreamUnreachable | Self::UpstreamFailed => {
                (StatusCode::BAD_GATEWAY, "upstream_unavailable")
            }
            Self::UpstreamTimeout => (StatusCode::GATEWAY_TIMEOUT, "upstream_timeout"),
            Self::BreakersOpen => (StatusCode::SERVICE_UNAVAILABLE, "upstream_unavailable"),
            Self::StateUnavailable => (StatusCode::SERVICE_UNAVAILABLE, "state_unavailable"),
            Self::Overloaded => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
            Self::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "internal_error"),
        }
    }

    pub fn status(self) -> StatusCode {
        self.status_and_code().0
    }

    pub fn code(self) -> &'static str {
        self.status_and_code().1
    }

    /// Whether the SDKs, which retry every 429, must be told not to.
    pub fn is_final(self) -> bool {
        matches!(self, Self::BudgetSpent | Self::OverRate)
    }

    pub fn error(self, message: impl Into<String>) -> GatewayError {
        GatewayError { kind: self, message: message.into(), retry_after: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct GatewayError {
    pub kind: ErrorKind,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl GatewayError {
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }
}
