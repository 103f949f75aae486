//! Reads a reply, and has it recorded with its question once it is whole. No client waits for that.

use std::sync::Arc;

use orkas_gateway_core::protocol::ReplySummary;
use orkas_gateway_core::route::Orchestrator;
use serde_json::json;

use super::turn::{MAX_TEXT_BYTES, truncate};
use super::{Memories, MemoryError, PENDING_RECORDS};
use crate::overload::Tenant;

/// A reply that is larger holds media, and would hold up the thread that serves it.
const MAX_BYTES_READ: usize = 4 << 20;

pub struct Exchange {
    pub memories: Arc<Memories>,
    pub orchestrator: Arc<Orchestrator>,
    pub route: String,
    pub scope: String,
    pub session: String,
    /// Empty in the later steps of a tool loop, whose first step recorded it.
    pub question: String,
    pub reply: ReplySummary,
}

impl Exchange {
    /// Takes a whole reply, or the next of a stream's events.
    pub fn read_reply(&mut self, bytes: &[u8]) {
        if self.reply.text().len() < MAX_TEXT_BYTES && bytes.len() <= MAX_BYTES_READ {
            self.reply.read(bytes);
        }
    }

    pub fn record(self, request_id: &str, tenant: Tenant) {
        let Self { memories, orchestrator, route, scope, session, question, reply } = self;
        let messages: Vec<_> = [("user", truncate(&question)), ("assistant", truncate(reply.text()))]
            .into_iter()
            .filter(|(_, text)| !text.trim().is_empty())
            .map(|(role, text)| json!({"id": format!("{request_id}-{role}"), "role": role, "content": text}))
            .collect();
        if messages.is_empty() {
            return;
        }
        let permit = PENDING_RECORDS.try_take_one(tenant);
        memories.background.clone().spawn(async move {
            let turns = json!({"session": session, "messages": messages});
            let outcome = match permit {
                Some(_permit) => super::record(&orchestrator, &memories.clients, &scope, &turns).await,
                None => Err(MemoryError::QueueFull),
            };
            memories.count_call(&route, "record", outcome);
        });
    }
}
