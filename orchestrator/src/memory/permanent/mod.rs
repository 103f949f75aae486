//! Permanent memory: rules, profiles and approved knowledge, as named documents with immutable versions.

mod change;
mod index;
mod log;
mod migrate;
mod objects;
mod rank;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use utoipa::ToSchema;

pub use change::{Author, DocumentAction, DocumentChange, DocumentKind};
use index::ChangeRequest;
pub use index::{DocumentVersion, Proposal};
use log::{ChangeDraft, ChangeLog};
pub use migrate::migrate;
use objects::Objects;
use orkas_core::run::{Millis, Scope};
use rank::DocumentText;

use super::{MemoryError, MemoryInputError, Result, check_range};
use crate::location::Location;

pub const FOLDER: &str = "permanent";
const MAX_NAME_BYTES: usize = 128;
const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_REASON_BYTES: usize = 1024;
const MAX_CONCURRENT_READS: usize = 32;
/// This bounds how long it takes a replica's model calls to see another replica's change.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Content {
    pub kind: DocumentKind,
    pub text: String,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Suggestion)]
pub struct ProposalRequest {
    /// The name of a new document, or of the one to replace.
    pub name: String,
    pub kind: DocumentKind,
    pub text: String,
}

pub struct Permanent {
    log: ChangeLog,
    first_read: OnceCell<()>,
}

impl Permanent {
    /// Nothing is read until the first use.
    pub fn open(location: Option<Location>, data: &Path) -> Result<Self> {
        let objects = Objects::open(&location.unwrap_or_else(|| Location::Folder(data.join(FOLDER))))?;
        Ok(Self { log: ChangeLog::new(objects), first_read: OnceCell::new() })
    }

    /// Checks that the folder or the bucket exists and is readable.
    pub async fn probe(&self) -> Result<()> {
        self.log.probe().await
    }

