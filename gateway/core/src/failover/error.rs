//! A failed attempt: whose fault it was, what could help, and what to show the client.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, Response, header};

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

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let seconds = |name, per_second: f64| {
        Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? / per_second).ok()
    };
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let standard = header::RETRY_AFTER;
    seconds("retry-after-ms", 1000.0)
        .or_else(|| seconds(standard.as_str(), 1.0))
        .or_else(|| date(standard.as_str())?.duration_since(now).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_every_spelling() {
        let now = httpdate::parse_http_date("Mon, 05 Jan 2026 10:00:00 GMT").unwrap();
        for (name, value, millis) in [
            ("retry-after", "2", Some(2000)),
            ("retry-after", "0.5", Some(500)),
            ("retry-after-ms", "250", Some(250)),
            ("retry-after", "Mon, 05 Jan 2026 10:00:07 GMT", Some(7000)),
            ("retry-after", "Mon, 05 Jan 2026 09:00:00 GMT", None),
            ("retry-after", "-1", None),
            ("retry-after", "NaN", None),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now), millis.map(Duration::from_millis), "{value}");
        }
    }
}
