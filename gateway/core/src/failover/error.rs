//! A failed attempt: whose fault it was, what could help, and what to show the client.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::Response;
use orkas_shared::retry_after::retry_after;

use crate::error::{ErrorKind, GatewayError};
use crate::protocol::output_limit::LimitError;
use crate::protocol::provider_error::{self, ErrorCause, Overflow};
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
    ChangeLimit(LimitError),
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

/// Whose fault a failed attempt was, which decides the breakers that count it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Client,
    /// The target may be failing, or this caller's request may be what it fails on.
    Unclear,
    /// No request could have caused it.
    Target,
}

#[derive(Debug)]
pub struct AttemptError {
    pub remedy: Remedy,
    pub blame: Blame,
    /// Whether the provider may have run the model, and so may bill for it.
    pub is_outcome_unknown: bool,
    pub error: CallError,
}

impl AttemptError {
    /// The provider gave no usable reply.
    pub fn without_reply(error: GatewayError) -> Self {
        let (blame, is_outcome_unknown) = match error.kind {
            ErrorKind::UpstreamUnreachable => (Blame::Target, false),
            _ => (Blame::Unclear, true),
        };
        Self { remedy: Remedy::Retry { after: None }, blame, is_outcome_unknown, error: error.into() }
    }

    pub fn of_reply(reply: Response<Bytes>, target: &Target, now: SystemTime) -> Self {
        // One client's own account must not open the breaker for everyone.
        let is_shared_account = !matches!(target.provider.credential, Credential::Clients);
        let retry = match reply.headers().get("x-should-retry") {
            Some(advice) if advice == "false" => Remedy::OtherTarget,
            _ => Remedy::Retry { after: retry_after(reply.headers(), now) },
        };
        let (remedy, counts_toward_breaker) =
            match (provider_error::cause(reply.status(), reply.body()), reply.status().as_u16()) {
                (ErrorCause::Overflow(overflow), _) => (Remedy::Rewrite(Rewrite::Compress(overflow)), false),
                (ErrorCause::OutOfCredit, _) => (Remedy::OtherTarget, is_shared_account),
                (_, 429) => (retry, is_shared_account),
                (_, 408 | 409 | 498 | 500..) => (retry, true),
                (_, 401) if is_shared_account => (Remedy::OtherTarget, true),
                // Some providers refuse one prompt's content with a 403, and one request's file with a 404.
                (_, 403) if is_shared_account => (Remedy::OtherTarget, false),
                (_, 404) if target.model.is_some() => (Remedy::OtherTarget, false),
                (_, 400..) if provider_error::is_about_bound_thinking(reply.body()) => {
                    (Remedy::Rewrite(Rewrite::DropThinking), false)
                }
                (_, 400..) => {
                    let rewrite = LimitError::in_body(reply.body()).map(Rewrite::ChangeLimit);
                    (rewrite.map_or(Remedy::None, Remedy::Rewrite), false)
                }
                (_, status) => {
                    let error = ErrorKind::UpstreamFailed
                        .error(format!("the provider answered {status}; check its base_url"));
                    return Self {
                        remedy: Remedy::OtherTarget,
                        blame: Blame::Unclear,
                        is_outcome_unknown: false,
                        error: error.into(),
                    };
                }
            };
        // These come from a proxy in front of the model, which gave up waiting while the model went on.
        let is_outcome_unknown = matches!(reply.status().as_u16(), 504 | 524);
        let blame = if counts_toward_breaker { Blame::Unclear } else { Blame::Client };
        Self { remedy, blame, is_outcome_unknown, error: CallError::Provider(Box::new(reply)) }
    }
}
