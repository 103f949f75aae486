//! Decides who may use the admin port for more than health and metrics.

use http::StatusCode;
use http::request::Parts;
use orkas_gateway_core::config::ServerSettings;
use orkas_gateway_core::key::Digest;
use orkas_gateway_core::provider::headers;
use orkas_gateway_core::settings::Secret;
use orkas_shared::loopback::is_from_local_program;

use super::AdminError;

const MIN_TOKEN_BYTES: usize = 16;

pub enum AdminAuth {
    Token(Digest),
    /// Allows programs on this machine, but not web pages that are open in its browser.
    Loopback,
    Closed,
}

impl AdminAuth {
    pub fn new(settings: &ServerSettings) -> Result<Self, String> {
        match settings.admin_token.as_ref().map(Secret::expose) {
            Some(token) if token.len() < MIN_TOKEN_BYTES => Err(format!(
                "the admin token must have at least {MIN_TOKEN_BYTES} characters; try `openssl rand -hex 32`"
            )),
            Some(token) => Ok(Self::Token(Digest::of(token))),
            None if settings.admin.ip().to_canonical().is_loopback() => Ok(Self::Loopback),
            None => Ok(Self::Closed),
        }
    }

    pub(super) fn check(&self, request: &Parts) -> Result<(), AdminError> {
        let (status, cause) = match self {
            Self::Token(token) if *token == Digest::of(headers::credential(&request.headers)) => {
                return Ok(());
            }
            Self::Loopback if is_from_local_program(request) => return Ok(()),
            Self::Token(_) => {
                (StatusCode::UNAUTHORIZED, "send the admin token as `authorization: Bearer TOKEN`")
            }
            Self::Closed => (
                StatusCode::UNAUTHORIZED,
                "beyond loopback this needs a token; set ORKAS_ADMIN_TOKEN or `server.admin_token`",
            ),
            Self::Loopback => (
                StatusCode::FORBIDDEN,
                "with no admin token, this is served only as localhost, and not to other sites' pages",
            ),
        };
        Err(AdminError(status, cause.to_owned()))
    }
}
