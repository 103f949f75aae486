//! One order of changes for every replica. A change counts once it has created the log's next object, so
//! the log is also the audit trail, and nothing changes without a line in it.

use std::sync::Arc;

use orkas_core::run::Scope;
use parking_lot::{RwLock, RwLockReadGuard};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::sync::Mutex;

use super::change::{Act, Author, Change};
use super::index::{Index, Wish};
use super::objects::{Name, Objects};
use super::rank::Text;
use crate::memory::{MemoryError, Result};

/// So many changes are also kept as one object, so that a start reads few.
const PAGE: usize = 256;
const MOST_RACES: usize = 100;
const CACHED_BYTES: u64 = 64 << 20;
const USUAL_TEXTS: usize = 10_000;

pub struct Draft<'a> {
    pub id: String,
    pub author: Author,
    pub scope: &'a Scope,
    pub name: &'a str,
    pub wish: Wish<'a>,
    pub text: Option<&'a str>,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<String, Arc<Text>> for ByBytes {
    fn weight(&self, id: &String, text: &Arc<Text>) -> u64 {
        (id.len() + text.bytes()) as u64
    }
}

pub struct Log {
    objects: Objects,
    index: RwLock<Index>,
    /// Held to read or write the log's end.
    end: Mutex<()>,
    texts: Cache<String, Arc<Text>, ByBytes>,
}

impl Log {
    pub fn new(objects: Objects) -> Self {
        let texts = Cache::with_weighter(USUAL_TEXTS, CACHED_BYTES, ByBytes);
        Self { objects, index: RwLock::default(), end: Mutex::default(), texts }
    }

    pub async fn probe(&self) -> Result<()> {
        self.objects.probe().await
    }

    /// As of the last look at the log.
    pub fn index(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read()
    }

    /// Takes in every change that was made before this call.
    pub async fn catch_up(&self) -> Result<()> {
        let _end = self.end.lock().await;
        self.read_on().await
    }

    /// A draft whose id is in the log already gives the change that it made then.
    pub async fn commit(
        &self,
        Draft { id, author, scope, name, wish, mut text }: Draft<'_>,
    ) -> Result<Change> {
        let _end = self.end.lock().await;
        for _ in 0..MOST_RACES {
            self.read_on().await?;
            let change = {
                let index = self.index();
                if let Some(made) = index.change(&id) {
                    return Ok(made.clone());
                }
                let now = crate::clock::now();
                let at = index.changes().last().map_or(now, |last| now.max(last.at));
                let (act, scope) = (index.decide(scope, name, &wish)?, scope.clone());
                Change { id: id.clone(), at, author: author.clone(), scope, name: name.into(), act }
            };
            if self.append(&change, text.take()).await? {
                return Ok(change);
            }
        }
        Err(MemoryError::Storage("too many replicas change permanent memory at once".to_owned()))
    }

    /// False if another replica has taken its place. One caller at a time.
    pub async fn append(&self, change: &Change, text: Option<&str>) -> Result<bool> {
        if let Some(text) = text {
            self.objects.create(Name::Text(&change.id), text.into()).await?;
        }
        let place = self.index().changes().len();
        let is_ours = self.objects.create_json(Name::Change(place), change).await?;
        if is_ours {
            self.apply(change.clone());
            self.close_page().await;
        }
        Ok(is_ours)
    }

    /// `None` if it was erased.
    pub async fn text(&self, id: &str) -> Result<Option<Arc<Text>>> {
        if let Some(text) = self.texts.get(id) {
            return Ok(Some(text));
        }
        let Some(bytes) = self.objects.get(Name::Text(id)).await? else { return Ok(None) };
        let text = Arc::new(Text::new(String::from_utf8_lossy(&bytes).into_owned()));
        self.texts.insert(id.to_owned(), text.clone());
        Ok(Some(text))
    }

    pub async fn erase_text(&self, id: &str) -> Result<()> {
        self.objects.delete(Name::Text(id)).await?;
        self.texts.remove(id);
        Ok(())
    }

    /// Stores the document's rejections as the index has them, which is without reasons once it is erased.
    pub async fn erase_reasons(&self, scope: &Scope, name: &str) -> Result<()> {
        let places = self.index().rejections(scope, name).to_vec();
        for place in places {
            let (change, page) = {
                let (index, start) = (self.index(), place - place % PAGE);
                (index.changes()[place].clone(), index.changes().get(start..start + PAGE).map(<[_]>::to_vec))
            };
            self.objects.replace_json(Name::Change(place), &change).await?;
            if let Some(page) = page {
                self.objects.replace_json(Name::Page(place / PAGE), &page).await?;
            }
        }
        Ok(())
    }

    async fn read_on(&self) -> Result<()> {
        loop {
            let place = self.index().changes().len();
            let mut next: Option<Vec<Change>> = None;
            if place.is_multiple_of(PAGE) {
                next = self.objects.get_json(Name::Page(place / PAGE)).await?;
            }
            if next.as_ref().is_none_or(Vec::is_empty) {
                next = self.objects.get_json(Name::Change(place)).await?.map(|change| vec![change]);
            }
            let Some(changes) = next else { return Ok(()) };
            changes.into_iter().for_each(|change| self.apply(change));
        }
    }

    fn apply(&self, change: Change) {
        let mut index = self.index.write();
        if change.act == Act::Erased {
            index.text_ids(&change.scope, &change.name).iter().for_each(|id| drop(self.texts.remove(id)));
        }
        index.apply(change);
    }

    /// A page that is missing only makes a start slower.
    async fn close_page(&self) {
        let length = self.index().changes().len();
        if length.is_multiple_of(PAGE) {
            let page = self.index().changes()[length - PAGE..].to_vec();
            if let Err(error) = self.objects.create_json(Name::Page(length / PAGE - 1), &page).await {
                tracing::warn!(%error, "a page of permanent memory's index was not written");
            }
        }
    }
}