    pub async fn keep_polling(&self) {
        let mut was_readable = true;
        loop {
            let result = self.log.catch_up().await;
            match &result {
                Ok(()) => drop(self.first_read.set(())),
                Err(error) if was_readable => tracing::warn!(%error, "permanent memory cannot be read"),
                Err(_) => {}
            }
            was_readable = result.is_ok();
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns the version now in force. Writing the same content again makes no new version.
    pub async fn write(
        &self,
        author: Author,
        scope: &Scope,
        name: &str,
        content: &Content,
    ) -> Result<DocumentVersion> {
        let text = validate(name, &content.text)?;
        self.log.catch_up().await?;
        let current = self.log.index().current(scope, name).cloned();
        if let Some(current) = self.with_texts(Vec::from_iter(current)).await?.pop()
            && (current.kind, current.text.as_deref()) == (content.kind, Some(&text))
        {
            return Ok(current);
        }
        let request = ChangeRequest::Write(content.kind);
        let made = self
            .log
            .commit(ChangeDraft { id: new_id(), author, scope, name, request, text: Some(&text) })
            .await?;
        self.version_of(&made).await
    }

    /// Returns the proposal's id, which is the same for the same `key`. Nothing changes until it is approved.
    pub async fn propose(
        &self,
        author: Author,
        key: Option<&str>,
        scope: &Scope,
        ProposalRequest { name, kind, text }: ProposalRequest,
    ) -> Result<String> {
        let (id, text) = (key.map_or_else(new_id, str::to_owned), validate(&name, &text)?);
        let request = ChangeRequest::Propose(kind);
        Ok(self
            .log
            .commit(ChangeDraft { id, author, scope, name: &name, request, text: Some(&text) })
            .await?
            .id)
    }

    pub async fn approve(&self, author: Author, scope: &Scope, proposal: &str) -> Result<DocumentVersion> {
        self.version_of(
            &self.decide_proposal(author, scope, proposal, ChangeRequest::Approve(proposal)).await?,
        )
        .await
    }

    pub async fn reject(&self, author: Author, scope: &Scope, proposal: &str, reason: &str) -> Result<()> {
        if reason.len() > MAX_REASON_BYTES {
            return Err(MemoryInputError::TooLarge {
                what: "a reason",
                max: MAX_REASON_BYTES,
                unit: "bytes",
            }
            .into());
        }
        self.decide_proposal(author, scope, proposal, ChangeRequest::Reject { proposal, reason })
            .await
            .map(drop)
    }

    pub async fn retire(&self, author: Author, scope: &Scope, name: &str) -> Result<()> {
        let draft =
            ChangeDraft { id: new_id(), author, scope, name, request: ChangeRequest::Retire, text: None };
        self.log.commit(draft).await.map(drop)
    }

    /// If it fails half-way, doing it again finishes the job.
    pub async fn erase(&self, author: Author, scope: &Scope, name: &str) -> Result<()> {
        self.log
            .commit(ChangeDraft {
                id: new_id(),
                author,
                scope,
                name,
                request: ChangeRequest::Erase,
                text: None,
            })
            .await?;
        let ids = self.log.index().text_ids(scope, name).to_vec();
        for id in ids {
            self.log.erase_text(&id).await?;
        }
        self.log.erase_reasons(scope, name).await
    }

    /// Returns how many documents were not erased already.
    pub async fn erase_scope(&self, author: Author, scope: &Scope) -> Result<usize> {
        self.log.catch_up().await?;
        let names = self.log.index().names(scope);
        let remaining = names.iter().filter(|name| !self.log.index().is_erased(scope, name)).count();
        for name in names {
            self.erase(author.clone(), scope, &name).await?;
        }
        Ok(remaining)
    }

    /// Returns the sub-scopes that had documents at the last read of the log, including `SCOPE:*`.
    pub fn scopes_under(&self, scope: &Scope) -> Vec<Scope> {
        self.log.index().scopes().filter(|other| other.is_under(scope)).cloned().collect()
    }

    pub async fn in_force(&self, scope: &Scope) -> Result<Vec<DocumentVersion>> {
        self.log.catch_up().await?;
        let versions = self.log.index().in_force(scope).cloned().collect();
        self.with_texts(versions).await
    }

    /// Returns up to `limit` versions numbered below `before`, newest first.
    pub async fn versions(
        &self,
        scope: &Scope,
        name: &str,
        before: u32,
        limit: usize,
    ) -> Result<Vec<DocumentVersion>> {
        self.log.catch_up().await?;
        let versions = {
            let index = self.log.index();
            let earlier = index.versions(scope, name)?.iter().rev().filter(|it| it.version < before);
            earlier.take(limit).cloned().collect()
        };
        self.with_texts(versions).await
    }

    /// Returns the oldest `limit` pending proposals in the scopes that `wanted` accepts.
    pub async fn proposals(&self, wanted: impl Fn(&Scope) -> bool, limit: usize) -> Result<Vec<Proposal>> {
        self.log.catch_up().await?;
        let mut pending: Vec<_> =
            self.log.index().pending().filter(|it| wanted(&it.scope)).cloned().collect();
        pending.sort_by_key(|proposal| proposal.at);
        pending.truncate(limit);
        let texts = self.texts(pending.iter().map(|proposal| proposal.id.clone()).collect()).await?;
        Ok(pending
            .into_iter()
            .zip(texts)
            .map(|(it, text)| Proposal { text: to_content(text), ..it })
            .collect())
    }

    /// Returns changes, newest first. A page may exceed `limit` to include all of its last millisecond.
    pub async fn audit(
        &self,
        wanted: impl Fn(&Scope) -> bool + Clone,
        before: Option<Millis>,
        limit: usize,
    ) -> Result<Vec<DocumentChange>> {
        self.log.catch_up().await?;
        let index = self.log.index();
        let earlier =
            &index.changes()[..index.changes().partition_point(|it| before.is_none_or(|end| it.at < end))];
        let newest = earlier.iter().rev().filter(|change| wanted(&change.scope));
        let last = newest.clone().take(limit).last().map(|change| change.at);
        Ok(newest.take_while(|change| Some(change.at) >= last).cloned().collect())
    }

    /// Returns what a model call gets: every rule and profile of `scopes`, then the best `k` knowledge documents. After
    /// the first read of the log, it waits only for texts that are not cached.
    pub async fn for_call(&self, scopes: &[Scope], query: &str, k: usize) -> Result<Vec<DocumentVersion>> {
        self.first_read.get_or_try_init(|| self.log.catch_up()).await?;
        let mut versions: Vec<_> = {
            let index = self.log.index();
            scopes.iter().flat_map(|scope| index.in_force(scope)).cloned().collect()
        };
        versions.sort_by_key(|version| version.kind);
        let texts = self.texts(versions.iter().map(|version| version.id.clone()).collect()).await?;
        let present = versions.into_iter().zip(texts).filter_map(|(version, text)| Some((version, text?)));
        let (knowledge, always): (Vec<_>, Vec<_>) =
            present.partition(|(it, _)| it.kind == DocumentKind::Knowledge);
        let chosen = always.into_iter().chain(rank::best(query, knowledge, k));
        Ok(chosen
            .map(|(version, text)| DocumentVersion { text: to_content(Some(text)), ..version })
            .collect())
    }

    async fn decide_proposal(
        &self,
        author: Author,
        scope: &Scope,
        id: &str,
        request: ChangeRequest<'_>,
    ) -> Result<DocumentChange> {
        self.log.catch_up().await?;
        let is_proposal =
            |it: &&DocumentChange| it.scope == *scope && matches!(it.action, DocumentAction::Proposed { .. });
        let name = self.log.index().change(id).filter(is_proposal).map(|change| change.name.clone());
        let name = name.ok_or_else(|| MemoryError::not_found("proposal", id))?;
        self.log.commit(ChangeDraft { id: new_id(), author, scope, name: &name, request, text: None }).await
    }

    async fn version_of(&self, change: &DocumentChange) -> Result<DocumentVersion> {
        let after = match change.action {
            DocumentAction::Written { version, .. } | DocumentAction::Approved { version, .. } => version + 1,
            _ => u32::MAX,
        };
        Ok(self.versions(&change.scope, &change.name, after, 1).await?.remove(0))
    }

    async fn with_texts(&self, versions: Vec<DocumentVersion>) -> Result<Vec<DocumentVersion>> {
        let texts = self.texts(versions.iter().map(|version| version.id.clone()).collect()).await?;
        Ok(versions
            .into_iter()
            .zip(texts)
            .map(|(it, text)| DocumentVersion { text: to_content(text), ..it })
            .collect())
    }

    async fn texts(&self, ids: Vec<String>) -> Result<Vec<Option<Arc<DocumentText>>>> {
        let read = |id: String| async move { self.log.text(&id).await };
        stream::iter(ids).map(read).buffered(MAX_CONCURRENT_READS).try_collect().await
    }
}

fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

fn to_content(text: Option<Arc<DocumentText>>) -> Option<String> {
    text.map(|text| text.content.clone())
}

/// Validates a document, and returns its text without a BOM, CRLFs or surrounding space.
fn validate(name: &str, text: &str) -> Result<String> {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) || name.starts_with('.') {
        return Err(MemoryInputError::DocumentName { max: MAX_NAME_BYTES }.into());
    }
    let text = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
    check_range("a document's length in bytes", text.len(), MAX_TEXT_BYTES)?;
    Ok(text)
}
