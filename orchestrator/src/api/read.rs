//! Reads a request's path, query and body, and refuses a bad one with an [`ApiError`].

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{ApiError, SharedApi};
use crate::memory::Message;

const BODY_READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAGE_SIZE: usize = 1000;

pub struct Path<T>(pub T);
pub struct QueryParams<T>(pub T);

/// A JSON body, whatever the content type says. An empty body is read as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<SharedApi> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, api: &SharedApi) -> Result<Self, ApiError> {
        Ok(Self(extract::Path::from_request_parts(head, api).await.map_err(ApiError::invalid)?.0))
    }
}

impl<T: DeserializeOwned> FromRequestParts<SharedApi> for QueryParams<T> {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, _: &SharedApi) -> Result<Self, ApiError> {
        Ok(Self(
            extract::Query::try_from_uri(&head.uri).map_err(|error| ApiError::invalid(error.body_text()))?.0,
        ))
    }
}

impl<T: DeserializeOwned> FromRequest<SharedApi> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &SharedApi) -> Result<Self, ApiError> {
        let bytes = read_body(request, api).await?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let text = if text.trim_ascii().is_empty() { b"{}" } else { text };
        let parsed = axum::Json::from_bytes(text).map_err(|error| ApiError::invalid(error.body_text()))?;
        Ok(Self(parsed.0))
    }
}

pub async fn read_body(request: Request, api: &SharedApi) -> Result<Bytes, ApiError> {
    let too_large = || {
        let cause = format!("a body may have at most {} bytes", api.max_body_bytes);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", cause)
    };
    let length = request.headers().get(header::CONTENT_LENGTH);
    if length.and_then(|length| length.to_str().ok()?.parse().ok()) > Some(api.max_body_bytes) {
        return Err(too_large());
    }
    match tokio::time::timeout(BODY_READ_TIMEOUT, Bytes::from_request(request, api)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(error)) if error.status() == StatusCode::PAYLOAD_TOO_LARGE => Err(too_large()),
        Ok(Err(error)) => Err(ApiError::invalid(error.body_text())),
        Err(_) => {
            Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", "the body took over a minute"))
        }
    }
}

/// The standard fields of a chat message that memory accepts and ignores.
const CHAT_FIELDS: [&str; 11] = [
    "tool_calls",
    "tool_call_id",
    "function_call",
    "refusal",
    "annotations",
    "audio",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "thinking_blocks",
    "cache_control",
];

/// Reads chat messages, and refuses unknown fields such as a misspelt `at`.
pub fn messages<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Message>, D::Error> {
    #[derive(Deserialize)]
    struct WithRest {
        id: Option<String>,
        role: String,
        name: Option<String>,
        #[serde(default)]
        content: Value,
        at: Option<jiff::Timestamp>,
        #[serde(flatten)]
        rest: Map<String, Value>,
    }

    let check = |(index, WithRest { id, role, name, content, at, rest })| match rest
        .keys()
        .find(|field| !CHAT_FIELDS.contains(&field.as_str()))
    {
        Some(field) => Err(D::Error::custom(format!(
            "message {index} has the unknown field `{field}`; memory keeps `id`, `role`, `name`, `content` and `at`"
        ))),
        None => Ok(Message { id, role, name, content, at }),
    };
    Vec::<WithRest>::deserialize(from)?.into_iter().enumerate().map(check).collect()
}

pub fn page_size(limit: Option<usize>) -> Result<usize, ApiError> {
    match limit.unwrap_or(50) {
        limit @ 1..=MAX_PAGE_SIZE => Ok(limit),
        _ => Err(ApiError::invalid(format!("limit must be from 1 to {MAX_PAGE_SIZE}"))),
    }
}
