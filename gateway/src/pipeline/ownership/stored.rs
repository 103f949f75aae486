//! Reads, cancels and deletes responses, and passes on the Conversations API. Only a call that writes
//! to a conversation is limited: a key at its limit can still read or cancel what it started.

use std::sync::Arc;

use http::{Method, Request};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{CallError, Timeouts};
use orkas_gateway_core::protocol::Protocol;
use orkas_gateway_core::protocol::meter::Meter;
use orkas_gateway_core::protocol::passthrough::stored_response_subject;
use orkas_gateway_core::protocol::responses::{Responses, stored};
use orkas_gateway_core::provider::{Api, Target, TargetRole, headers};
use orkas_shared::tokens::Tokens;

use super::affinity;
use super::recorder::Recorder;
use crate::gateway::Gateway;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Upload;
use crate::ownership::Origin;
use crate::pipeline::billing::Bill;
use crate::pipeline::reply::{self, Reply};
use crate::pipeline::{ActiveCall, authenticate, reserve};
use crate::upstream::{self, ProviderReply};

pub fn serves(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("responses" | "conversations"))
}

pub async fn serve(
    gateway: &Arc<Gateway>,
    config: &Config,
    path: &str,
    request: Request<Upload>,
    mut active: Box<ActiveCall>,
) -> Reply {
    let protocol = &Responses::Create;
    active.record.request.api = protocol.name();
    match forward(gateway, config, path, request, &mut active).await {
        Ok((reply, recorder)) => Box::new(recorder).relay(reply, protocol, active).await,
        Err(error) => reply::error(error, protocol, active),
    }
}

async fn forward(
    gateway: &Arc<Gateway>,
    config: &Config,
    path: &str,
    request: Request<Upload>,
    active: &mut ActiveCall,
) -> Result<(ProviderReply, Recorder), CallError> {
    let (mut head, body) = request.into_parts();
    let subject = stored_response_subject(&head.method, path).ok_or_else(|| {
        ErrorKind::NoEndpoint.error(format!("the gateway serves no {} {}", head.method, head.uri.path()))
    })?;
    let caller = authenticate(&gateway.keyring, config, &mut head.headers, active).await?;
    if head.method == Method::POST && path.starts_with("/conversations") {
        let claim = reserve::request_only(config, &caller, None)?;
        active.bill = Some(Bill::without_input(gateway.quota.reserve(claim).await?));
    }
    let body = body.whole().await?;

    let mut names = Vec::from_iter(subject.clone());
    if !body.is_empty() {
        let (caches, body, scope) = (gateway.caches.clone(), body.clone(), caller.scope());
        let references = offload_if(body.len() > LARGE_BODY_BYTES, move || {
            caches.parse(body, &["items"], scope).map(|body| stored::references(&body))
        });
        names.extend(references.await??);
    }
    let affinity = affinity::look_up(&gateway.ownership.origins, &caller, &names).await?;
    let (target, timeouts) =
        home_target(config, Api::OpenAi, affinity.home.as_ref().map(|(_, origin)| &**origin))?;
    let provider = &target.provider;
    let home = affinity.home.as_ref().map(|(_, origin)| Origin::clone(origin)).filter(|_| subject.is_some());
    let added = stored::size_of(&body) + affinity.input;
    let added = added - Tokens(home.as_ref().map_or(0, |home| home.tokens));

    let headers = headers::for_provider(&head.headers, provider, Api::OpenAi);
    let mut request =
        upstream::request(head.method.clone(), provider.url(path, head.uri.query())?, headers, body.into());
    let label = home.as_ref().map(|home| &home.target).filter(|label| !label.is_empty());
    active.on_attempt_start(label.unwrap_or(&provider.name), &target, request.headers_mut());
    let meter = Meter::unbilled(Responses::Create.reply_decoder());
    let reply = upstream::attempt(&gateway.clients, &target, request, meter, timeouts).await;
    active.on_attempt_end(reply.as_ref().err(), None);
    let reply = reply.map_err(|failed| failed.error)?;

    if let Some(conversation) = subject.filter(|_| head.method == Method::POST && path.ends_with("/items")) {
        gateway.ownership.origins.grow(&caller.key, &conversation, added).await;
    }
    let new = || Origin { deployment: provider.id.clone(), tokens: added.0, ..Origin::default() };
    let mut recorder = Recorder::new(gateway, &caller.key, home.unwrap_or_else(new));
    recorder.storage.is_kept = head.method != Method::DELETE;
    Ok((reply, recorder))
}

/// Returns the deployment that keeps an object, or else the default one.
pub fn home_target(
    config: &Config,
    api: Api,
    home: Option<&Origin>,
) -> Result<(Target, Timeouts), GatewayError> {
    let default = config.default_provider(api);
    let no_provider = || ErrorKind::NoEndpoint.error("none of the gateway's providers speaks this API");
    let id = home.map(|origin| &origin.deployment).or(default.map(|it| &it.id)).ok_or_else(no_provider)?;
    let routed = config.routes.iter().find_map(|route| {
        let target = route.targets.iter().find(|target| target.provider.id == *id)?;
        Some((&target.provider, route.timeouts))
    });
    let unrouted = default.filter(|it| it.id == *id).map(|provider| (provider, Timeouts::default()));
    let no_route = || ErrorKind::NoRoute.error(format!("provider {id:?} keeps it, and is on no route now"));
    let (provider, timeouts) = routed.or(unrouted).ok_or_else(no_route)?;
    Ok((Target { provider: provider.clone(), model: None, position: 0, role: TargetRole::Serving }, timeouts))
}
