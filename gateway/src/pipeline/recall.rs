//! Adds what a scope remembers to a call with `x-orkas-memory`, and has the exchange recorded.

use std::sync::Arc;

use http::HeaderValue;
use orkas_gateway_core::error::GatewayError;
use orkas_gateway_core::protocol::{ReplySummary, affinity, tool_calls};
use orkas_gateway_core::route::Orchestrator;
use orkas_shared::headers;
use tokio::time::{Instant, timeout_at};

use super::active::{ActiveCall, Observer};
use super::call::Call;
use super::read::own_header;
use crate::memory::{self, Exchange, Memories, MemoryError, MemoryNote, UserTurn};
use crate::offload::LARGE_BODY_BYTES;
use crate::overload::BodyMemory;
use crate::telemetry::CallRecord;

/// A call without the header costs one look at its headers.
pub async fn add_note(
    memories: &Arc<Memories>,
    call: &mut Arc<Call>,
    active: &mut ActiveCall,
) -> Result<(), GatewayError> {
    match own_header(&call.head.headers, headers::MEMORY).cloned() {
        Some(scope) if call.protocol.takes_memory() => Box::pin(recall(memories, call, scope, active)).await,
        _ => Ok(()),
    }
}

async fn recall(
    memories: &Arc<Memories>,
    call: &mut Arc<Call>,
    scope: HeaderValue,
    active: &mut ActiveCall,
) -> Result<(), GatewayError> {
    let scope = memory::scope(&call.caller, &scope)?;
    let (Some(orchestrator), Some(format)) = (call.route.memory.clone(), call.protocol.history()) else {
        active.record.request.memory = Some("off".to_owned());
        return Ok(());
    };
    let is_long = call.document.bytes().len() > LARGE_BODY_BYTES / 8;
    let turn = call.offload_if(is_long, |call| Some(UserTurn::of(&call.document, &call.conversation()?)));
    let turn = turn.await?.unwrap_or_default();

    let note = note(memories, call, &orchestrator, &scope, &turn).await;
    let status = note.as_ref().map_or("unavailable".to_owned(), |note| format!("recalled={}", note.count));
    active.record.request.memory = Some(status);
    if orchestrator.records() {
        let opening = || affinity::conversation_hash(None, &call.document, Some(format.field()));
        active.add_observer(Exchange {
            memories: memories.clone(),
            orchestrator,
            route: call.route.name.clone(),
            scope,
            session: call.task.as_ref().map_or_else(|| format!("{:016x}", opening()), |task| task.id.clone()),
            question: if turn.is_continued { String::new() } else { turn.text.clone() },
            reply: ReplySummary::new(call.protocol),
        });
    }

    let with_note = call.offload_if(is_long, move |call| {
        let body =
            turn.body(&call.document, &call.conversation()?, format, &note.unwrap_or_default().text)?;
        call.caches.parse(BodyMemory::count_copy(body), call.protocol.lists(), call.caller.scope()).ok()
    });
    if let Some(document) = with_note.await? {
        Arc::make_mut(call).document = document;
    }
    Ok(())
}

/// Every step of a tool loop gets the note of its first step, even if that had none.
async fn note(
    memories: &Memories,
    call: &Call,
    orchestrator: &Orchestrator,
    scope: &str,
    turn: &UserTurn,
) -> Option<MemoryNote> {
    if turn.text.trim().is_empty() {
        return Some(MemoryNote::default());
    }
    let pin = [&turn.id, scope.as_bytes()].concat();
    let deadline = Instant::now() + orchestrator.timeout();
    if turn.is_continued
        && let Ok(Some(note)) = timeout_at(deadline, memories.pinned(&pin)).await
    {
        return Some(note);
    }
    let session = call.task.as_ref().map(|task| task.id.as_str());
    let asked =
        timeout_at(deadline, memory::recall(orchestrator, &memories.clients, scope, session, turn)).await;
    let late = |_| Err(MemoryError::Timeout(orchestrator.timeout()));
    let note = memories.count_call(&call.route.name, "recall", asked.unwrap_or_else(late));
    if tool_calls::are_offered(&call.document) {
        memories.pin(&pin, note.as_ref().unwrap_or(&MemoryNote::default())).await;
    }
    note
}

impl Observer for Exchange {
    fn on_reply_bytes(&mut self, bytes: &[u8]) {
        self.read_reply(bytes);
    }

    fn on_end(self: Box<Self>, record: &CallRecord) {
        if record.status().is_success() {
            self.record(&record.id, record.request.tenant);
        }
    }
}
