//! Gives a call with `x-orkas-memory` what its scope remembers, and has its answer recorded.

use std::sync::Arc;

use http::HeaderValue;
use orkas_shared::headers;
use tokio::time::{Instant, timeout_at};

use super::call::{Call, own_header};
use super::{fit, spread};
use crate::gateway::Gateway;
use crate::memory::{self, Exchange, Note, Recall, Turn};
use crate::offload::{LARGE_BODY_BYTES, offload_if};
use crate::overload::Charge;
use crate::report::Report;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::json::Document;
use orkas_gateway_core::protocol::tool_calls;
use orkas_gateway_core::route::Orchestrator;

/// A call without the header costs one look at its headers.
pub async fn recall(
    gateway: &Arc<Gateway>,
    call: Arc<Call>,
    report: &mut Report,
) -> Result<Arc<Call>, GatewayError> {
    match own_header(&call.head.headers, headers::MEMORY).cloned() {
        Some(scope) => Box::pin(with_memory(gateway, call, scope, report)).await,
        None => Ok(call),
    }
}

async fn with_memory(
    gateway: &Arc<Gateway>,
    mut call: Arc<Call>,
    scope: HeaderValue,
    report: &mut Report,
) -> Result<Arc<Call>, GatewayError> {
    let scope = memory::scope(&call.caller, &scope)?;
    let (Some(orchestrator), Some(format)) = (call.route.memory.clone(), call.protocol.history()) else {
        report.recall = Some(Recall::Off);
        return Ok(call);
    };
    let is_long = call.document.bytes().len() > LARGE_BODY_BYTES / 8;
    let (shared, own) = (gateway.clone(), call.clone());
    let read = move || fit::conversation(&shared, &own).map(|history| Turn::of(&own.document, &history));
    let turn = offload_if(is_long, read).await?.unwrap_or_default();

    let note = note(gateway, &call, &orchestrator, &scope, &turn).await;
    report.recall = Some(note.as_ref().map_or(Recall::Unavailable, |note| Recall::Items(note.count)));
    if orchestrator.records() {
        let opening = || spread::conversation(None, &call.document, Some(format.field()));
        report.exchange = Some(Box::new(Exchange {
            orchestrator,
            route: call.route.name.clone(),
            scope,
            session: call.task.as_ref().map_or_else(|| format!("{:016x}", opening()), |task| task.id.clone()),
            asked: if turn.is_under_way { String::new() } else { turn.words.clone() },
            said: String::new(),
        }));
    }

    let (shared, own) = (gateway.clone(), call.clone());
    let rewrite = move || {
        let history = fit::conversation(&shared, &own)?;
        let body = turn.body(&own.document, &history, format, &note.unwrap_or_default().text)?;
        let mut charge = Charge::default();
        charge.grow_to(body.len());
        Document::parse(charge.tie(body), own.protocol.lists(), own.caller.scope(), &shared.hints).ok()
    };
    if let Some(document) = offload_if(is_long, rewrite).await? {
        let unshared =
            Arc::get_mut(&mut call).ok_or_else(|| ErrorKind::Internal.error("the call is in use"))?;
        unshared.document = document;
    }
    Ok(call)
}

/// The steps of a tool loop all get the note of its first, even if that had none.
async fn note(
    gateway: &Gateway,
    call: &Call,
    orchestrator: &Orchestrator,
    scope: &str,
    turn: &Turn,
) -> Option<Note> {
    if turn.words.trim().is_empty() {
        return Some(Note::default());
    }
    let (memories, pin) = (&gateway.memories, [&turn.name, scope.as_bytes()].concat());
    let deadline = Instant::now() + orchestrator.timeout();
    if turn.is_under_way
        && let Ok(Some(note)) = timeout_at(deadline, memories.pinned(&pin)).await
    {
        return Some(note);
    }
    let session = call.task.as_ref().map(|task| task.id.as_str());
    let asked =
        timeout_at(deadline, memory::recall(orchestrator, &gateway.clients, scope, session, turn)).await;
    let late = |_| Err(format!("no answer within {:?}", orchestrator.timeout()));
    let note = memories.noted(&call.route.name, "recall", asked.unwrap_or_else(late));
    if tool_calls::are_offered(&call.document) {
        memories.pin(&pin, note.as_ref().unwrap_or(&Note::default())).await;
    }
    note
}
