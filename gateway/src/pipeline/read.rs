//! Reads a client's body and its `x-orkas-*` headers, and finds its route.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Request, header};
use orkas_gateway_core::budget::Budget;
use orkas_gateway_core::catalogue::NanoUsd;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::json::Document;
use orkas_gateway_core::key::Caller;
use orkas_gateway_core::protocol::{Protocol, affinity};
use orkas_gateway_core::provider::headers::credential;
use orkas_gateway_core::provider::vendor::{self, Vendor};
use orkas_gateway_core::provider::{Api, Provider};
use orkas_gateway_core::route::Route;
use orkas_shared::headers;
use orkas_shared::tokens::Tokens;

use super::{ActiveCall, Call};
use crate::gateway::Caches;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::{self, BodySize, Upload};
use crate::quota::Task;
use crate::telemetry::CallKind;

/// Each part of a message takes hundreds of bytes to compress or translate, however short it is.
const MAX_OBJECTS: usize = 350_000;
const MAX_TASK_ID_BYTES: usize = 256;

pub async fn read(
    caches: &Arc<Caches>,
    config: Arc<Config>,
    caller: Caller,
    protocol: &'static dyn Protocol,
    request: Request<Upload>,
    active: &mut ActiveCall,
) -> Result<Call, GatewayError> {
    let (mut head, body) = request.into_parts();
    let body = body.whole().await?;
    if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(invalid("the body must be sent uncompressed"));
    }
    // `curl -d` labels JSON as a form.
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    let context_budget = tokens(&head.headers, headers::CONTEXT_BUDGET)?;
    let output_budget = tokens(&head.headers, headers::OUTPUT_BUDGET)?;
    active.on_request_body(&body);

    let (caches, scope) = (caches.clone(), caller.scope());
    let is_large = body.len() > LARGE_BODY_BYTES;
    let parsed = offload_if(is_large, move || {
        let document = caches.parse(body, protocol.lists(), scope)?;
        let objects = if is_large { document.count_objects() } else { 0 };
        if objects > MAX_OBJECTS {
            return Err(invalid(format!(
                "the body has {objects} JSON objects, and the limit is {MAX_OBJECTS}"
            )));
        }
        Ok((protocol.read(&document).map_err(invalid)?, document, objects, caches))
    });
    let (params, document, objects, caches) = parsed.await??;
    overload::record_body(BodySize { bytes: document.bytes().len(), objects });
    let task = task(&head.headers, Some(&document), active)?;
    let route = route(&config, &caller, &params.model, active)?;
    let mut call = Call {
        credential_recipient: credential_recipient(&head.headers, protocol.api(), &route)?,
        kind: CallKind::Client,
        output_budget: output_budget.filter(|_| params.output_limit.is_none()).map(|it| it.max(Tokens(1))),
        route: route.clone(),
        candidates: Vec::new(),
        stored_input: Tokens::ZERO,
        canary: None,
        holdout: None,
        config,
        caches,
        caller,
        protocol,
        head,
        document,
        params,
        task,
        context_budget,
    };
    call.set_route(route);
    Ok(call)
}

pub fn route(
    config: &Config,
    caller: &Caller,
    model: &str,
    active: &mut ActiveCall,
) -> Result<Arc<Route>, GatewayError> {
    model.clone_into(&mut active.record.request.model);
    if !caller.key.may_use(model) {
        return Err(ErrorKind::ModelNotAllowed.error(format!("this key may not use the model {model:?}")));
    }
    let no_route = || ErrorKind::NoRoute.error(format!("the gateway has no route for the model {model:?}"));
    let route = config.route(model).ok_or_else(no_route)?;
    active.record.request.route = Some(route.clone());
    Ok(route.clone())
}

/// Fails if every target of the route needs the client's own credential, and that is another vendor's.
pub fn credential_recipient(
    request: &HeaderMap,
    api: Api,
    route: &Route,
) -> Result<Option<Arc<Provider>>, GatewayError> {
    let providers = || route.targets.iter().map(|target| &target.provider);
    let key = credential(request);
    let recipient = vendor::recipient(key, api, providers());
    match Vendor::of_key(key) {
        Some(issuer)
            if recipient.is_none()
                && providers().all(|it| it.takes_client_credential() && it.vendor.is_some()) =>
        {
            Err(ErrorKind::UnknownKey.error(format!(
                "the API key is for {}, and no target of route {:?} is there, so the key was not sent on",
                issuer.name, route.name
            )))
        }
        _ => Ok(recipient.cloned()),
    }
}

fn invalid(message: impl Into<String>) -> GatewayError {
    ErrorKind::InvalidRequest.error(message)
}

/// A request has few headers and seldom one of ours, so comparing names is cheaper than hashing one.
pub fn own_header<'a>(request: &'a HeaderMap, name: &str) -> Option<&'a HeaderValue> {
    request.keys().find(|key| key.as_str() == name).and_then(|key| request.get(key))
}

/// With no `x-orkas-task`, a coding agent's own id for its conversation is the task.
pub fn task(
    request: &HeaderMap,
    body: Option<&Document>,
    active: &mut ActiveCall,
) -> Result<Option<Task>, GatewayError> {
    let (tokens, usd) = (tokens(request, headers::TASK_BUDGET)?, usd(request, headers::TASK_BUDGET_USD)?);
    let is_valid = |id: &str| (1..=MAX_TASK_ID_BYTES).contains(&id.len());
    let id = match own_header(request, headers::TASK).map(|id| str::from_utf8(id.as_bytes())) {
        Some(Ok(id)) if is_valid(id) => Some(id.to_owned()),
        Some(_) => {
            return Err(invalid(format!(
                "{} must be 1 to {MAX_TASK_ID_BYTES} bytes of UTF-8",
                headers::TASK
            )));
        }
        None => affinity::client_session(request, body)
            .filter(|id| is_valid(id) && !id.contains(char::is_control)),
    };
    active.record.request.task.clone_from(&id);
    let needs_task = |header| Err(invalid(format!("{header} needs {}", headers::TASK)));
    match id {
        Some(id) => Ok(Some(Task { id, budget: Budget { tokens, usd, ..Budget::default() } })),
        None if tokens.is_some() => needs_task(headers::TASK_BUDGET),
        None if usd.is_some() => needs_task(headers::TASK_BUDGET_USD),
        None => Ok(None),
    }
}

fn usd(request: &HeaderMap, name: &'static str) -> Result<Option<NanoUsd>, GatewayError> {
    let parse = |value: &HeaderValue| value.to_str().ok()?.parse::<f64>().ok()?.try_into().ok();
    let read = |value| parse(value).ok_or_else(|| invalid(format!("{name} must be dollars, such as 0.25")));
    own_header(request, name).map(read).transpose()
}

fn tokens(request: &HeaderMap, name: &'static str) -> Result<Option<Tokens>, GatewayError> {
    let parse = |value: &HeaderValue| value.to_str().ok()?.parse().ok().map(Tokens);
    let read =
        |value| parse(value).ok_or_else(|| invalid(format!("{name} must be a whole number of tokens")));
    own_header(request, name).map(read).transpose()
}
