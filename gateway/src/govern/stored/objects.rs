//! Reads, cancels and deletes responses, and passes on the Conversations API. Only a call that writes
//! to a conversation is limited: a key at its limit can still read or cancel what it started.

use std::sync::Arc;

use http::{Method, Request};
use orkas_shared::tokens::Tokens;

use super::affinity;
use super::recorder::Recorder;
use crate::gateway::Gateway;
use crate::govern::{identify, reserve};
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::origins::Origin;
use crate::overload::Upload;
use crate::report::Report;
use crate::upstream::{self, ProviderReply};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::failover::{CallError, Timeouts};
use orkas_gateway_core::json::Document;
use orkas_gateway_core::protocol::object::{Kind, Name};
use orkas_gateway_core::protocol::responses::{Unmetered, stored};
use orkas_gateway_core::provider::headers;
use orkas_gateway_core::provider::{Api, Target, TargetRole};

pub async fn forward(
    gateway: &Arc<Gateway>,
    config: &Config,
    path: &str,
    request: Request<Upload>,
    report: &mut Report,
) -> Result<(ProviderReply, Recorder), CallError> {
    let (mut head, body) = request.into_parts();
    let subject = subject(&head.method, path).ok_or_else(|| {
        ErrorKind::NoEndpoint.error(format!("the gateway serves no {} {}", head.method, head.uri.path()))
    })?;
    let caller = identify(gateway, config, &mut head.headers, report).await?;
    if head.method == Method::POST && path.starts_with("/conversations") {
        report.hold = Some(gateway.quota.reserve(reserve::request_only(config, &caller, None)?).await?);
    }
    let body = body.whole().await?;

    let mut names = Vec::from_iter(subject.clone());
    if !body.is_empty() {
        let (shared, body, scope) = (gateway.clone(), body.clone(), caller.scope());
        let parsed = offload_if(body.len() > LARGE_BODY_BYTES, move || {
            Document::parse(body, &["items"], scope, &shared.hints).map(|body| stored::references(&body))
        });
        let invalid =
            |malformed| ErrorKind::InvalidRequest.error(format!("the body is not valid: {malformed}"));
        names.extend(parsed.await?.map_err(invalid)?);
    }
    let ties = affinity::look_up(gateway, &caller, &names).await?;
    let (target, timeouts) = keeper(config, ties.home.as_ref().map(|(_, origin)| &**origin))?;
    let provider = &target.provider;
    let home = ties.home.as_ref().map(|(_, origin)| Origin::clone(origin)).filter(|_| subject.is_some());
    let added = stored::size_of(&body) + ties.input;
    let added = added - Tokens(home.as_ref().map_or(0, |home| home.tokens));

    let mut request = Request::new(body.into());
    *request.uri_mut() = provider.url(path, head.uri.query())?;
    *request.headers_mut() = headers::for_provider(&head.headers, provider, Api::OpenAi);
    *request.method_mut() = head.method.clone();
    let label = home.as_ref().map(|home| &home.target).filter(|label| !label.is_empty());
    report.attempt_began(label.unwrap_or(&provider.name), &target);
    let meter = Box::new(Unmetered::default());
    let answer = upstream::attempt(&gateway.clients, &target, request, meter, timeouts).await;
    report.attempt_ended(answer.as_ref().err());
    let answer = answer.map_err(|failure| failure.error)?;

    if let Some(conversation) = subject.filter(|_| head.method == Method::POST && path.ends_with("/items")) {
        gateway.origins.grow(&caller.key, &conversation, added).await;
    }
    let new = || Origin { deployment: provider.id.clone(), tokens: added.0, ..Origin::default() };
    let mut recorder = Recorder::new(gateway, &caller, home.unwrap_or_else(new));
    recorder.is_kept = head.method != Method::DELETE;
    Ok((answer, recorder))
}

/// What a call on `path` acts on, which is nothing yet for a new conversation. `None` for no such call.
fn subject(method: &Method, path: &str) -> Option<Option<Name>> {
    let segments: Vec<_> = path.split('/').skip(1).take(5).collect();
    let (kind, id) = match (method.as_str(), &segments[..]) {
        _ if !segments.iter().all(|segment| is_id(segment)) => return None,
        ("POST", ["conversations"]) => return Some(None),
        ("GET" | "DELETE", ["responses", id])
        | ("GET", ["responses", id, "input_items"])
        | ("POST", ["responses", id, "cancel"]) => (Kind::Response, id),
        ("GET" | "POST" | "DELETE", ["conversations", id])
        | ("GET" | "POST", ["conversations", id, "items"])
        | ("GET" | "DELETE", ["conversations", id, "items", _]) => (Kind::Conversation, id),
        _ => return None,
    };
    Some(Some(Name { kind, id: (*id).to_owned() }))
}

/// Whether every server reads `segment` as one segment of a path, and as it stands.
pub fn is_id(segment: &str) -> bool {
    segment.starts_with(|first: char| first.is_ascii_alphanumeric())
        && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.=+:".contains(&byte))
}

/// The deployment that has the thing, or else the default one.
pub fn keeper(config: &Config, home: Option<&Origin>) -> Result<(Target, Timeouts), GatewayError> {
    let default = config.default_provider(Api::OpenAi);
    let id = home.map(|origin| &origin.deployment).or(default.map(|it| &it.id));
    let id =
        id.ok_or_else(|| ErrorKind::NoEndpoint.error("none of the gateway's providers speaks this API"))?;
    let routed = config.routes.iter().find_map(|route| {
        let target = route.targets.iter().find(|target| target.provider.id == *id)?;
        Some((&target.provider, route.timeouts))
    });
    let (provider, timeouts) = routed
        .or(default.filter(|it| it.id == *id).map(|provider| (provider, Timeouts::default())))
        .ok_or_else(|| {
            ErrorKind::NoRoute.error(format!("provider {id:?} keeps it, and is on no route now"))
        })?;
    Ok((Target { provider: provider.clone(), model: None, position: 0, role: TargetRole::Serving }, timeouts))
}
