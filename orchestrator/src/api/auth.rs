//! Authenticates a request. Every service call needs the resulting [`Caller`], and checks its roles.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use orkas_shared::loopback::is_from_local_program;

use super::{ApiError, SharedApi};
use crate::access::Caller;

/// Gives a handler the API's state and the request's authenticated caller.
pub struct Authed(pub SharedApi, pub Arc<Caller>);

impl FromRequestParts<SharedApi> for Authed {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, api: &SharedApi) -> Result<Self, ApiError> {
        let config = api.service.config();
        if !config.tokens.is_empty() {
            // A browser never sends a token by itself, so another site's page has none.
            let Some(caller) = bearer(head).and_then(|token| config.tokens.authenticate(token)) else {
                let cause = "send a known token as `authorization: Bearer TOKEN`";
                return Err(ApiError::new(StatusCode::UNAUTHORIZED, "invalid_token", cause));
            };
            return Ok(Self(api.clone(), caller));
        }
        if !is_from_local_program(head) {
            let cause = "with no tokens, this is served only as localhost, and not to other sites' pages";
            return Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", cause));
        }
        Ok(Self(api.clone(), Arc::new(Caller::local(config.grant.clone()))))
    }
}

fn bearer(head: &Parts) -> Option<&str> {
    let (scheme, token) = head.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
