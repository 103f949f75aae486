//! Who may use the admin port for more than health and metrics.

use http::StatusCode;
use http::request::Parts;
use orkas_shared::loopback::is_from_local_program;

use super::Problem;
use orkas_gateway_core::config::ServerSettings;
use orkas_gateway_core::key::Digest;
use orkas_gateway_core::provider::headers;
use orkas_gateway_core::settings::Secret;

const SHORTEST_TOKEN: usize = 16;

pub enum Guard {
    Token(Digest),
    /// Programs on this machine, but not the web pages that its browser has open.
    Loopback,
    Closed,
}

impl Guard {
    pub fn new(settings: &ServerSettings) -> Result<Self, String> {
        match settings.admin_token.as_ref().map(Secret::expose) {
            Some(token) if token.len() < SHORTEST_TOKEN => Err(format!(
                "the admin token must have at least {SHORTEST_TOKEN} characters; try `openssl rand -hex 32`"
            )),
            Some(token) => Ok(Self::Token(Digest::of(token))),
            None if settings.admin.ip().to_canonical().is_loopback() => Ok(Self::Loopback),
            None => Ok(Self::Closed),
        }
    }

    pub(super) fn admit(&self, request: &Parts) -> Result<(), Problem> {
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
        Err(Problem(status, cause.to_owned()))
    }
}
