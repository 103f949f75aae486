//! The rest of the API, passed on under a key's limits but not metered.

mod batch_results;
mod endpoint;
mod form;
mod model_call;
mod stored;
mod transfer;

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use tokio::time::Instant;

pub use endpoint::api_of;
pub use transfer::Transfer;

use super::reply::{self, Reply, ReplyBody};
use super::{call, identify, reserve};
use crate::gateway::Gateway;
use crate::overload::Upload;
use crate::report::Report;
use crate::upstream::{self, Download, Outgoing};
use endpoint::Endpoint;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{AttemptError, CallError, Timeouts};
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol;
use orkas_gateway_core::provider::headers;
use orkas_gateway_core::provider::{Api, Target, TargetRole};

enum Payload {
    Whole(Bytes),
    Arriving(Download),
}

type Passed = Response<Payload>;

/// A request that has been admitted.
struct Passage<'a> {
    gateway: &'a Arc<Gateway>,
    config: &'a Config,
    caller: Caller,
    api: Api,
    head: Parts,
    report: &'a mut Report,
}

pub async fn serve(
    gateway: &Arc<Gateway>,
    config: &Config,
    request: Request<Upload>,
    mut report: Report,
) -> Reply {
    let path = super::below_base(request.uri().path()).to_owned();
    let api = api_of(&path, request.headers());
    match pass(gateway, config, api, &path, request, &mut report).await.map(Response::into_parts) {
        Ok((head, Payload::Whole(body))) => reply::whole(Response::from_parts(head, body), report),
        Ok((mut head, Payload::Arriving(download))) => {
            report.stamp(&mut head);
            Response::from_parts(
                head,
                ReplyBody::Passed(Box::new(Transfer { download, report: Some(report) })),
            )
        }
        Err(evidence) => reply::failed(evidence, protocol::of(api), report),
    }
}

async fn pass(
    gateway: &Arc<Gateway>,
    config: &Config,
    api: Api,
    path: &str,
    request: Request<Upload>,
    report: &mut Report,
) -> Result<Passed, CallError> {
    let (mut head, body) = request.into_parts();
    let unknown =
        || ErrorKind::NoEndpoint.error(format!("the gateway serves no {} {}", head.method, head.uri.path()));
    let endpoint = Endpoint::find(&head.method, path).ok_or_else(unknown)?;
    report.api = "unmetered";
    let caller = identify(gateway, config, &mut head.headers, report).await?;
    let task = call::task(&head.headers)?;
    report.task = task.as_ref().map(|task| task.id.clone());
    report.hold = Some(gateway.quota.reserve(reserve::unmetered(config, &caller, task, path)?).await?);

    let mut passage = Passage { gateway, config, caller, api, head, report };
    match endpoint {
        Endpoint::Model(path) => passage.call_model(path, body).await,
        Endpoint::Stored(stored) if batch_results::are_named_by(&stored) => {
            Ok(batch_results::through_gateway(passage.reach_stored(stored, path, body).await?).await?)
        }
        Endpoint::Stored(stored) => Ok(passage.reach_stored(stored, path, body).await?),
    }
}

impl Passage<'_> {
    async fn send(
        &mut self,
        target: &Target,
        path: &str,
        body: Outgoing,
        timeouts: Timeouts,
    ) -> Result<Passed, GatewayError> {
        let (provider, query) = (&target.provider, self.head.uri.query());
        let (label, url) = match self.report.model.as_str() {
            "" => (provider.name.clone(), provider.url(path, query)?),
            model => (target.label(model), target.url(model, path, query)?),
        };
        let mut request = Request::new(body);
        *request.method_mut() = self.head.method.clone();
        *request.uri_mut() = url;
        *request.headers_mut() = headers::for_provider(&self.head.headers, provider, self.api);

        self.report.attempt_began(&label, target);
        self.report.trace.propagate(request.headers_mut());
        let opened =
            upstream::open(&self.gateway.clients, request, Instant::now() + timeouts.first_byte, timeouts)
                .await;
        self.report.attempt_ended(opened.as_ref().err().cloned().map(AttemptError::silent).as_ref());
        let (head, download) = opened?;
        // The server never asks for the body of a 204, which would pass for a hang-up.
        let is_empty = head.status == StatusCode::NO_CONTENT;
        Ok(Response::from_parts(
            head,
            if is_empty { Payload::Whole(Bytes::new()) } else { Payload::Arriving(download) },
        ))
    }

    fn can_call(&self, target: &Target) -> bool {
        target.provider.api_for(self.api) == self.api
    }

    /// For a call that names no model.
    fn default_target(&self) -> Result<Target, GatewayError> {
        let provider = self.config.default_provider(self.api).cloned();
        let provider = provider
            .ok_or_else(|| ErrorKind::NoEndpoint.error("none of the gateway's providers speaks this API"))?;
        Ok(Target { provider, model: None, position: 0, role: TargetRole::Serving })
    }

    fn refuse_if_models_are_limited(&self, why: &str) -> Result<(), GatewayError> {
        match self.caller.key.models {
            Some(_) => {
                Err(ErrorKind::ModelNotAllowed.error(format!("this key may use only some models, and {why}")))
            }
            None => Ok(()),
        }
    }
}

async fn whole(passed: Passed) -> Result<Response<Bytes>, GatewayError> {
    let (head, body) = match passed.into_parts() {
        (head, Payload::Whole(body)) => (head, body),
        (head, Payload::Arriving(download)) => (head, download.whole().await?),
    };
    Ok(Response::from_parts(head, body))
}
