//! Gets vectors from the gateway. Every call also embeds a fixed probe sentence, whose vector identifies the model, so
//! a failover or a model that changed under the same name is noticed at once.

use std::sync::Arc;
use std::time::Duration;

use orkas_core::run::{RunError, RunErrorKind, Scope};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::gateway::GatewayClient;
use crate::memory::Result;
use crate::memory::config::EmbedderConfig;
use crate::memory::store::{ItemKey, ItemStore, Space, dot};

const PROBE: &str = "On 3 May, Ana moved her piano to Lisbon.";
/// This fits in the window of the smallest common models.
const MAX_INPUT_CHARS: usize = 1500;
/// After a failure, searches skip the embedder for this long.
const COOLDOWN: Duration = Duration::from_secs(10);

pub struct Embedder {
    pub(super) config: EmbedderConfig,
    gateway: GatewayClient,
    pub(super) store: Arc<dyn ItemStore>,
    pub(super) state: Mutex<EmbedderState>,
    pub(super) work: Notify,
}

#[derive(Default)]
pub struct EmbedderState {
    /// The space of the model that last answered the indexer.
    pub space: Option<Space>,
    pub outage: Option<String>,
    cooldown_until: Option<Instant>,
}

pub struct Embeddings {
    pub probe: Vec<f32>,
    pub vectors: Vec<Vec<f32>>,
}

impl Embeddings {
    pub fn is_in(&self, space: &Space) -> bool {
        space.has(&self.probe)
    }
}

impl Embedder {
    pub fn new(config: EmbedderConfig, gateway: GatewayClient, store: Arc<dyn ItemStore>) -> Self {
        Self { config, gateway, store, state: Mutex::default(), work: Notify::new() }
    }

    pub fn wake(&self) {
        self.work.notify_one();
    }

    /// Returns no items while the embedder is down.
    pub async fn nearest(&self, scope: &Scope, query: &str, limit: usize) -> Result<Vec<(ItemKey, f32)>> {
        if self.state.lock().cooldown_until.is_some_and(|until| Instant::now() < until) {
            return Ok(Vec::new());
        }
        let embedded = match self.embed(&[query], self.config.timeout).await {
            Ok(embedded) => embedded,
            Err(failure) => {
                // A refused query must not turn off vector search for other callers.
                if failure.kind != RunErrorKind::Refused {
                    self.state.lock().cooldown_until = Some(Instant::now() + COOLDOWN);
                }
                self.wake();
                return Ok(Vec::new());
            }
        };
        if !self.state.lock().space.as_ref().is_some_and(|space| embedded.is_in(space)) {
            self.wake();
        }
        match self.store.spaces().await?.iter().find(|space| embedded.is_in(space)) {
            Some(space) => self.store.nearest(scope, space, &embedded.vectors[0], limit).await,
            None => Ok(Vec::new()),
        }
    }

    pub(super) async fn embed(&self, texts: &[&str], timeout: Duration) -> Result<Embeddings, RunError> {
        let start = |text: &&str| text.chars().take(MAX_INPUT_CHARS).collect();
        let input: Vec<String> = texts.iter().chain([&PROBE]).map(start).collect();
        let mut vectors = self.gateway.embed(&self.config.model, &input, timeout).await?;
        let dimensions = vectors.first().map_or(0, Vec::len);
        let is_valid = vectors.iter_mut().all(|vector| vector.len() == dimensions && normalize(vector));
        match vectors.pop() {
            Some(probe) if is_valid && vectors.len() == texts.len() => Ok(Embeddings { probe, vectors }),
            _ => Err(RunError::new(
                RunErrorKind::Failed,
                "the embedder did not give one usable vector for each text",
            )),
        }
    }
}

/// Scales a vector to length 1. Returns false if it has no direction.
fn normalize(vector: &mut [f32]) -> bool {
    let length = dot(vector, vector).sqrt();
    vector.iter_mut().for_each(|value| *value /= length);
    length.is_normal()
}
