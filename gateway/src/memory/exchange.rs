//! Listens to an answer, and has it recorded with its question once it is whole. No client waits for that.

use std::sync::Arc;

use serde_json::json;

use super::turn::{MAX_TEXT_BYTES, cut};
use crate::gateway::Gateway;
use orkas_gateway_core::protocol::reply_text;
use orkas_gateway_core::route::Orchestrator;

/// A reply that is larger holds media, and would hold up the thread that serves it.
const LARGEST_READ: usize = 4 << 20;

pub struct Exchange {
    pub orchestrator: Arc<Orchestrator>,
    pub route: String,
    pub scope: String,
    pub session: String,
    /// Empty in the later steps of a tool loop, whose first step recorded it.
    pub asked: String,
    pub said: String,
}

impl Exchange {
    /// Takes a whole reply, or the next of a stream's events.
    pub fn hear(&mut self, bytes: &[u8]) {
        if self.said.len() < MAX_TEXT_BYTES && bytes.len() <= LARGEST_READ {
            reply_text::gather(bytes, &mut self.said);
        }
    }

    pub fn record(self, gateway: &Arc<Gateway>, request_id: &str) {
        let Self { orchestrator, route, scope, session, asked, said } = self;
        let messages: Vec<_> = [("user", cut(&asked)), ("assistant", cut(&said))]
            .into_iter()
            .filter(|(_, text)| !text.trim().is_empty())
            .map(|(role, text)| json!({"id": format!("{request_id}-{role}"), "role": role, "content": text}))
            .collect();
        if messages.is_empty() {
            return;
        }
        let (shared, seat) = (gateway.clone(), gateway.memories.recording.clone().try_acquire_owned());
        gateway.state.background.spawn(async move {
            let turns = json!({"session": session, "messages": messages});
            let outcome = match seat {
                Ok(_seat) => super::record(&orchestrator, &shared.clients, &scope, &turns).await,
                Err(_) => Err("too many records wait for the orchestrator".to_owned()),
            };
            shared.memories.noted(&route, "record", outcome);
        });
    }
}
