//! Which target made each response, conversation, thread or item. Records are filed by key, so no key finds another's.

use std::collections::BTreeMap;
use std::sync::Arc;

use orkas_gateway_core::catalogue::ServiceTier;
use orkas_gateway_core::key::Key;
use orkas_gateway_core::pricing::UsageDetails;
use orkas_gateway_core::protocol::object::{ObjectKind, ObjectRef};
use orkas_gateway_core::protocol::responses::stored::StoredReply;
use orkas_gateway_core::usage::Usage;
use orkas_shared::tokens::Tokens;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Ending;
use crate::state::records::{Namespace, Records, Swap};
use crate::state::{OpenError, StateError, Store};

const NAMESPACE: Namespace = Namespace { name: "origins", format: 1, disk_bytes: 1 << 30 };
const MAX_CACHED_ORIGINS: usize = 20_000;
const MAX_SWAP_ATTEMPTS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The provider's `id`, which names one deployment.
    pub deployment: String,
    /// `provider/model`; empty for a conversation that no model has seen.
    pub target: String,
    /// The input that it adds to a call that names it.
    pub tokens: u64,
    /// A finished response's input, output, cached and cache-write tokens.
    pub usage: Option<[u64; 4]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_tier: Option<ServiceTier>,
    /// How many times a finished response used each hosted tool.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tool_uses: BTreeMap<String, u64>,
    /// The part of its cache-write tokens that has the long lifetime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write_long: Option<Tokens>,
    /// Whether the deployment was called without the client's own credential, which a later call must not bring it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_without_credential: bool,
}

impl Origin {
    pub fn ending(&self) -> Option<Ending> {
        let [input, output, cached, cache_write] = self.usage?.map(Tokens);
        let usage = Usage {
            input,
            output,
            cached,
            cache_write,
            cache_write_hour: self.cache_write_long.unwrap_or_default(),
        };
        let details =
            UsageDetails { is_reported: true, tool_uses: self.tool_uses.clone(), ..UsageDetails::default() };
        Some(Ending { usage: Some(usage), service_tier: self.service_tier, details })
    }

    pub fn with_usage(self, usage: Usage, reply: &StoredReply) -> Self {
        Self {
            tokens: usage.total().0,
            usage: Some([usage.input, usage.output, usage.cached, usage.cache_write].map(|tokens| tokens.0)),
            service_tier: reply.service_tier,
            tool_uses: reply.details.tool_uses.clone(),
            cache_write_long: Some(usage.cache_write_hour).filter(|tokens| *tokens > Tokens::ZERO),
            ..self
        }
    }
}

pub struct Origins {
    stored: Records,
    /// Serves items, whose records never change, and all other kinds while the store is down.
    recent: Cache<[u8; 32], Arc<Origin>>,
}

impl Origins {
    pub fn open(store: &Store) -> Result<Self, OpenError> {
        Ok(Self { stored: Records::open(store, NAMESPACE)?, recent: Cache::new(MAX_CACHED_ORIGINS) })
    }

    pub async fn find(&self, key: &Key, name: &ObjectRef) -> Result<Option<Arc<Origin>>, StateError> {
        let id = id(key, name);
        let recent = self.recent.get(&id);
        if recent.is_some() && matches!(name.kind, ObjectKind::Item | ObjectKind::Encrypted) {
            return Ok(recent);
        }
        match self.stored.get(&id).await {
            Ok(Some(record)) => {
                let origin = Arc::new(decode(&record.value)?);
                self.recent.insert(id, Arc::clone(&origin));
                Ok(Some(origin))
            }
            Err(error) if recent.is_none() => Err(error),
            _ => Ok(recent),
        }
    }

    /// A failure is only logged, because the reply has been paid for and must still reach the client.
    pub async fn record(&self, key: &Key, name: &ObjectRef, origin: Origin) {
        let id = id(key, name);
        if self.recent.get(&id).is_none_or(|known| *known != origin) {
            let value = encode(&origin);
            self.recent.insert(id, origin.into());
            self.stored.put(&id, &value, name.kind.lifetime()).await.unwrap_or_else(log_write_error);
        }
    }

    /// Adds to the size of a conversation that is on record.
    pub async fn grow(&self, key: &Key, name: &ObjectRef, by: Tokens) {
        let id = id(key, name);
        let grow = async {
            let mut seen = self.stored.get(&id).await?;
            for _ in 0..MAX_SWAP_ATTEMPTS {
                let Some(record) = seen else { break };
                let origin = decode(&record.value)?;
                let value = encode(&Origin { tokens: origin.tokens.saturating_add(by.0), ..origin });
                let lifetime = name.kind.lifetime();
                match self.stored.compare_and_swap(&id, Some(record.revision), &value, lifetime).await? {
                    Swap::Done(_) => break,
                    Swap::Lost(newer) => seen = newer,
                }
            }
            Ok(())
        };
        grow.await.unwrap_or_else(log_write_error);
    }
}

fn id(key: &Key, name: &ObjectRef) -> [u8; 32] {
    let parts = [key.owner_id(), "\n", name.kind.name(), "\n", &name.id];
    parts.iter().fold(Sha256::new(), Digest::chain_update).finalize().into()
}

fn encode(origin: &Origin) -> Vec<u8> {
    serde_json::to_vec(origin).expect("strings and numbers always serialize")
}

fn decode(value: &[u8]) -> Result<Origin, StateError> {
    serde_json::from_slice(value)
        .map_err(|error| StateError::Failed(format!("an origin is damaged: {error}")))
}

fn log_write_error(error: StateError) {
    tracing::warn!(%error, "only this replica knows which target made a response");
}
