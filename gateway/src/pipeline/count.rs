//! `POST /v1/messages/count_tokens`: the provider's count where it gives one, and otherwise an estimate.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use orkas_gateway_core::config::Config;
use orkas_gateway_core::failover::{CallError, Timeouts};
use orkas_gateway_core::json::{self, Patch};
use orkas_gateway_core::protocol::messages::CountTokens;
use orkas_gateway_core::provider::{Api, headers};
use orkas_shared::tokens::Tokens;

use super::billing::Bill;
use super::call::{Call, Candidate};
use super::reply::json_reply;
use super::{ActiveCall, authenticate, outbound, ownership, read, reserve};
use crate::gateway::Gateway;
use crate::offload::LARGE_BODY_BYTES;
use crate::overload::Upload;
use crate::quota::Claim;
use crate::upstream::{self, Clients};

const TIMEOUTS: Timeouts = Timeouts { first_byte: Duration::from_secs(10), idle: Duration::from_secs(10) };

/// Counts the request as the client wrote it. The call is under the key's rate limits, and costs nothing.
pub async fn count(
    gateway: &Gateway,
    config: Arc<Config>,
    mut request: Request<Upload>,
    active: &mut ActiveCall,
) -> Result<Response<Bytes>, CallError> {
    let caller = authenticate(&gateway.keyring, &config, request.headers_mut(), active).await?;
    let mut call =
        Arc::new(read::read(&gateway.caches, config, caller, &CountTokens, request, active).await?);
    let claim = Claim { unpriced: None, ..reserve::claim(&gateway.quota, &call, None, Tokens::ZERO)? };
    active.bill = Some(Bill::without_input(gateway.quota.reserve(claim).await?));
    ownership::check(&gateway.ownership, &mut call).await?;
    if let Some(reply) = ask_provider(&gateway.clients, &call, active).await {
        return Ok(reply);
    }
    let estimate = call.offload_if(call.document.novel_bytes() > LARGE_BODY_BYTES / 8, |call| {
        call.conversation().map_or(Tokens::ZERO, |conversation| conversation.tokens())
    });
    let tokens = gateway.calibration.correct(call.caller.scope(), &call.candidates[0].label, estimate.await?);
    Ok(json_reply(StatusCode::OK, CountTokens::reply(tokens)))
}

/// The first target's count, or its error about the request. `None` if it has neither to give.
async fn ask_provider(clients: &Clients, call: &Call, active: &mut ActiveCall) -> Option<Response<Bytes>> {
    let Candidate { target, label, .. } = &call.candidates[0];
    if target.provider.api_for(Api::Anthropic) != Api::Anthropic {
        return None;
    }
    let mut patch = Patch::of(&call.document);
    if let Some(model) = &target.model {
        patch.set("model", json::quote(model));
    }
    let request = upstream::request(
        Method::POST,
        target.provider.url(call.protocol.path(), call.head.uri.query()).ok()?,
        headers::for_provider(&call.head.headers, &target.provider, Api::Anthropic),
        outbound::without_unsigned_thinking(call, patch.apply()).await.ok()?,
    );
    let reply = upstream::fetch(clients, request, TIMEOUTS).await.ok()?;
    if !matches!(reply.status().as_u16(), 200 | 400 | 401 | 403 | 413) {
        return None;
    }
    active.record.delivery.add_attempt(label, target);
    Some(reply)
}
