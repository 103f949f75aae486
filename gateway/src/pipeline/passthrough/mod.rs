//! The rest of the API, passed on under a key's limits but not metered.

mod batch;
mod list;
mod model_call;
mod recorder;
mod stored;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{AttemptError, CallError, Timeouts};
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol;
use orkas_gateway_core::protocol::passthrough::Endpoint;
use orkas_gateway_core::protocol::passthrough::batch::with_relative_results_urls;
use orkas_gateway_core::provider::{Api, Target, headers};
use tokio::time::Instant;

use super::billing::Bill;
use super::reply::{self, Reply};
use super::{ActiveCall, authenticate, read, reserve};
use crate::gateway::Gateway;
use crate::overload::Upload;
use crate::upstream::{self, Download, Outgoing};
use recorder::ReplyRecorder;

enum Payload {
    Whole(Bytes),
    /// With a recorder, it is handed on line by line.
    Streaming(Download, Option<Box<ReplyRecorder>>),
}

type ForwardedReply = Response<Payload>;

/// A request that has been admitted.
struct PassthroughCall<'a> {
    gateway: &'a Arc<Gateway>,
    config: &'a Config,
    caller: Caller,
    api: Api,
    head: Parts,
}

pub async fn serve(
    gateway: &Arc<Gateway>,
    config: &Config,
    api: Api,
    path: &str,
    request: Request<Upload>,
    mut active: Box<ActiveCall>,
) -> Reply {
    match forward(gateway, config, api, path, request, &mut active).await.map(Response::into_parts) {
        Ok((head, Payload::Whole(body))) => {
            reply::whole(Response::from_parts(head, active.hide_keys_in_object(body)), active)
        }
        Ok((head, Payload::Streaming(download, recorder))) => relay(head, download, recorder, active),
        Err(error) => reply::error(error, protocol::of(api), active),
    }
}

/// Hands a reply on as it arrives. An error breaks the connection, so a client never takes part of a file for all.
fn relay(
    mut head: http::response::Parts,
    download: Download,
    recorder: Option<Box<ReplyRecorder>>,
    mut active: Box<ActiveCall>,
) -> Reply {
    reply::add_headers(&mut head, &mut active.record);
    // Until the last byte has gone, an ending is the client's hang-up.
    let status = active.record.outcome.status.take();
    let body = stream::try_unfold(
        (download, recorder, active),
        move |(mut download, mut recorder, mut active)| async move {
            let next = match &mut recorder {
                Some(recorder) => recorder.next_lines(&mut download).await,
                None => poll_fn(|cx| download.poll_chunk(cx)).await,
            };
            match &next {
                Ok(Some(_)) => {}
                Ok(None) => active.record.outcome.status = status,
                Err(error) => active.record.outcome.set_error(error.clone()),
            }
            Ok(next.map_err(io::Error::other)?.map(|chunk| (chunk, (download, recorder, active))))
        },
    );
    reply::stream(head, body)
}

async fn forward(
    gateway: &Arc<Gateway>,
    config: &Config,
    api: Api,
    path: &str,
    request: Request<Upload>,
    active: &mut ActiveCall,
) -> Result<ForwardedReply, CallError> {
    let (mut head, body) = request.into_parts();
    let unknown =
        || ErrorKind::NoEndpoint.error(format!("the gateway serves no {} {}", head.method, head.uri.path()));
    let endpoint = Endpoint::find(&head.method, path).ok_or_else(unknown)?;
    active.record.request.api = "unmetered";
    let caller = authenticate(&gateway.keyring, config, &mut head.headers, active).await?;
    let claim = reserve::unmetered(config, &caller, read::task(&head.headers, None, active)?, path)?;
    active.bill = Some(Bill::without_input(gateway.quota.reserve(claim).await?));

    let mut call = PassthroughCall { gateway, config, caller, api, head };
    match endpoint {
        Endpoint::Model(path) => call.call_model(path, body, active).await,
        Endpoint::Stored(stored) if stored.returns_message_batches() => {
            let reply = whole(call.call_stored(stored, path, body, active).await?).await?;
            Ok(reply.map(|body| Payload::Whole(with_relative_results_urls(body))))
        }
        Endpoint::Stored(stored) => Ok(call.call_stored(stored, path, body, active).await?),
    }
}

impl PassthroughCall<'_> {
    async fn send(
        &self,
        target: &Target,
        path: &str,
        body: Outgoing,
        timeouts: Timeouts,
        active: &mut ActiveCall,
    ) -> Result<ForwardedReply, GatewayError> {
        let (provider, query) = (&target.provider, self.head.uri.query());
        let (label, url) = match active.record.request.model.as_str() {
            "" => (provider.name.clone(), provider.url(path, query)?),
            model => (target.label(model), target.url(model, path, query)?),
        };
        let headers = headers::for_provider(&self.head.headers, provider, self.api);
        let mut request = upstream::request(self.head.method.clone(), url, headers, body);

        active.on_attempt_start(&label, target, request.headers_mut());
        let deadline = Instant::now() + timeouts.first_byte;
        let opened = upstream::open(&self.gateway.clients, request, deadline, timeouts).await;
        active.on_attempt_end(opened.as_ref().err().cloned().map(AttemptError::without_reply).as_ref(), None);
        let (head, download) = opened?;
        if !head.status.is_success() {
            // An error is read whole, so that any key which it quotes can be hidden.
            return Ok(Response::from_parts(head, Payload::Whole(download.whole().await?)));
        }
        // The server never asks for the body of a 204, which would pass for a hang-up.
        let is_empty = head.status == StatusCode::NO_CONTENT;
        Ok(Response::from_parts(
            head,
            if is_empty { Payload::Whole(Bytes::new()) } else { Payload::Streaming(download, None) },
        ))
    }

    fn can_call(&self, target: &Target) -> bool {
        target.provider.api_for(self.api) == self.api
    }

    fn refuse_if_models_are_limited(&self, why: &str) -> Result<(), GatewayError> {
        let error =
            || ErrorKind::ModelNotAllowed.error(format!("this key may use only some models, and {why}"));
        if self.caller.key.models.is_some() { Err(error()) } else { Ok(()) }
    }
}

async fn whole(reply: ForwardedReply) -> Result<Response<Bytes>, GatewayError> {
    let (head, body) = match reply.into_parts() {
        (head, Payload::Whole(body)) => (head, body),
        (head, Payload::Streaming(download, _)) => (head, download.whole().await?),
    };
    Ok(Response::from_parts(head, body))
}
