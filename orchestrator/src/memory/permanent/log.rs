//! The log that gives all replicas one order of changes. A change is committed by creating the log's next object, so
//! the log is also a complete audit trail.

use std::sync::Arc;

use orkas_core::run::Scope;
use parking_lot::{RwLock, RwLockReadGuard};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::sync::Mutex;

use super::change::{Author, DocumentAction, DocumentChange};
use super::index::{ChangeRequest, DocumentIndex};
use super::objects::{ObjectName, Objects};
use super::rank::DocumentText;
use crate::memory::{MemoryStorageError, Result, storage};

/// Every this many changes are also stored as one object, so that a start needs few reads.
const CHANGES_PER_PAGE: usize = 256;
const MAX_WRITE_ATTEMPTS: usize = 100;
const MAX_CACHE_BYTES: u64 = 64 << 20;
const ESTIMATED_TEXTS: usize = 10_000;

pub struct ChangeDraft<'a> {
    pub id: String,
    pub author: Author,
    pub scope: &'a Scope,
    pub name: &'a str,
    pub request: ChangeRequest<'a>,
    pub text: Option<&'a str>,
}

#[derive(Clone)]
struct TextWeighter;

impl Weighter<String, Arc<DocumentText>> for TextWeighter {
    fn weight(&self, id: &String, text: &Arc<DocumentText>) -> u64 {
        (id.len() + text.bytes()) as u64
    }
}

pub struct ChangeLog {
    objects: Objects,
    index: RwLock<DocumentIndex>,
    /// This is locked while the end of the log is read or written.
    end: Mutex<()>,
    texts: Cache<String, Arc<DocumentText>, TextWeighter>,
}

impl ChangeLog {
    pub fn new(objects: Objects) -> Self {
        let texts = Cache::with_weighter(ESTIMATED_TEXTS, MAX_CACHE_BYTES, TextWeighter);
        Self { objects, index: RwLock::default(), end: Mutex::default(), texts }
    }

    pub async fn probe(&self) -> Result<()> {
        self.objects.probe().await
    }

    /// The index reflects the last read of the log.
    pub fn index(&self) -> RwLockReadGuard<'_, DocumentIndex> {
        self.index.read()
    }

    /// Reads every change that was committed before this call.
    pub async fn catch_up(&self) -> Result<()> {
        let _end = self.end.lock().await;
        self.read_new_changes().await
    }

    /// If the draft's id is in the log already, this returns the earlier change.
    pub async fn commit(
        &self,
        ChangeDraft { id, author, scope, name, request, mut text }: ChangeDraft<'_>,
    ) -> Result<DocumentChange> {
        let _end = self.end.lock().await;
        for _ in 0..MAX_WRITE_ATTEMPTS {
            self.read_new_changes().await?;
            let change = {
                let index = self.index();
                if let Some(made) = index.change(&id) {
                    return Ok(made.clone());
                }
                let now = crate::clock::now();
                let at = index.changes().last().map_or(now, |last| now.max(last.at));
                let (action, scope) = (index.decide(scope, name, &request)?, scope.clone());
                DocumentChange {
                    id: id.clone(),
                    at,
                    author: author.clone(),
                    scope,
                    name: name.into(),
                    action,
                }
            };
            if self.append(&change, text.take()).await? {
                return Ok(change);
            }
        }
        Err(storage(MemoryStorageError::Contended("permanent memory")))
    }

    /// Returns false if another replica took the position first. Calls must not overlap.
    pub async fn append(&self, change: &DocumentChange, text: Option<&str>) -> Result<bool> {
        if let Some(text) = text {
            self.objects.create(ObjectName::Text(&change.id), text.into()).await?;
        }
        let position = self.index().changes().len();
        let is_ours = self.objects.create_json(ObjectName::Change(position), change).await?;
        if is_ours {
            self.apply(change.clone());
            self.close_page().await;
        }
        Ok(is_ours)
    }

    /// Returns `None` if the text was erased.
    pub async fn text(&self, id: &str) -> Result<Option<Arc<DocumentText>>> {
        if let Some(text) = self.texts.get(id) {
            return Ok(Some(text));
        }
        let Some(bytes) = self.objects.get(ObjectName::Text(id)).await? else { return Ok(None) };
        let text = Arc::new(DocumentText::new(String::from_utf8_lossy(&bytes).into_owned()));
        self.texts.insert(id.to_owned(), text.clone());
        Ok(Some(text))
    }

    pub async fn erase_text(&self, id: &str) -> Result<()> {
        self.objects.delete(ObjectName::Text(id)).await?;
        self.texts.remove(id);
        Ok(())
    }

    /// Rewrites the document's rejections from the index, which has dropped their reasons if it was erased.
    pub async fn erase_reasons(&self, scope: &Scope, name: &str) -> Result<()> {
        let positions = self.index().rejections(scope, name).to_vec();
        for position in positions {
            let (change, page) = {
                let (index, start) = (self.index(), position - position % CHANGES_PER_PAGE);
                (
                    index.changes()[position].clone(),
                    index.changes().get(start..start + CHANGES_PER_PAGE).map(<[_]>::to_vec),
                )
            };
            self.objects.replace_json(ObjectName::Change(position), &change).await?;
            if let Some(page) = page {
                self.objects.replace_json(ObjectName::Page(position / CHANGES_PER_PAGE), &page).await?;
            }
        }
        Ok(())
    }

    async fn read_new_changes(&self) -> Result<()> {
        loop {
            let position = self.index().changes().len();
            let mut next: Option<Vec<DocumentChange>> = None;
            if position.is_multiple_of(CHANGES_PER_PAGE) {
                next = self.objects.get_json(ObjectName::Page(position / CHANGES_PER_PAGE)).await?;
            }
            if next.as_ref().is_none_or(Vec::is_empty) {
                next = self.objects.get_json(ObjectName::Change(position)).await?.map(|change| vec![change]);
            }
            let Some(changes) = next else { return Ok(()) };
            changes.into_iter().for_each(|change| self.apply(change));
        }
    }

    fn apply(&self, change: DocumentChange) {
        let mut index = self.index.write();
        if change.action == DocumentAction::Erased {
            index.text_ids(&change.scope, &change.name).iter().for_each(|id| drop(self.texts.remove(id)));
        }
        index.apply(change);
    }

    /// A missing page only makes a start slower, so a failure is only logged.
    async fn close_page(&self) {
        let length = self.index().changes().len();
        if length.is_multiple_of(CHANGES_PER_PAGE) {
            let page = self.index().changes()[length - CHANGES_PER_PAGE..].to_vec();
            if let Err(error) =
                self.objects.create_json(ObjectName::Page(length / CHANGES_PER_PAGE - 1), &page).await
            {
                tracing::warn!(%error, "a page of permanent memory's index was not written");
            }
        }
    }
}
