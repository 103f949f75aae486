//! The routes that clients call. Each hands its request to the pipeline.

mod models;

use std::sync::Arc;

use http::{HeaderMap, Method, Request};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::protocol::messages::CountTokens;
use orkas_gateway_core::protocol::{self, Protocol};
use orkas_gateway_core::provider::Api;
use orkas_gateway_core::provider::headers::ANTHROPIC_VERSION;

use crate::gateway::Gateway;
use crate::overload::{Shed, Upload};
use crate::pipeline::reply::{self, Reply};
use crate::pipeline::{self, ActiveCall, count, ownership, passthrough};
use crate::telemetry::{CallKind, CallRecord, Trace};

pub async fn handle(gateway: Arc<Gateway>, config: Arc<Config>, mut request: Request<Upload>) -> Reply {
    let mut active = begin(&gateway, &config, Trace::of_request(&mut request));
    let path = below_base(request.uri().path());
    if request.method() == Method::POST
        && let Some(protocol) = protocol::ALL.into_iter().find(|protocol| protocol.path() == path)
    {
        active.record.request.api = protocol.name();
        return pipeline::serve(&gateway, config, protocol, request, active).await;
    }
    // Boxed, so that a model call holds no room for the state of these.
    Box::pin(handle_other(&gateway, config, request, active)).await
}

async fn handle_other(
    gateway: &Arc<Gateway>,
    config: Arc<Config>,
    request: Request<Upload>,
    mut active: Box<ActiveCall>,
) -> Reply {
    let path = &below_base(request.uri().path()).to_owned();
    let api = api_of(path, request.headers());
    let result = match *request.method() {
        Method::POST if path == CountTokens.path() => {
            active.record.request.api = CountTokens.name();
            count::count(gateway, config, request, &mut active).await
        }
        Method::GET if models::serves(path) => {
            active.record.request.api = "models";
            models::serve(gateway, &config, api, request, &mut active).await
        }
        _ if ownership::serves(path) => {
            return ownership::serve(gateway, &config, path, request, active).await;
        }
        _ => return passthrough::serve(gateway, &config, api, path, request, active).await,
    };
    match result {
        Ok(whole) => reply::whole(whole, active),
        Err(error) => reply::error(error, protocol::of(api), active),
    }
}

/// Refuses a request that the gateway has no room for.
pub async fn shed(
    gateway: Arc<Gateway>,
    config: Arc<Config>,
    request: Request<Upload>,
    cause: Shed,
) -> Reply {
    let (head, body) = request.into_parts();
    let api = api_of(below_base(head.uri.path()), &head.headers);
    body.discard().await;
    reply::error(cause.refuse().into(), protocol::of(api), begin(&gateway, &config, Trace::default()))
}

fn begin(gateway: &Gateway, config: &Arc<Config>, trace: Trace) -> Box<ActiveCall> {
    ActiveCall::begin(&gateway.metrics, config, CallRecord::new(CallKind::Client, "other"), trace)
}

fn below_base(path: &str) -> &str {
    path.strip_prefix("/v1").unwrap_or(path)
}

/// The API of a client that calls a path which both have.
fn api_of(path: &str, request: &HeaderMap) -> Api {
    if path.starts_with("/messages") || request.contains_key(ANTHROPIC_VERSION) {
        Api::Anthropic
    } else {
        Api::OpenAi
    }
}
