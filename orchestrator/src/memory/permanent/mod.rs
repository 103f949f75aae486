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

pub use change::{Act, Author, Change, Genre};
use index::Wish;
pub use index::{Proposal, Version};
use log::{Draft, Log};
pub use migrate::migrate;
use objects::Objects;
use orkas_core::run::{Millis, Scope};
use rank::Text;

use super::{MemoryError, Result};
use crate::location::Location;

pub const FOLDER: &str = "permanent";
const MAX_NAME_BYTES: usize = 128;
const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_REASON_BYTES: usize = 1024;
const READS_AT_ONCE: usize = 32;
/// How soon a replica's model calls see another's change.
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Content {
    pub kind: Genre,
    pub text: String,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Suggestion {
    /// A new document's, or that of the one to replace.
    pub name: String,
    pub kind: Genre,
    pub text: String,
}

pub struct Permanent {
    log: Log,
    first_look: OnceCell<()>,
}

impl Permanent {
    /// Nothing is read yet.
    pub fn open(place: Option<Location>, data: &Path) -> Result<Self> {
        let objects = Objects::open(&place.unwrap_or_else(|| Location::Folder(data.join(FOLDER))))?;
        Ok(Self { log: Log::new(objects), first_look: OnceCell::new() })
    }

    /// Whether the folder or the bucket is there, and may be read.
    pub async fn probe(&self) -> Result<()> {
        self.log.probe().await
    }

    pub async fn keep_up(&self) {
        let mut was_readable = true;
        loop {
            let look = self.log.catch_up().await;
            match &look {
                Ok(()) => drop(self.first_look.set(())),
                Err(error) if was_readable => tracing::warn!(%error, "permanent memory cannot be read"),
                Err(_) => {}
            }
            was_readable = look.is_ok();
            tokio::time::sleep(POLL).await;
        }
    }

    /// Gives the version now in force. What is in force already makes no new one.
    pub async fn write(
        &self,
        author: Author,
        scope: &Scope,
        name: &str,
        content: &Content,
    ) -> Result<Version> {
        let text = checked(name, &content.text)?;
        self.log.catch_up().await?;
        let current = self.log.index().current(scope, name).cloned();
        if let Some(current) = self.with_texts(Vec::from_iter(current)).await?.pop()
            && (current.kind, current.text.as_deref()) == (content.kind, Some(&text))
        {
            return Ok(current);
        }
        let wish = Wish::Write(content.kind);
        let made =
            self.log.commit(Draft { id: fresh(), author, scope, name, wish, text: Some(&text) }).await?;
        self.version_of(&made).await
    }

    /// Gives its id, which is the same for the same `key`. It changes nothing until it is approved.
    pub async fn propose(
        &self,
        author: Author,
        key: Option<&str>,
        scope: &Scope,
        Suggestion { name, kind, text }: Suggestion,
    ) -> Result<String> {
        let (id, text) = (key.map_or_else(fresh, str::to_owned), checked(&name, &text)?);
        let wish = Wish::Propose(kind);
        Ok(self.log.commit(Draft { id, author, scope, name: &name, wish, text: Some(&text) }).await?.id)
    }

    pub async fn approve(&self, author: Author, scope: &Scope, proposal: &str) -> Result<Version> {
        self.version_of(&self.settle(author, scope, proposal, Wish::Approve(proposal)).await?).await
    }

    pub async fn reject(&self, author: Author, scope: &Scope, proposal: &str, reason: &str) -> Result<()> {
        if reason.len() > MAX_REASON_BYTES {
            return Err(MemoryError::Invalid(format!("a reason may have at most {MAX_REASON_BYTES} bytes")));
        }
        self.settle(author, scope, proposal, Wish::Reject { proposal, reason }).await.map(drop)
    }

    pub async fn retire(&self, author: Author, scope: &Scope, name: &str) -> Result<()> {
        let draft = Draft { id: fresh(), author, scope, name, wish: Wish::Retire, text: None };
        self.log.commit(draft).await.map(drop)
    }

    /// If it fails half-way, doing it again finishes the job.
    pub async fn erase(&self, author: Author, scope: &Scope, name: &str) -> Result<()> {
        self.log.commit(Draft { id: fresh(), author, scope, name, wish: Wish::Erase, text: None }).await?;
        let ids = self.log.index().text_ids(scope, name).to_vec();
        for id in ids {
            self.log.erase_text(&id).await?;
        }
        self.log.erase_reasons(scope, name).await
    }

    /// Gives the number of documents that were not erased already.
    pub async fn erase_scope(&self, author: Author, scope: &Scope) -> Result<usize> {
        self.log.catch_up().await?;
        let names = self.log.index().names(scope);
        let whole = names.iter().filter(|name| !self.log.index().is_erased(scope, name)).count();
        for name in names {
            self.erase(author.clone(), scope, &name).await?;
        }
        Ok(whole)
    }

    /// Those with documents, as of the last look at the log. `SCOPE:*` is one of them.
    pub fn scopes_under(&self, scope: &Scope) -> Vec<Scope> {
        self.log.index().scopes().filter(|other| other.is_under(scope)).cloned().collect()
    }

    pub async fn in_force(&self, scope: &Scope) -> Result<Vec<Version>> {
        self.log.catch_up().await?;
        let versions = self.log.index().in_force(scope).cloned().collect();
        self.with_texts(versions).await
    }

    /// The newest `limit` before the one numbered `before`, newest first.
    pub async fn versions(
        &self,
        scope: &Scope,
        name: &str,
        before: u32,
        limit: usize,
    ) -> Result<Vec<Version>> {
        self.log.catch_up().await?;
        let versions = {
            let index = self.log.index();
            let earlier = index.versions(scope, name)?.iter().rev().filter(|it| it.version < before);
            earlier.take(limit).cloned().collect()
        };
        self.with_texts(versions).await
    }

    /// The oldest `limit` that wait in the scopes that are `wanted`.
    pub async fn proposals(&self, wanted: impl Fn(&Scope) -> bool, limit: usize) -> Result<Vec<Proposal>> {
        self.log.catch_up().await?;
        let mut pending: Vec<_> =
            self.log.index().pending().filter(|it| wanted(&it.scope)).cloned().collect();
        pending.sort_by_key(|proposal| proposal.at);
        pending.truncate(limit);
        let texts = self.texts(pending.iter().map(|proposal| proposal.id.clone()).collect()).await?;
        Ok(pending.into_iter().zip(texts).map(|(it, text)| Proposal { text: whole(text), ..it }).collect())
    }

    /// Newest first. A page goes past `limit` to the end of its last millisecond.
    pub async fn audit(
        &self,
        wanted: impl Fn(&Scope) -> bool + Clone,
        before: Option<Millis>,
        limit: usize,
    ) -> Result<Vec<Change>> {
        self.log.catch_up().await?;
        let index = self.log.index();
        let earlier =
            &index.changes()[..index.changes().partition_point(|it| before.is_none_or(|end| it.at < end))];
        let newest = earlier.iter().rev().filter(|change| wanted(&change.scope));
        let last = newest.clone().take(limit).last().map(|change| change.at);
        Ok(newest.take_while(|change| Some(change.at) >= last).cloned().collect())
    }

    /// What a model call gets: every rule and profile of `scopes`, then the best `k` of their knowledge.
    /// Once the log has been read, it waits only for texts that it has not seen.
    pub async fn for_call(&self, scopes: &[Scope], query: &str, k: usize) -> Result<Vec<Version>> {
        self.first_look.get_or_try_init(|| self.log.catch_up()).await?;
        let mut versions: Vec<_> = {
            let index = self.log.index();
            scopes.iter().flat_map(|scope| index.in_force(scope)).cloned().collect()
        };
        versions.sort_by_key(|version| version.kind);
        let texts = self.texts(versions.iter().map(|version| version.id.clone()).collect()).await?;
        let present = versions.into_iter().zip(texts).filter_map(|(version, text)| Some((version, text?)));
        let (knowledge, always): (Vec<_>, Vec<_>) = present.partition(|(it, _)| it.kind == Genre::Knowledge);
        let chosen = always.into_iter().chain(rank::best(query, knowledge, k));
        Ok(chosen.map(|(version, text)| Version { text: whole(Some(text)), ..version }).collect())
    }

    async fn settle(&self, author: Author, scope: &Scope, id: &str, wish: Wish<'_>) -> Result<Change> {
        self.log.catch_up().await?;
        let is_proposal = |it: &&Change| it.scope == *scope && matches!(it.act, Act::Proposed { .. });
        let name = self.log.index().change(id).filter(is_proposal).map(|change| change.name.clone());
        let name = name.ok_or_else(|| MemoryError::NotFound(format!("this scope has no proposal {id:?}")))?;
        self.log.commit(Draft { id: fresh(), author, scope, name: &name, wish, text: None }).await
    }

    async fn version_of(&self, change: &Change) -> Result<Version> {
        let after = match change.act {
            Act::Written { version, .. } | Act::Approved { version, .. } => version + 1,
            _ => u32::MAX,
        };
        Ok(self.versions(&change.scope, &change.name, after, 1).await?.remove(0))
    }

    async fn with_texts(&self, versions: Vec<Version>) -> Result<Vec<Version>> {
        let texts = self.texts(versions.iter().map(|version| version.id.clone()).collect()).await?;
        Ok(versions.into_iter().zip(texts).map(|(it, text)| Version { text: whole(text), ..it }).collect())
    }

    async fn texts(&self, ids: Vec<String>) -> Result<Vec<Option<Arc<Text>>>> {
        let read = |id: String| async move { self.log.text(&id).await };
        stream::iter(ids).map(read).buffered(READS_AT_ONCE).try_collect().await
    }
}

fn fresh() -> String {
    uuid::Uuid::now_v7().to_string()
}

fn whole(text: Option<Arc<Text>>) -> Option<String> {
    text.map(|text| text.whole.clone())
}

/// The text, the same however its file was saved.
fn checked(name: &str, text: &str) -> Result<String> {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_.".contains(letter);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) || name.starts_with('.') {
        let cause =
            format!("a document's name is up to {MAX_NAME_BYTES} bytes of letters, digits, `-`, `_` and `.`");
        return Err(MemoryError::Invalid(cause));
    }
    let text = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
    if !(1..=MAX_TEXT_BYTES).contains(&text.len()) {
        return Err(MemoryError::Invalid(format!("a document has 1 to {MAX_TEXT_BYTES} bytes of text")));
    }
    Ok(text)
}
