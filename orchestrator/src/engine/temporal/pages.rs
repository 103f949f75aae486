//! A run's journal in the store: one page for each turn, numbered from 0 without gaps.
//!
//! Creating a page is the commit. Whoever finds its number taken takes that page for its own, so a turn that
//! Temporal repeats has one result. Pages never change, so any replica may cache them.
//! An erased run's id can be used again, so a cached page belongs to one generation of its run.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use orkas_core::run::{Millis, RunId, Scope, SignalError, Slot};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::reindex::INDEXED;
use super::store::{Store, TRANSFERS_AT_ONCE};
use super::wire::{Call, Id, Mail};
use crate::engine::{EngineError, PendingApproval, RunSummary, storage};

const CACHED_BYTES: u64 = 64 << 20;
const CACHED_PAGES: usize = 50_000;
const CACHED_LENGTHS: usize = 10_000;
const PAGE: &str = ".json";

type Result<T> = std::result::Result<T, EngineError>;

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub number: u64,
    pub execution: String,
    /// Each with whether it started the run.
    pub heard: Vec<(Mail, std::result::Result<bool, SignalError>)>,
    /// Packed.
    pub entries: Vec<String>,
    /// That of the run's last entry so far.
    pub seq: u64,
    pub calls: Vec<Placed>,
    pub dropped: Vec<Placed>,
    pub letters: Vec<RunMessage>,
    pub wake_at: Option<Millis>,
    pub is_over: bool,
    pub summary: RunSummary,
    /// The page on which the run got its status, or began or ceased to ask.
    pub status_since: u64,
    /// The first release wrote none.
    #[serde(default)]
    pub index: Option<Index>,
}

/// What the index holds of a run besides its summary.
#[derive(Serialize, Deserialize)]
pub struct Index {
    /// The page before it has no index, or there is none.
    pub is_first: bool,
    pub asks: Vec<PendingApproval>,
    /// Those that the run came to use on this page.
    pub scopes: Vec<Scope>,
}

/// A call that a run has ordered.
#[derive(Clone, Serialize, Deserialize)]
pub struct Placed {
    pub id: Id,
    pub slot: Slot,
    pub attempt: u32,
    /// The tool and its `max_concurrency`, if it has one.
    pub gate: Option<(String, NonZeroU32)>,
}

