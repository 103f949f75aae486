//! Memory for plain clients. The orchestrator stores it and writes the note. The gateway adds the note to a call
//! and sends the exchange back.

mod exchange;
mod orchestrator;
mod turn;

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use orkas_gateway_core::error::{ErrorKind, GatewayError};
use orkas_gateway_core::key::Caller;
use orkas_shared::headers;
use prometheus::core::Collector;
use prometheus::{IntCounterVec, Opts};

pub use exchange::Exchange;
pub use orchestrator::{MemoryError, MemoryNote, recall, record};
pub use turn::UserTurn;

use crate::overload::Pool;
use crate::state::records::{Namespace, Records};
use crate::state::{Background, OpenError, State};
use crate::upstream::Clients;

const PINS: Namespace = Namespace { name: "memory-notes", format: 1, disk_bytes: 64 << 20 };
const PIN_LIFETIME: Duration = Duration::from_hours(1);
const MAX_PENDING_RECORDS: usize = 512;
const MAX_SCOPE_BYTES: usize = 256;

/// The exchanges that wait for an orchestrator to record them.
static PENDING_RECORDS: Pool = Pool::new();

pub struct Memories {
    /// The note of each tool loop, which every step of it must send unchanged.
    pins: Records,
    calls: IntCounterVec,
    pub clients: Arc<Clients>,
    background: Background,
}

impl Memories {
    pub fn open(state: &State, clients: Arc<Clients>) -> Result<Self, OpenError> {
        PENDING_RECORDS.set_limit(MAX_PENDING_RECORDS, MAX_PENDING_RECORDS / 4);
        let calls =
            Opts::new("orkas_memory_calls_total", "Calls to an orchestrator, to recall or to record.");
        Ok(Self {
            pins: Records::open(&state.store, PINS)?,
            clients,
            background: state.background.clone(),
            calls: IntCounterVec::new(calls, &["route", "step", "outcome"]).expect("the labels are valid"),
        })
    }

    pub fn collectors(&self) -> [Box<dyn Collector>; 1] {
        [Box::new(self.calls.clone())]
    }

    pub async fn pinned(&self, name: &[u8]) -> Option<MemoryNote> {
        self.pins.get_json(name).await.ok()?
    }

    /// Without the pin, the next step only recalls again.
    pub async fn pin(&self, name: &[u8], note: &MemoryNote) {
        let _ = self.pins.put(name, &serde_json::to_vec(note).unwrap_or_default(), PIN_LIFETIME).await;
    }

    pub fn count_call<T>(&self, route: &str, step: &str, outcome: Result<T, MemoryError>) -> Option<T> {
        self.calls.with_label_values(&[route, step, if outcome.is_ok() { "ok" } else { "error" }]).inc();
        outcome.inspect_err(|cause| tracing::warn!(route, step, %cause, "memory failed")).ok()
    }
}

/// The orchestrator's name for the scope that a caller asks for: `KEY:SCOPE`. No key's id has a `:`.
pub fn scope(caller: &Caller, requested: &HeaderValue) -> Result<String, GatewayError> {
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && part.trim() == part;
    let is_scope = |text: &&str| {
        text.len() <= MAX_SCOPE_BYTES && text.split(':').all(is_name) && !text.contains(char::is_control)
    };
    let requested = str::from_utf8(requested.as_bytes()).ok().filter(is_scope).ok_or_else(|| {
        ErrorKind::InvalidRequest.error(format!(
            "{} must be a scope such as \"ann\" or \"ann:travel\", in up to {MAX_SCOPE_BYTES} bytes of UTF-8",
            headers::MEMORY
        ))
    })?;
    Ok(match caller.guest {
        0 => format!("{}:{requested}", caller.key.owner_id()),
        guest => format!("{}~{guest:016x}:{requested}", caller.key.owner_id()),
    })
}
