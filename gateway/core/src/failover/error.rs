//! A failed attempt: whose fault it was, what could help, and what to show the client.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::Response;
use orkas_shared::retry_after::retry_after;

use crate::error::{ErrorKind, GatewayError};
use crate::protocol::provider_error::{self, Meaning, Overflow};
use crate::provider::{Credential, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Retry {
        after: Option<Duration>,
    },
    OtherTarget,
    Rewrite(Rewrite),
    /// Nothing helps, since the request itself is wrong.
    None,
}

/// A change to the request after which the same target may take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    Compress(Overflow),
    DropThinking,
}

/// Why a call got no answer.
#[derive(Debug)]
pub enum CallError {
    /// The provider's own error, which reaches the client unchanged.
    Provider(Box<Response<Bytes>>),
    Gateway(GatewayError),
}

impl From<GatewayError> for CallError {
    fn from(error: GatewayError) -> Self {
        Self::Gateway(error)
    }
}

#[derive(Debug)]
pub struct AttemptError {
    pub remedy: Remedy,
    /// Whether other callers would fail too, which is what a breaker counts.
    pub blames_target: bool,
    pub error: CallError,
}

impl AttemptError {
    /// The provider gave no usable reply.
    pub fn without_reply(error: GatewayError) -> Self {
        Self { remedy: Remedy::Retry { after: None }, blames_target: true, error: error.into() }
    }

    pub fn of_reply(reply: Response<Bytes>, target: &Target, now: SystemTime) -> Self {
        // One client's own account must not open the breaker for everyone.
        let is_shared_account = !matches!(target.provider.credential, Credential::Clients);
        let retry = match reply.headers().get("x-should-retry") {
            Some(advice) if advice == "false" => Remedy::OtherTarget,
            _ => Remedy::Retry { after: retry_after(reply.headers(), now) },
        };
        let (remedy, blames_target) =
            match (provider_error::meaning(reply.status(), reply.body()), reply.status().as_u16()) {
                (Meaning::Overflow(overflow), _) => (Remedy::Rewrite(Rewrite::Compress(overflow)), false),
                (Meaning::Spent, _) => (Remedy::OtherTarget, is_shared_account),
                (_, 429) => (retry, is_shared_account),
                (_, 408 | 409 | 498 | 500..) => (retry, true),
                (_, 401) if is_shared_account => (Remedy::OtherTarget, true),
                // Some providers refuse one prompt's content with a 403, and one request's file with a 404.
                (_, 403) if is_shared_account => (Remedy::OtherTarget, false),
                (_, 404) if target.model.is_some() => (Remedy::OtherTarget, false),
                (_, 400..) if provider_error::is_about_bound_thinking(reply.body()) => {
                    (Remedy::Rewrite(Rewrite::DropThinking), false)
                }
                (_, 400..) => (Remedy::None, false),
                (_, status) => {
                    let error = ErrorKind::UpstreamFailed
                        .error(format!("the provider answered {status}; check its base_url"));
                    return Self { remedy: Remedy::OtherTarget, blames_target: true, error: error.into() };
                }
            };
        Self { remedy, blames_target, error: CallError::Provider(Box::new(reply)) }
    }
}
