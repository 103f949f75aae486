//! Embeds every item in the background. An old model's vectors are kept until the new model's are complete.

use std::time::Duration;

use orkas_core::run::{RunError, RunErrorKind};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

use super::embedder::{Embedder, Embeddings};
use crate::memory::store::{ItemKey, Space};
use crate::memory::{Item, MemoryError, Result};

/// With the probe this makes 32 inputs, which is the limit of some servers.
const BATCH_SIZE: usize = 31;
const TIMEOUT: Duration = Duration::from_secs(120);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
enum IndexError {
    #[error(transparent)]
    Store(#[from] MemoryError),
    #[error("{}", .0.cause)]
    Embedder(RunError),
    #[error("the embedder did not answer")]
    NoReply,
    #[error("another orkas embeds this memory with another model")]
    OtherModel,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct IndexStatus {
    pub model: String,
    /// How many items have no vector yet. Null until the model has answered.
    pub pending: Option<u64>,
    /// Why indexing has IndexError::Embedder.
    pub outage: Option<String>,
}

impl Embedder {
    pub async fn status(&self) -> Result<IndexStatus> {
        let (space, outage) = {
            let state = self.state.lock();
            (state.space.clone(), state.outage.clone())
        };
        let pending = match space {
            Some(space) => Some(self.store.count_unembedded(&space).await?),
            None => None,
        };
        Ok(IndexStatus { model: self.config.model.clone(), pending, outage })
    }

    pub async fn keep_indexing(&self) {
        let mut retry = MIN_RETRY_DELAY;
        loop {
            match self.catch_up().await {
                Ok(()) => {
                    retry = MIN_RETRY_DELAY;
                    self.work.notified().await;
                }
                Err(cause) => {
                    // The cause stays out of the log, since a provider's error may quote the text.
                    if self.state.lock().outage.replace(cause.to_string()).is_none() {
                        tracing::warn!("memory cannot be embedded for now; GET /v1/memory-index says why");
                    }
                    tokio::time::sleep(retry).await;
                    retry = (retry * 2).min(MAX_RETRY_DELAY);
                }
            }
        }
    }

    /// Calls the model at least once, to learn which space its vectors are in.
    async fn catch_up(&self) -> Result<(), IndexError> {
        let mut space = self.state.lock().space.clone();
        let (mut has_asked, mut reported) = (false, Instant::now());
        loop {
            let batch = match &space {
                Some(space) => self.store.unembedded(space, BATCH_SIZE).await?,
                None => Vec::new(),
            };
            if batch.is_empty() && has_asked {
                return self.drop_all_but(space.as_ref()).await;
            }
            let current = self.index(space.as_ref(), &batch).await?;
            if reported.elapsed() >= REPORT_INTERVAL {
                let pending = self.store.count_unembedded(&current).await?;
                tracing::info!(model = current.model, pending, "embedding memory");
                reported = Instant::now();
            }
            (space, has_asked) = (Some(current), true);
            let mut state = self.state.lock();
            (state.space, state.outage) = (space.clone(), None);
        }
    }

    /// Returns the space of the model that answered. Nothing is stored unless that is `space`.
    async fn index(&self, space: Option<&Space>, batch: &[(ItemKey, Item)]) -> Result<Space, IndexError> {
        let texts: Vec<String> = batch.iter().map(|(_, item)| text_of(item)).collect();
        let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
        let mut answers = Vec::new();
        match self.embed(&texts, TIMEOUT).await {
            Ok(embedded) => answers.push((embedded, batch)),
            Err(error) if is_about_the_input(&error) && !batch.is_empty() => {
                for (text, item) in texts.iter().zip(batch.chunks(1)) {
                    answers.push((self.embed_or_truncate(text).await.map_err(IndexError::Embedder)?, item));
                }
            }
            Err(error) => return Err(IndexError::Embedder(error)),
        }
        let mut vectors = Vec::new();
        for (embedded, items) in answers {
            if !space.is_some_and(|space| embedded.is_in(space)) {
                return Ok(self.space_of(&embedded).await?);
            }
            let mut given = embedded.vectors.into_iter();
            vectors.extend(items.iter().map(|(key, _)| (*key, given.next())));
        }
        let space = space.ok_or(IndexError::NoReply)?;
        self.store.put_vectors(space, vectors).await?;
        Ok(space.clone())
    }

    /// Tries the text, then its start, then the probe alone. If only the probe works, the model refuses this text.
    async fn embed_or_truncate(&self, text: &str) -> Result<Embeddings, RunError> {
        for text in [text, &text[..text.floor_char_boundary(200)]] {
            match self.embed(&[text], TIMEOUT).await {
                Err(error) if is_about_the_input(&error) => {}
                settled => return settled,
            }
        }
        self.embed(&[], TIMEOUT).await
    }

    async fn space_of(&self, embedded: &Embeddings) -> Result<Space> {
        if let Some(known) = self.store.spaces().await?.into_iter().find(|space| embedded.is_in(space)) {
            return Ok(known);
        }
        tracing::info!(model = self.config.model, "a new embedding model; all memory is embedded with it");
        self.store.add_space(&self.config.model, &embedded.probe).await
    }

    async fn drop_all_but(&self, whole: Option<&Space>) -> Result<(), IndexError> {
        let spaces = self.store.spaces().await?;
        if !spaces.iter().any(|space| Some(space) == whole) {
            self.state.lock().space = None;
            return Err(IndexError::OtherModel);
        }
        for old in spaces.iter().filter(|space| Some(*space) != whole) {
            self.store.drop_space(old).await?;
        }
        Ok(())
    }
}

fn text_of(item: &Item) -> String {
    item.name.as_ref().map_or_else(|| item.text.clone(), |name| format!("{name}: {}", item.text))
}

fn is_about_the_input(error: &RunError) -> bool {
    matches!(error.kind, RunErrorKind::Refused | RunErrorKind::Failed)
}
