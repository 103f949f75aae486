//! One attempt on one target. It lasts until the first good chunk, so a failure in it is one that
//! the client has seen nothing of.

use std::time::SystemTime;

use bytes::Bytes;
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header};
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{AttemptError, Timeouts};
use orkas_gateway_core::json::Spliced;
use orkas_gateway_core::protocol::meter::StreamState;
use orkas_gateway_core::protocol::meter::{Meter, Verdict};
use orkas_gateway_core::protocol::provider_error;
use orkas_gateway_core::provider::Target;
use orkas_gateway_core::provider::headers;
use tokio::time::{Instant, timeout_at};

use super::download::Download;
use super::download::transport_error;
use super::{Clients, Events};
use crate::offload::{LARGE_BODY_BYTES, offload_if};

pub struct ProviderReply {
    pub head: Parts,
    pub content: ReplyContent,
}

#[allow(clippy::large_enum_variant, reason = "a box would add an allocation to every plain call")]
pub enum ReplyContent {
    Whole(Bytes, Meter),
    Stream(Box<Events>),
}

/// `on_preamble` is called when a stream has begun with events that hold none of the answer.
pub async fn attempt(
    clients: &Clients,
    target: &Target,
    request: Request<Spliced>,
    mut meter: Meter,
    timeouts: Timeouts,
    on_preamble: impl FnMut(),
) -> Result<ProviderReply, AttemptError> {
    let deadline = Instant::now() + timeouts.first_byte;
    let (head, download) =
        open(clients, request, deadline, timeouts).await.map_err(AttemptError::without_reply)?;
    if head.status.is_success() && is_event_stream(&head) {
        let mut events = Box::new(Events::new(download, meter));
        let has_begun = timeout_at(deadline, events.begin(on_preamble)).await;
        return match (has_begun, events.state()) {
            (Ok(true), _) => Ok(ProviderReply { head, content: ReplyContent::Stream(events) }),
            (_, StreamState::Failed(error)) => Err(error_in_a_200(head, error.clone(), target)),
            (_, StreamState::Died(error)) => Err(AttemptError::without_reply(error.clone())),
            _ => Err(AttemptError::without_reply(timeouts.first_byte_error())),
        };
    }

    let body = download.whole().await.map_err(AttemptError::without_reply)?;
    if !head.status.is_success() {
        return Err(AttemptError::of_reply(Response::from_parts(head, body), target, SystemTime::now()));
    }
    let metered = offload_if(body.len() > LARGE_BODY_BYTES, move || (meter.read_whole(&body), body, meter));
    match metered.await.map_err(AttemptError::without_reply)? {
        (Verdict::Error, body, _) => Err(error_in_a_200(head, body, target)),
        (Verdict::Unreadable, ..) => Err(AttemptError::without_reply(
            ErrorKind::UpstreamFailed.error("the provider's reply is not JSON; check its base_url"),
        )),
        (_, body, meter) => Ok(ProviderReply { head, content: ReplyContent::Whole(body, meter) }),
    }
}

pub fn request<B>(method: Method, url: Uri, headers: HeaderMap, body: B) -> Request<B> {
    let mut request = Request::new(body);
    *request.method_mut() = method;
    *request.uri_mut() = url;
    *request.headers_mut() = headers;
    request
}

/// A whole reply, whatever its status, for a request that is neither metered nor retried.
pub async fn fetch(
    clients: &Clients,
    request: Request<Spliced>,
    timeouts: Timeouts,
) -> Result<Response<Bytes>, GatewayError> {
    let (head, download) = open(clients, request, Instant::now() + timeouts.first_byte, timeouts).await?;
    Ok(Response::from_parts(head, download.whole().await?))
}

pub async fn open(
    clients: &Clients,
    request: Request<impl Into<super::Outgoing>>,
    deadline: Instant,
    timeouts: Timeouts,
) -> Result<(Parts, Download), GatewayError> {
    let (reply, slot) = clients.send(request);
    let reply = timeout_at(deadline, reply).await.map_err(|_| timeouts.first_byte_error())?;
    let (mut head, body) = reply.map_err(send_error)?.into_parts();
    headers::for_client(&mut head.headers);
    head.extensions.clear();
    head.version = http::Version::HTTP_11;
    let download = Download::new(&mut head, body, slot, timeouts.idle);
    Ok((head, download))
}

fn send_error(error: hyper_util::client::legacy::Error) -> GatewayError {
    if error.is_connect() {
        let failed = transport_error("the provider could not be reached", &error);
        return GatewayError { kind: ErrorKind::UpstreamUnreachable, ..failed };
    }
    transport_error("the connection to the provider broke before its reply", &error)
}

fn is_event_stream(head: &Parts) -> bool {
    const MEDIA_TYPE: &[u8] = b"text/event-stream";
    let given =
        head.headers.get(header::CONTENT_TYPE).and_then(|value| value.as_bytes().get(..MEDIA_TYPE.len()));
    given.is_some_and(|given| given.eq_ignore_ascii_case(MEDIA_TYPE))
}

/// The provider's error, under a status that makes clients see it as one.
fn error_in_a_200(mut head: Parts, error: Bytes, target: &Target) -> AttemptError {
    head.status = provider_error::status_in_body(&error);
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    AttemptError::of_reply(Response::from_parts(head, error), target, SystemTime::now())
}
