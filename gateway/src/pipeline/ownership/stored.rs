//! Reads, cancels and deletes responses, and passes on the Conversations API. Only a call that writes
//! to a conversation is limited: a key at its limit can still read or cancel what it started.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, header};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{CallError, Timeouts};
use orkas_gateway_core::protocol::Protocol;
use orkas_gateway_core::protocol::meter::Meter;
use orkas_gateway_core::protocol::object::ObjectRef;
use orkas_gateway_core::protocol::passthrough::{conversation_item, stored_response_subject};
use orkas_gateway_core::protocol::references::places::OBJECT_REQUEST;
use orkas_gateway_core::protocol::references::{ReferenceKind, References};
use orkas_gateway_core::protocol::responses::{Responses, stored};
use orkas_gateway_core::provider::{Api, Target, TargetRole, headers};

use super::{Recorder, authorize, not_found, read_query};
use crate::gateway::Gateway;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Upload;
use crate::ownership::Origin;
use crate::pipeline::billing::Bill;
use crate::pipeline::reply::{self, Reply};
use crate::pipeline::{ActiveCall, authenticate, reserve};
use crate::upstream::{self, ProviderReply, ReplyContent};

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
        Ok((mut reply, recorder)) => {
            // A response that failed is read with status 200, and its error may quote a key.
            if let ReplyContent::Whole(body, _) = &mut reply.content {
                *body = active.hide_keys_in_object(std::mem::take(body));
            }
            Box::new(recorder).relay(reply, protocol, active).await
        }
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
    // The other calls take no body, and no rate limit would bound the look-ups for the ids in one.
    let body = if active.bill.is_some() { body.whole().await? } else { Bytes::new() };

    let mut at_path = References::default();
    if let Some(ObjectRef { kind, id }) = &subject {
        at_path.add(ReferenceKind::History(*kind), id);
    }
    let at_path = authorize(&gateway.ownership, config, &caller, &at_path).await?;
    if let Some(item) = conversation_item(path).filter(|_| caller.guest == 0)
        && gateway.ownership.owners.is_anothers(&caller.key, &item).await.map_err(GatewayError::from)?
    {
        return Err(not_found(&item).into());
    }
    let (json, query) = (body.clone(), head.uri.query().map(str::to_owned));
    let references = offload_if(body.len() > LARGE_BODY_BYTES, move || {
        let mut references = References::default();
        read_query(&mut references, query.as_deref(), &OBJECT_REQUEST);
        references.read_body(&json, None, &OBJECT_REQUEST).map(|()| references)
    });
    let in_body = authorize(&gateway.ownership, config, &caller, &references.await??).await?;
    let (target, timeouts) = home_target(config, Api::OpenAi, at_path.deployment().or(in_body.deployment()))?;
    at_path.withhold_credential(&mut head.headers);
    in_body.withhold_credential(&mut head.headers);
    let (provider, home) = (&target.provider, at_path.home.map(|home| home.origin));
    let added = stored::size_of(&body) + in_body.input;

    if !body.is_empty() {
        head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    let headers = headers::for_provider(&head.headers, provider, Api::OpenAi);
    let mut request =
        upstream::request(head.method.clone(), provider.url(path, head.uri.query())?, headers, body.into());
    let label = home.as_ref().map(|home| &home.target).filter(|label| !label.is_empty());
    active.on_attempt_start(label.unwrap_or(&provider.name), &target, request.headers_mut());
    let meter = Meter::unbilled(Responses::Create.reply_decoder());
    let reply = upstream::attempt(&gateway.clients, &target, request, meter, timeouts, || ()).await;
    active.on_attempt_end(reply.as_ref().err(), None);
    let reply = reply.map_err(|failed| failed.error)?;

    if let Some(conversation) = subject.filter(|_| head.method == Method::POST && path.ends_with("/items")) {
        gateway.ownership.origins.grow(&caller.key, &conversation, added).await;
    }
    let new = || Origin { deployment: provider.id.clone(), tokens: added.0, ..Origin::default() };
    let mut recorder = Recorder::new(gateway, &caller, home.unwrap_or_else(new));
    recorder.storage.is_kept = head.method != Method::DELETE;
    recorder.is_reading = true;
    recorder.shared = in_body.shared;
    Ok((reply, recorder))
}

/// Returns the deployment that keeps an object, or else the default one.
pub fn home_target(
    config: &Config,
    api: Api,
    home: Option<&str>,
) -> Result<(Target, Timeouts), GatewayError> {
    let default = config.default_provider(api);
    let no_provider = || ErrorKind::NoEndpoint.error("none of the gateway's providers speaks this API");
    let id = home.or(default.map(|it| &*it.id)).ok_or_else(no_provider)?;
    let routed = config.routes.iter().find_map(|route| {
        let target = route.targets.iter().find(|target| target.provider.id == id)?;
        Some((&target.provider, route.timeouts))
    });
    let unrouted = default.filter(|it| it.id == id).map(|provider| (provider, Timeouts::default()));
    let no_route = || ErrorKind::NoRoute.error(format!("provider {id:?} keeps it, and is on no route now"));
    let (provider, timeouts) = routed.or(unrouted).ok_or_else(no_route)?;
    Ok((Target { provider: provider.clone(), model: None, position: 0, role: TargetRole::Serving }, timeouts))
}
