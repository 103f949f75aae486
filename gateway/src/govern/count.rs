//! `POST /v1/messages/count_tokens`: the provider's count where it gives one, and otherwise an estimate.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use orkas_shared::tokens::Tokens;

use super::call::{Call, Candidate};
use super::{fit, identify, json_reply, outbound, reserve};
use crate::gateway::Gateway;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Upload;
use crate::quota::Claim;
use crate::report::Report;
use crate::upstream;
use orkas_gateway_core::config::Config;
use orkas_gateway_core::failover::{CallError, Timeouts};
use orkas_gateway_core::json::{self, Patch};
use orkas_gateway_core::protocol::messages::CountTokens;
use orkas_gateway_core::provider::Api;
use orkas_gateway_core::provider::headers;

const TIMEOUTS: Timeouts = Timeouts { first_byte: Duration::from_secs(10), idle: Duration::from_secs(10) };

/// Counts the request as the client wrote it. It is under the key's rate limits, and costs nothing.
pub async fn count(
    gateway: &Arc<Gateway>,
    config: &Arc<Config>,
    mut request: Request<Upload>,
    report: &mut Report,
) -> Result<Response<Bytes>, CallError> {
    let caller = identify(gateway, config, request.headers_mut(), report).await?;
    let call = Call::read(gateway, config, caller, &CountTokens, request, report).await?;
    let claim = Claim { unpriced: None, ..reserve::claim(config, &call, Tokens::ZERO)? };
    report.hold = Some(gateway.quota.reserve(claim).await?);
    if let Some(reply) = ask_provider(gateway, &call, report).await {
        return Ok(reply);
    }
    let (shared, own) = (gateway.clone(), call.clone());
    let estimate = offload_if(call.document.novel_bytes() > LARGE_BODY_BYTES / 8, move || {
        fit::conversation(&shared, &own).map_or(Tokens::ZERO, |conversation| conversation.tokens())
    });
    let tokens = gateway.calibration.correct(call.caller.scope(), &call.candidates[0].label, estimate.await?);
    Ok(json_reply(StatusCode::OK, format!(r#"{{"input_tokens":{tokens}}}"#)))
}

/// The first target's count, or its objection to the request; `None` if it has neither to give.
async fn ask_provider(gateway: &Gateway, call: &Call, report: &mut Report) -> Option<Response<Bytes>> {
    let Candidate { target, label, .. } = &call.candidates[0];
    if target.provider.api_for(Api::Anthropic) != Api::Anthropic {
        return None;
    }
    let mut patch = Patch::of(&call.document);
    if let Some(model) = &target.model {
        patch.set("model", json::quote(model));
    }
    let mut request = Request::new(outbound::without_unsigned_thinking(call, patch.apply()).await.ok()?);
    *request.method_mut() = Method::POST;
    *request.uri_mut() = target.provider.url(call.protocol.path(), call.head.uri.query()).ok()?;
    *request.headers_mut() = headers::for_provider(&call.head.headers, &target.provider, Api::Anthropic);
    let reply = upstream::fetch(&gateway.clients, request, TIMEOUTS).await.ok()?;
    matches!(reply.status().as_u16(), 200 | 400 | 401 | 403 | 413).then(|| {
        report.attempt_began(label, target);
        reply
    })
}
