//! The ids of runs, slots and spans. A derived id is the same after a restart and on every replica.

use std::fmt;
use std::sync::Arc;

use orkas_shared::telemetry::SpanIdentity;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

const SHORT_ID_LENGTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub Arc<str>);

impl RunId {
    /// Returns the id that `caller` gets every time it starts a run with this idempotency key.
    pub fn keyed(caller: &str, key: &str) -> Self {
        Self(derive(&["start", caller, key]).to_string().into())
    }

    /// Returns the last eight characters, which lists show.
    pub fn short(&self) -> &str {
        self.0.get(self.0.len().saturating_sub(SHORT_ID_LENGTH)..).unwrap_or_default()
    }

    pub fn is_short(&self) -> bool {
        self.0.len() == SHORT_ID_LENGTH && self.0.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    pub fn child(&self, slot: &Slot, attempt: u32) -> Self {
        Self(derive(&["child", &self.0, &slot.to_string(), &attempt.to_string()]).to_string().into())
    }

    /// The key is the same for every attempt at `slot`.
    pub fn idempotency_key(&self, slot: &Slot) -> String {
        derive(&["effect", &self.0, &slot.to_string()]).to_string()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One piece of work in a run: a node, or one item of a node that maps over a list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot {
    pub node: Arc<str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<u32>,
}

impl Slot {
    pub fn node(name: impl Into<Arc<str>>) -> Self {
        Self { node: name.into(), item: None }
    }

    /// Reads `NAME` or `NAME[INDEX]`.
    pub fn named(text: &str) -> Self {
        let indexed = || {
            let (node, index) = text.strip_suffix(']')?.rsplit_once('[')?;
            Some(Self { node: node.into(), item: Some(index.parse().ok()?) })
        };
        indexed().unwrap_or_else(|| Self::node(text))
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.item {
            Some(item) => write!(f, "{}[{item}]", self.node),
            None => f.write_str(&self.node),
        }
    }
}

/// A run's position in a trace. Ids are lower-case hex, as in `traceparent`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceContext {
    pub trace: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_span: Option<String>,
    /// How many runs are above the root run, each of which called the next through the chat API.
    #[serde(default)]
    pub nesting: u8,
}

impl TraceContext {
    pub fn rooted_at(run: &RunId) -> Self {
        Self { trace: derive(&["trace", &run.0]).simple().to_string(), parent_span: None, nesting: 0 }
    }

    /// Continues the trace of a caller's `traceparent`, if that is valid.
    pub fn joining(traceparent: &str) -> Option<Self> {
        let valid = SpanIdentity::from_traceparent(traceparent)?;
        Some(Self {
            trace: valid.trace_id(),
            parent_span: valid.traceparent().split('-').nth(2).map(Into::into),
            nesting: 0,
        })
    }

    /// Returns the span of a slot, or of the run itself.
    pub fn span_of(run: &RunId, slot: Option<&Slot>) -> String {
        let slot = slot.map(Slot::to_string).unwrap_or_default();
        format!("{:016x}", derive(&["span", &run.0, &slot]).as_u64_pair().0)
    }

    /// Returns the context of whatever `slot` starts.
    pub fn under(&self, run: &RunId, slot: &Slot) -> Self {
        Self { parent_span: Some(Self::span_of(run, Some(slot))), ..self.clone() }
    }

    pub fn traceparent(&self, run: &RunId, slot: &Slot) -> String {
        format!("00-{}-{}-01", self.trace, Self::span_of(run, Some(slot)))
    }
}

fn derive(parts: &[&str]) -> Uuid {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    let digest = hash.finalize();
    uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest[index])).into_uuid()
}
