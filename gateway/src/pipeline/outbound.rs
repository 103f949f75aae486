//! Builds the request that one target gets, and translates that target's reply if the request was translated.

use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderValue, Method, Request, header};
use orkas_gateway_core::catalogue::ServiceTier;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::failover::CallError;
use orkas_gateway_core::json::{self, Patch, Spliced};
use orkas_gateway_core::protocol::conversation::splice_history;
use orkas_gateway_core::protocol::messages::unsigned;
use orkas_gateway_core::protocol::output_limit::OutputCap;
use orkas_gateway_core::provider::{Api, headers};
use orkas_gateway_core::translate::{Destination, ResponseTranslator, Translation};
use orkas_shared::tokens::Tokens;

use super::ActiveCall;
use super::call::{Call, Candidate};
use super::compress::Input;
use super::failover::SendError;
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::BodyMemory;
use crate::upstream::{self, ProviderReply, ReplyContent};

/// Translating a body of this size takes about a millisecond.
const LONG_TRANSLATION_BYTES: usize = LARGE_BODY_BYTES / 4;

/// Fails with the reason to skip a target that has no such API.
pub fn translation(call: &Call, candidate: &Candidate) -> Result<Option<Translation>, String> {
    Translation::between(call.protocol, candidate.target.provider.api_for(call.protocol.api()))
}

/// The tier that a call pays for until the target's reply names one.
pub fn assumed_tier(call: &Call, candidate: &Candidate) -> ServiceTier {
    match call.params.service_tier {
        // A provider may ignore the request, so a discount is never assumed.
        ServiceTier::Standard | ServiceTier::Flex => ServiceTier::Standard,
        asked if matches!(translation(call, candidate), Ok(None)) => asked,
        // Translation leaves the client's choice out.
        _ => ServiceTier::Standard,
    }
}

pub async fn request(
    call: &Call,
    candidate: &Candidate,
    translation: Option<Translation>,
    input: &Input,
    cap: OutputCap,
    active: &mut ActiveCall,
) -> Result<(Request<Spliced>, Option<Box<ResponseTranslator>>), SendError> {
    let target = &candidate.target;
    let (mut path, mut query, mut translator) = (call.protocol.path(), call.head.uri.query(), None);
    active.record.delivery.omitted.clear();
    let mut body = body(call, candidate, input, cap);
    if let Some(translation) = translation {
        let to = destination(call, candidate, input, cap);
        // The target and the limit come from `to`, so a whole history is read where it is, with no copy.
        let source = input.compressed.is_none().then(|| call.document.bytes().clone());
        let translate = move || translation.request(&source.unwrap_or_else(|| body.to_vec().into()), &to);
        // Boxed, so that the many calls with no translation do not carry its state.
        let translated =
            Box::pin(offload_if(call.document.bytes().len() > LONG_TRANSLATION_BYTES, translate));
        let translated = translated.await?.map_err(SendError::Skipped)?;
        active.record.delivery.omitted = Vec::from_iter(translated.omitted).join(",");
        (body, translator) =
            (BodyMemory::count_copy(translated.body.into()).into(), Some(Box::new(translated.translator)));
        (path, query) = (translation.protocol().path(), None);
    } else if call.protocol.api() == Api::Anthropic {
        body = Box::pin(without_unsigned_thinking(call, body)).await?;
    }

    let url = target.url(&call.params.model, path, query)?;
    let headers = headers::for_provider(&call.head.headers, &target.provider, call.protocol.api());
    let request = upstream::request(Method::POST, url, headers, body);
    Ok((request, translator))
}

/// A Messages body as Anthropic will take it.
pub async fn without_unsigned_thinking(call: &Call, body: Spliced) -> Result<Spliced, GatewayError> {
    if !unsigned::may_be_in(call.document.bytes()) {
        return Ok(body);
    }
    let changed = body.clone();
    let changed = offload_if(call.is_large(), move || unsigned::removed_from(&changed.to_vec())).await?;
    Ok(changed.map_or(body, |changed| BodyMemory::count_copy(changed.into()).into()))
}

/// The body in the client's protocol.
fn body(call: &Call, Candidate { target, .. }: &Candidate, input: &Input, cap: OutputCap) -> Spliced {
    let mut patch = Patch::of(&call.document);
    if let Some(model) = target.model.as_ref().filter(|model| **model != call.params.model) {
        patch.set("model", json::quote(model));
    }
    if let Some((compressed, format)) = input.compressed.as_ref().zip(call.protocol.history()) {
        splice_history(&mut patch, format, &compressed.entries);
    }
    call.protocol.prepare(&mut patch, &target.provider, cap);
    patch.apply()
}

fn destination(call: &Call, candidate: &Candidate, input: &Input, cap: OutputCap) -> Destination {
    let Candidate { target, model, .. } = candidate;
    Destination {
        provider: target.provider.name.clone(),
        model: target.model(&call.params.model).to_owned(),
        accepts: model.accepts,
        output_limit: cap.tokens,
        output_limit_field: cap.field,
        asks_for_usage: target.provider.stream_usage,
        counted_input: input.tokens_sent(),
        unix_time: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
    }
}

/// A reply that cannot be translated is still billed.
pub async fn translate_reply(
    reply: ProviderReply,
    translator: ResponseTranslator,
    counted_input: Tokens,
    active: &mut ActiveCall,
) -> Result<ProviderReply, GatewayError> {
    let content = match reply.content {
        ReplyContent::Stream(mut events) => {
            events.translate(translator, counted_input);
            ReplyContent::Stream(events)
        }
        ReplyContent::Whole(body, meter) => {
            let (usage, original) = (meter.usage(counted_input), body.clone());
            let translated =
                offload_if(body.len() > LONG_TRANSLATION_BYTES, move || translator.whole(&body, usage)).await;
            let translated = translated.flatten().inspect_err(|_| active.on_metered(&meter))?;
            ReplyContent::Whole(BodyMemory::replace(original, translated.into()), meter)
        }
    };
    Ok(ProviderReply { content, ..reply })
}

pub fn translate_error(error: &mut CallError, translation: Translation) {
    let CallError::Provider(reply) = error else { return };
    *reply.body_mut() = translation.error(reply.status(), reply.body()).into();
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply.headers_mut().remove(header::CONTENT_ENCODING);
}