impl Placed {
    pub fn call(&self, run: &RunId) -> Call {
        Call { run: run.clone(), id: self.id.clone(), label: self.slot.to_string() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct RunMessage {
    pub id: Id,
    pub to: RunId,
    pub starts: bool,
}

/// Tells a run's first page from that of an erased run with the same id.
pub type Generation = Arc<str>;

type CacheKey = (RunId, Generation, u64);

#[derive(Clone)]
struct BySize;

impl Weighter<CacheKey, (Arc<Page>, usize)> for BySize {
    fn weight(&self, _: &CacheKey, (_, bytes): &(Arc<Page>, usize)) -> u64 {
        *bytes as u64
    }
}

pub enum Added {
    New,
    /// There is such a page already.
    Taken,
    /// The run has been erased, and the page may have been stored after that.
    Erased,
}

pub struct Pages {
    store: Store,
    cached: Cache<CacheKey, (Arc<Page>, usize), BySize>,
    /// As last seen, with a number of pages that the run has at least.
    known: Cache<RunId, (Generation, u64)>,
}

impl Pages {
    pub fn new(store: Store) -> Self {
        let cached = Cache::with_weighter(CACHED_PAGES, CACHED_BYTES, BySize);
        Self { store, cached, known: Cache::new(CACHED_LENGTHS) }
    }

    /// Asks the store. `None` if there is no such run.
    pub async fn generation(&self, run: &RunId) -> Result<Option<Generation>> {
        // Callers can send any text as an id.
        if uuid::Uuid::try_parse(&run.0).is_err() {
            return Ok(None);
        }
        let Some(first) = self.store.head(&path(run, 0)).await? else {
            self.known.remove(run);
            return Ok(None);
        };
        let generation = Generation::from(first.e_tag.unwrap_or_else(|| first.last_modified.to_string()));
        if self.known.get(run).is_none_or(|(known, _)| known != generation) {
            self.known.insert(run.clone(), (generation.clone(), 1));
        }
        Ok(Some(generation))
    }

    pub async fn add(&self, page: &Arc<Page>) -> Result<Added> {
        let (run, text) = (&page.summary.id, serde_json::to_string(page).map_err(storage)?);
        let bytes = text.len();
        let is_new = self.store.create(&path(run, page.number), text).await?;
        let Some(generation) = self.generation(run).await? else { return Ok(Added::Erased) };
        if !is_new {
            return Ok(Added::Taken);
        }
        self.cached.insert((run.clone(), generation, page.number), (page.clone(), bytes));
        Ok(Added::New)
    }

    /// A cached page is of the generation that was last seen.
    pub async fn find(&self, run: &RunId, number: u64) -> Result<Option<Arc<Page>>> {
        let key = self.known.get(run).map(|(generation, _)| (run.clone(), generation, number));
        if let Some((page, _)) = key.as_ref().and_then(|key| self.cached.get(key)) {
            return Ok(Some(page));
        }
        let Some(text) = self.store.get(&path(run, number)).await? else { return Ok(None) };
        let unreadable = |error| storage(format!("page {number} of run {run} is unreadable: {error}"));
        let page: Arc<Page> = serde_json::from_slice(&text).map_err(unreadable)?;
        if let Some(key) = key {
            self.cached.insert(key, (page.clone(), text.len()));
        }
        Ok(Some(page))
    }

    /// The pages that are not damaged, and whether that is all of them.
    pub async fn readable(&self, run: &RunId) -> Result<(Vec<Arc<Page>>, bool)> {
        let mut paths = self.store.paths(&journal(run)).await?;
        paths.retain(|path| path.as_ref().ends_with(PAGE));
        let pages: Vec<_> = self.read_uncached(&paths).await?.into_iter().flatten().collect();
        let is_all = pages.len() == paths.len();
        Ok((pages, is_all))
    }

    /// The pages among these objects, and those that stand for pages. One that is damaged or gone is `None`.
    pub async fn read_uncached(&self, objects: &[Path]) -> Result<Vec<Option<Arc<Page>>>> {
        let is_page = |path: &&Path| [PAGE, INDEXED].iter().any(|end| path.as_ref().ends_with(end));
        let paths: Vec<Path> = objects.iter().filter(is_page).cloned().collect();
        let read = |path: Path| async move {
            Ok(self.store.get(&path).await?.and_then(|text| serde_json::from_slice(&text).ok()))
        };
        stream::iter(paths).map(read).buffered(TRANSFERS_AT_ONCE).try_collect().await
    }

    pub async fn get(&self, run: &RunId, number: u64) -> Result<Arc<Page>> {
        match self.find(run, number).await? {
            Some(page) => Ok(page),
            None if self.generation(run).await?.is_none() => Err(EngineError::NoSuchRun(run.clone())),
            None => Err(storage(format!("page {number} of run {run} is missing"))),
        }
    }

    pub async fn range(&self, run: &RunId, numbers: Range<u64>) -> Result<Vec<Arc<Page>>> {
        stream::iter(numbers)
            .map(|number| self.get(run, number))
            .buffered(TRANSFERS_AT_ONCE)
            .try_collect()
            .await
    }

    /// How many pages the run has now. It takes two requests if none is new, and otherwise a binary search.
    pub async fn count(&self, run: &RunId) -> Result<u64> {
        let Some(generation) = self.generation(run).await? else { return Ok(0) };
        let seen = self.known.get(run).filter(|(seen, _)| *seen == generation);
        let (mut known, mut stride) = (seen.map_or(1, |(_, length)| length), 1);
        while self.find(run, known + stride - 1).await?.is_some() {
            (known, stride) = (known + stride, stride * 2);
        }
        while stride > 1 {
            stride /= 2;
            if self.find(run, known + stride - 1).await?.is_some() {
                known += stride;
            }
        }
        self.known.insert(run.clone(), (generation, known));
        Ok(known)
    }

    pub async fn last(&self, run: &RunId) -> Result<Option<Arc<Page>>> {
        match self.count(run).await? {
            0 => Ok(None),
            count => self.find(run, count - 1).await,
        }
    }

    /// The number of the page that holds this entry, or `count` if none of so many does.
    pub async fn holding(&self, run: &RunId, seq: u64, count: u64) -> Result<u64> {
        let (mut low, mut high) = (0, count);
        while seq > 1 && low < high {
            let middle = low.midpoint(high);
            if self.get(run, middle).await?.seq < seq {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }
}

impl Page {
    /// What stands for a page that has no index.
    pub fn standing_for(page: &Self, summary: RunSummary, index: Index) -> Self {
        let Self { number, seq, wake_at, is_over, .. } = *page;
        let (execution, heard, entries, calls, dropped, letters) = Default::default();
        let (status_since, index) = (number, Some(index));
        Self {
            number,
            execution,
            heard,
            entries,
            seq,
            calls,
            dropped,
            letters,
            wake_at,
            is_over,
            summary,
            status_since,
            index,
        }
    }

    pub fn asks(&self) -> &[PendingApproval] {
        self.index.as_ref().map_or(&[], |index| &index.asks)
    }

    pub fn entries_after(&self, seq: u64) -> &[String] {
        let later = self.seq.saturating_sub(seq) as usize;
        &self.entries[self.entries.len().saturating_sub(later)..]
    }
}

/// The folder of all that belongs to a run alone.
pub fn journal(run: &RunId) -> Path {
    Path::from_iter(["journals", &run.0])
}

pub fn path(run: &RunId, number: u64) -> Path {
    journal(run).join(format!("{number:010}{PAGE}"))
}
